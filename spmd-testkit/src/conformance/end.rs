//! One rank of a bare case. It numbers the frames of each link, so it can check all that arrives.

use std::sync::atomic::AtomicU64;
use std::thread;
use std::time::{Duration, Instant};

use spmd_core::Transport;
use spmd_core::transport::{Bare, Event};

use super::board::Counter;
use super::data::bytes;
use super::watched::Watched;
use super::{Outcome, Rig};

/// Short, so that a transport which sleeps through arrivals breaks only the clauses on sleep.
pub(super) const NAP: Duration = Duration::from_millis(2);

/// Gives the length of each link's frame of that number.
pub(super) type Length = fn(usize) -> usize;

pub(super) struct End {
    pub(super) rank: usize,
    pub(super) size: usize,
    pub(super) patience: Duration,
    bare: Bare<Watched>,
    length: Length,
    links: Vec<Link>,
    /// How many frames and ends have arrived.
    events: usize,
}

/// How a rank goes once its part is done.
pub(super) enum Exit {
    /// Polls until all are done, for others may need it to relay, and closes then.
    WithTheRest,
    Close,
    Drop,
}

#[derive(Clone, Default)]
struct Link {
    sent: usize,
    received: usize,
    ended: bool,
}

impl Rig<'_> {
    pub(super) fn ends(
        &self,
        size: usize,
        length: Length,
        body: impl Fn(&mut End) -> Outcome<Exit> + Send + Sync + 'static,
    ) -> Outcome {
        let (patience, done) = (self.patience(), self.counter());
        self.run(size, move |transport| {
            let (rank, watch) = (transport.rank(), transport.watch());
            let (bare, links) = (Bare::new(transport), vec![Link::default(); size]);
            let mut end = End { rank, size, patience, bare, length, links, events: 0 };
            watch.judge(rank, body(&mut end).and_then(|exit| end.exit(exit, &done)));
            Ok(())
        })
    }
}

impl End {
    pub(super) fn peers(&self) -> impl Iterator<Item = usize> + use<> {
        let rank = self.rank;
        (0..self.size).filter(move |&peer| peer != rank)
    }

    pub(super) fn now(&mut self) -> Instant {
        self.bare.transport().now()
    }

    pub(super) fn received(&self, source: usize) -> usize {
        self.links[source].received
    }

    pub(super) fn has_ended(&self, source: usize) -> bool {
        self.links[source].ended
    }

    pub(super) fn is_flushed(&mut self) -> bool {
        self.peers().all(|peer| self.bare.transport().flushed(peer))
    }

    pub(super) fn has_room(&mut self, dest: usize) -> bool {
        self.bare.transport().has_room(dest)
    }

    pub(super) fn host(&mut self) -> Option<u64> {
        self.bare.transport().host()
    }

    pub(super) fn window(&mut self, rank: usize) -> Option<&[AtomicU64]> {
        self.bare.transport().shared_window(rank)
    }

    /// Sends the link's next `count` frames, and spoils each buffer as soon as it is free.
    pub(super) fn send(&mut self, dest: usize, count: usize) -> Outcome {
        for _ in 0..count {
            let mut payload = self.payload(self.rank, dest, self.links[dest].sent);
            self.bare.send(dest, &payload)?;
            payload.fill(0);
            std::hint::black_box(payload);
            self.links[dest].sent += 1;
        }
        Ok(())
    }

    pub(super) fn poll(&mut self, wait: Duration) -> Outcome {
        self.bare.poll(wait)?.into_iter().try_for_each(|event| self.note(event))
    }

    /// Polls until `source` has delivered `total` frames since the start.
    pub(super) fn receive(&mut self, source: usize, total: usize) -> Outcome {
        let done = |end: &mut Self| end.received(source) >= total || end.has_ended(source);
        let waited = self.until("no more came", done);
        let got = self.received(source);
        let tally = format!("got {got} of {total} frames from rank {source}");
        waited.map_err(|why| format!("{tally}; {why}"))?;
        ensure!(got >= total, "{tally}, and then the link ended");
        Ok(())
    }

    pub(super) fn flush(&mut self) -> Outcome {
        self.until("what was sent did not become flushed", Self::is_flushed)
    }

    /// Polls for that long.
    pub(super) fn idle(&mut self, time: Duration) -> Outcome {
        let end = self.now() + time;
        self.until("the clock did not advance", |this| this.now() >= end)
    }

    /// Polls until `done`, or until nothing has arrived for too long.
    pub(super) fn until(
        &mut self,
        otherwise: &str,
        mut done: impl FnMut(&mut Self) -> bool,
    ) -> Outcome {
        let (mut since, mut events) = (self.now(), self.events);
        while !done(self) {
            ensure!(self.now() - since < self.patience, "{otherwise} in {:?}", self.patience);
            self.poll(NAP)?;
            if std::mem::replace(&mut events, self.events) != events {
                since = self.now();
            }
        }
        Ok(())
    }

    /// Polls with a long wait, of which none may run out before `done`.
    pub(super) fn sleep_until(&mut self, what: &str, done: impl Fn(&mut Self) -> bool) -> Outcome {
        let (wait, start) = (self.patience / 2, self.now());
        while !done(self) {
            let before = self.now();
            self.poll(wait)?;
            let after = self.now();
            ensure!(after - before < wait, "poll slept for all of {wait:?} in spite of {what}");
            ensure!(after - start < self.patience, "waited {:?} for {what}", after - start);
        }
        Ok(())
    }

    /// Neither sends nor polls until `done`, as a rank that computes. It returns at once in a
    /// simulation, whose clock and other ranks stand still unless this rank polls.
    pub(super) fn stay_away(&mut self, otherwise: &str, done: impl Fn() -> bool) -> Outcome {
        let before = self.now();
        thread::sleep(NAP);
        if self.now() - before >= NAP {
            while !done() {
                let away = self.now() - before;
                ensure!(away < self.patience, "{otherwise} after {away:?}");
                thread::sleep(NAP);
            }
        }
        Ok(())
    }

    fn exit(&mut self, exit: Exit, done: &Counter) -> Outcome {
        self.flush()?;
        done.add(1);
        match exit {
            Exit::Drop => return Ok(()),
            Exit::Close => {}
            // A rank that never gets done says why, which stops this one.
            Exit::WithTheRest => {
                while done.get() < self.size {
                    // Once all are done they close, and a transport may mind that its relay is gone.
                    let polled = self.poll(NAP);
                    if done.get() < self.size {
                        polled?;
                    }
                }
            }
        }
        Ok(self.bare.transport().close(self.patience)?)
    }

    fn note(&mut self, event: Event) -> Outcome {
        let (Event::Frame(source, _) | Event::Ended(source)) = event else { return Ok(()) };
        ensure!(source < self.size && source != self.rank, "rank {source} was named as a peer");
        let Link { received: number, ended, .. } = self.links[source];
        if let Event::Frame(_, payload) = event {
            ensure!(!ended, "a frame came from rank {source} after its link had ended");
            ensure!(
                payload == self.payload(source, self.rank, number),
                "in place of frame {number} from rank {source} came {}",
                self.identify(&payload, source, number)
            );
            self.links[source].received += 1;
        } else if std::mem::replace(&mut self.links[source].ended, true) {
            return Ok(());
        }
        self.events += 1;
        Ok(())
    }

    fn payload(&self, source: usize, dest: usize, number: usize) -> Vec<u8> {
        let len = (self.length)(number);
        match number % 307 {
            // A ring must not take a payload for one of its own marks.
            300 => vec![0; len],
            303 => vec![u8::MAX; len],
            _ => bytes(&[source, dest, number], len),
        }
    }

    /// Tells a frame that is out of place from one that was changed.
    fn identify(&self, payload: &[u8], source: usize, due: usize) -> String {
        let numbers =
            (due.saturating_sub(64)..due + 64).filter(|&n| (self.length)(n) == payload.len());
        let senders = || std::iter::once(source).chain(self.peers());
        let mut frames = numbers.flat_map(|number| senders().map(move |rank| (rank, number)));
        match frames.find(|&(rank, number)| self.payload(rank, self.rank, number) == payload) {
            Some((rank, number)) => format!("frame {number} from rank {rank}"),
            None => format!("{} bytes that nobody sent", payload.len()),
        }
    }
}
