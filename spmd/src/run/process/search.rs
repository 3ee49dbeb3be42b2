//! Joins rank 0 when its address is one of several.
//!
//! Slurm may put rank 0 on any node, and another job or service may have the port that this job has
//! derived. One thread dials the likeliest address. If that does not succeed at once, more threads
//! dial the others, so that a port which accepts connections and then says nothing delays nobody.
//! Only the rank 0 of this job admits a dialler, so at most one of them succeeds.

use std::cell::Cell;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::Range;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use spmd_core::{Error, ErrorKind, Result};
use spmd_tcp::{Config, Tcp, join_transport};

use super::root::RootAddress;

/// How long the likeliest address is the only one dialled. Most worlds form within this time.
const HEAD_START: Duration = Duration::from_millis(300);
/// The pause before each round of dialling the less likely addresses, and after a refusal.
const PAUSE: Duration = Duration::from_millis(300);
/// How many hosts are dialled in one round. With the pause, this bounds the load on a large cluster
/// whose rank 0 is late.
const HOSTS_PER_ROUND: usize = 8;
/// A dialler that has not begun a round for this long is connected, and may have been admitted.
const CONNECTED_AFTER: Duration = Duration::from_secs(3);
/// After this long it has been admitted, since it would have given up on a silent port by now.
const ADMITTED_AFTER: Duration = Duration::from_secs(15);
/// How long some rank 0 may keep rejecting this rank before it is taken for this job's own, with
/// another secret or version. Until then it may be another job's, which has the port.
const REJECTION_LIMIT: Duration = Duration::from_secs(8);

pub(super) fn join(root: &RootAddress, config: &Config, timeout: Option<Duration>) -> Result<Tcp> {
    if let ([host], [port]) = (&root.hosts[..], &root.ports[..]) {
        return join_transport((host.as_str(), *port), config);
    }
    let host_ranges = [0..1, 1..root.hosts.len()].into_iter().filter(|hosts| !hosts.is_empty());
    let targets: Vec<_> =
        host_ranges.flat_map(|hosts| root.ports.iter().map(move |&p| (hosts.clone(), p))).collect();
    let search = Arc::new(Search {
        hosts: root.hosts.iter().map(|name| (name.clone(), OnceLock::new())).collect(),
        rounds: Mutex::new(vec![None; targets.len()]),
    });
    let (sender, outcomes) = mpsc::sync_channel(targets.len());
    let mut early = None;
    for (index, (hosts, port)) in targets.into_iter().enumerate() {
        let next_host = Cell::new(hosts.start);
        let dialler = Dialler { search: Arc::downgrade(&search), index, hosts, next_host, port };
        let (config, sender) = (config.clone(), sender.clone());
        let thread = spmd_host::spawn("spmd dial".into(), move || dialler.run(&config, &sender))?;
        if index == 0 {
            early = outcomes.recv_timeout(HEAD_START).ok();
            if let Some((_, outcome)) = early.take_if(|(_, outcome)| !is_refusal(outcome)) {
                let _ = thread.join();
                return outcome;
            }
        }
    }
    drop(sender);
    search.conclude(early, &outcomes, timeout)
}

/// A dialler's index, and how one of its attempts to join ended.
type Outcome = (usize, Result<Tcp>);

/// What the diallers share. They stop when it is dropped.
struct Search {
    /// Each host's name, and its addresses once the name has resolved.
    hosts: Vec<(String, OnceLock<Vec<SocketAddr>>)>,
    /// When each running dialler last began a round.
    rounds: Mutex<Vec<Option<Instant>>>,
}

impl Search {
    fn conclude(
        &self,
        mut early: Option<Outcome>,
        outcomes: &Receiver<Outcome>,
        timeout: Option<Duration>,
    ) -> Result<Tcp> {
        let timeout = timeout.unwrap_or(Duration::MAX);
        // For each dialler, the first and the last of an unbroken series of refusals.
        let mut refusals = vec![None::<(Instant, Instant)>; self.rounds().len()];
        let mut last_error = Error::new(ErrorKind::Io, "no thread is left to dial rank 0");
        while let Some((index, outcome)) = early.take().or_else(|| outcomes.recv().ok()) {
            let refused = is_refusal(&outcome);
            last_error = match outcome {
                Ok(transport) => return Ok(transport),
                Err(error) => error,
            };
            if refused {
                let series = refusals[index].filter(|(_, last)| last.elapsed() < CONNECTED_AFTER);
                let first = series.map_or_else(Instant::now, |(first, _)| first);
                refusals[index] = Some((first, Instant::now()));
                // Whatever speaks another protocol is certainly not this job's rank 0.
                let rejected = last_error.kind() == ErrorKind::Rejected;
                if first.elapsed() < if rejected { timeout.min(REJECTION_LIMIT) } else { timeout } {
                    continue;
                }
            } else if (last_error.kind(), last_error.culprit()) == (ErrorKind::Timeout, Some(0)) {
                self.rounds()[index] = None;
            } else {
                break;
            }
            if !self.rounds().iter().flatten().any(|round| round.elapsed() > CONNECTED_AFTER) {
                break;
            }
        }
        Err(last_error)
    }

    fn resolve(&self, host: usize, port: u16) -> io::Result<Vec<SocketAddr>> {
        let (name, known) = &self.hosts[host];
        let mut addresses = match known.get() {
            Some(addresses) => addresses.clone(),
            None => (name.as_str(), 0).to_socket_addrs()?.collect(),
        };
        known.get_or_init(|| addresses.clone());
        addresses.iter_mut().for_each(|address| address.set_port(port));
        Ok(addresses)
    }

    fn rounds(&self) -> std::sync::MutexGuard<'_, Vec<Option<Instant>>> {
        self.rounds.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Dials one port on some hosts. The dialler with index 0 has the likeliest address.
struct Dialler {
    search: Weak<Search>,
    index: usize,
    hosts: Range<usize>,
    next_host: Cell<usize>,
    port: u16,
}

impl Dialler {
    fn run(&self, config: &Config, outcomes: &SyncSender<Outcome>) {
        loop {
            let outcome = join_transport(self, config);
            let refused = is_refusal(&outcome);
            if outcomes.send((self.index, outcome)).is_err() || !refused {
                return;
            }
            thread::sleep(PAUSE);
        }
    }

    /// Waits until this dialler's next round is due. `None` if the search is over.
    fn begin_round(&self) -> Option<Arc<Search>> {
        loop {
            if self.index > 0 && self.search.upgrade()?.rounds()[self.index].is_some() {
                thread::sleep(PAUSE);
            }
            let search = self.search.upgrade()?;
            let mut rounds = search.rounds();
            rounds[self.index] = Some(Instant::now());
            if rounds[0].is_none_or(|round| round.elapsed() < ADMITTED_AFTER) {
                drop(rounds);
                return Some(search);
            }
        }
    }
}

/// `join_transport` asks for the addresses anew before each round, and gives up if there are none.
impl ToSocketAddrs for Dialler {
    type Iter = std::vec::IntoIter<SocketAddr>;

    fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
        let Some(search) = self.begin_round() else { return Ok(Vec::new().into_iter()) };
        let round =
            self.next_host.get()..self.hosts.end.min(self.next_host.get() + HOSTS_PER_ROUND);
        self.next_host.set(if round.end == self.hosts.end { self.hosts.start } else { round.end });
        let (mut addresses, mut error) = (Vec::new(), None);
        for host in round {
            match search.resolve(host, self.port) {
                Ok(more) => addresses.extend(more),
                Err(why) => error = Some(why),
            }
        }
        error.filter(|_| addresses.is_empty()).map_or_else(|| Ok(addresses.into_iter()), Err)
    }
}

/// Whether something answered at the address, and would not have this rank.
fn is_refusal(outcome: &Result<Tcp>) -> bool {
    outcome.as_ref().is_err_and(|e| matches!(e.kind(), ErrorKind::Rejected | ErrorKind::Protocol))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dialler_stops_when_the_search_is_over() {
        let dialler =
            Dialler { search: Weak::new(), index: 0, hosts: 0..1, next_host: 0.into(), port: 1 };
        let options = spmd_core::Options::default().timeout(Some(Duration::from_secs(30)));
        let error =
            join_transport(&dialler, &Config::default().secret("s").options(options)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    }
}
