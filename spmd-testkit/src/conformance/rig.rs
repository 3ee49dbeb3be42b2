//! Runs a case's ranks, a thread each, under a watchdog.

use std::any::Any;
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use spmd_core::Transport;

use super::Outcome;
use super::watched::{Watch, Watched};

/// The watchdog counts these instead of reading a clock, so a process that is suspended loses none.
const TICK: Duration = Duration::from_millis(100);
/// A run that keeps calling its transports without ever ending gets this many times the patience.
const LONGEST_RUN: u32 = 20;
/// How long the other ranks get to end once one has failed.
const WIND_DOWN: Duration = Duration::from_secs(1);

type Make<'a> = &'a dyn Fn(usize) -> Vec<Box<dyn Transport>>;

pub(super) struct Rig<'a> {
    make: Make<'a>,
    patience: Duration,
}

impl<'a> Rig<'a> {
    pub(super) fn new(make: Make<'a>, patience: Duration) -> Self {
        Self { make, patience }
    }

    /// How long a rank may wait with no progress before that counts against the transport.
    pub(super) fn patience(&self) -> Duration {
        self.patience
    }

    /// Runs `body` on each of `size` new transports. The first rank to fail decides.
    pub(super) fn run(
        &self,
        size: usize,
        body: impl Fn(Watched) -> Outcome + Send + Sync + 'static,
    ) -> Outcome {
        let (watch, body) = (Arc::new(Watch::default()), Arc::new(body));
        let (done, endings) = mpsc::channel();
        let started = self.connect(size).and_then(|transports| {
            transports.into_iter().enumerate().try_for_each(|(rank, transport)| {
                let (watch, body, done) = (watch.clone(), body.clone(), done.clone());
                thread::Builder::new().name(format!("rank {rank}")).spawn(move || {
                    let outcome = caught(|| body(Watched::new(transport, watch.clone())));
                    watch.judge(rank, outcome);
                    // The watchdog may have given up.
                    let _ = done.send(rank);
                })?;
                Ok(())
            })
        });
        let outcome = started.and_then(|()| self.supervise(size, &watch, &endings));
        watch.stop();
        outcome.map_err(|seen| format!("at size {size}, {seen}").into())
    }

    fn connect(&self, size: usize) -> Outcome<Vec<Box<dyn Transport>>> {
        let transports = caught(|| Ok((self.make)(size))).map_err(|why| format!("make {why}"))?;
        ensure!(transports.len() == size, "make returned {} transports", transports.len());
        for (place, transport) in transports.iter().enumerate() {
            let (rank, of) = (transport.rank(), transport.size());
            ensure!(
                (rank, of) == (place, size),
                "transport {place} says it is rank {rank} of {of}"
            );
        }
        Ok(transports)
    }

    fn supervise(&self, size: usize, watch: &Watch, endings: &mpsc::Receiver<usize>) -> Outcome {
        let mut running: BTreeSet<_> = (0..size).collect();
        let (mut total, mut silent, mut failed) = (Duration::ZERO, Duration::ZERO, Duration::ZERO);
        while !running.is_empty() && failed < WIND_DOWN {
            if let Ok(rank) = endings.recv_timeout(TICK) {
                running.remove(&rank);
                continue;
            }
            total += TICK;
            silent = if watch.take_pulse() { Duration::ZERO } else { silent + TICK };
            if watch.is_stopped() {
                failed += TICK;
                continue;
            }
            ensure!(
                silent < self.patience,
                "ranks {running:?} were stuck in a call for {silent:?}"
            );
            ensure!(total < LONGEST_RUN * self.patience, "ranks {running:?} ran for {total:?}");
        }
        watch.verdict()
    }
}

fn caught<R>(work: impl FnOnce() -> Outcome<R>) -> Outcome<R> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|payload| Err(format!("panicked: {}", text_of(&*payload)).into()))
}

fn text_of(payload: &(dyn Any + Send)) -> &str {
    let text = payload.downcast_ref::<&str>().copied();
    text.or_else(|| payload.downcast_ref::<String>().map(String::as_str)).unwrap_or("no text")
}
