//! Runs this process's ranks of a case, a thread each, under a watchdog.

use std::any::Any;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use spmd_core::Transport;
use spmd_core::transport::Bare;

use super::Outcome;
use super::board::{Board, Counter};
use super::data::SIZES;
use super::watched::{Watch, Watched};

/// The watchdog counts these instead of reading a clock, so a process that is suspended loses none.
const TICK: Duration = Duration::from_millis(100);
/// A run that keeps calling its transports without ever ending gets this many times the patience.
const LONGEST_RUN: u32 = 20;
/// How long the other ranks get to end once one has failed.
const WIND_DOWN: Duration = Duration::from_secs(1);
/// How often a process that only waits looks at the board.
const GLANCE: Duration = Duration::from_millis(2);

/// Where the ranks of a run are, and how to connect them.
#[derive(Clone, Copy)]
pub(super) enum Ranks<'a> {
    /// All in this process, in any number.
    Here(&'a dyn Fn(usize) -> Vec<Box<dyn Transport>>),
    /// One in each process of a job. A smaller run uses the first ranks, while the rest stand by.
    Apart { make: &'a dyn Fn() -> Box<dyn Transport>, rank: usize, job_size: usize },
}

pub(super) struct Rig<'a> {
    ranks: Ranks<'a>,
    board: Arc<Board>,
    patience: Duration,
    has_run: Cell<bool>,
    has_left_out: Cell<bool>,
}

impl<'a> Rig<'a> {
    pub(super) fn new(ranks: Ranks<'a>, board: Arc<Board>, patience: Duration) -> Self {
        Self { ranks, board, patience, has_run: Cell::new(false), has_left_out: Cell::new(false) }
    }

    /// How long a rank may wait with no progress before that counts against the transport.
    pub(super) fn patience(&self) -> Duration {
        self.patience
    }

    /// The sizes for a case that suits any.
    pub(super) fn sizes(&self) -> impl Iterator<Item = usize> + use<> {
        let mut sizes = BTreeSet::from(SIZES);
        if let Ranks::Apart { job_size, .. } = self.ranks {
            sizes.retain(|&size| size < job_size);
            sizes.insert(job_size);
        }
        sizes.into_iter()
    }

    /// A counter that all ranks see, wherever they are.
    pub(super) fn counter(&self) -> Counter {
        self.board.counter()
    }

    /// Whether the job was too small for some of the runs, and if so whether for all.
    pub(super) fn left_out(&self) -> Option<bool> {
        self.has_left_out.get().then_some(!self.has_run.get())
    }

    /// Runs `body` on each of `size` new transports. The first rank to fail decides.
    pub(super) fn run(
        &self,
        size: usize,
        body: impl Fn(Watched) -> Outcome + Send + Sync + 'static,
    ) -> Outcome {
        self.run_dyn(size, Arc::new(body)).map_err(|seen| format!("at size {size}, {seen}").into())
    }

    fn run_dyn(&self, size: usize, body: Arc<dyn Fn(Watched) -> Outcome + Send + Sync>) -> Outcome {
        if matches!(self.ranks, Ranks::Apart { job_size, .. } if job_size < size) {
            self.has_left_out.set(true);
            return Ok(());
        }
        self.has_run.set(true);
        self.check_board()?;
        let watch = Arc::new(Watch::new(size, self.board.verdict(), self.counter()));
        let (done, endings) = mpsc::channel();
        let spawn = |transport: Box<dyn Transport>| {
            let (watch, body, done) = (watch.clone(), body.clone(), done.clone());
            let rank = transport.rank();
            thread::Builder::new().name(format!("rank {rank}")).spawn(move || {
                if rank < size {
                    watch.judge(rank, caught(|| body(Watched::new(transport, watch.clone()))));
                    watch.note_return();
                } else {
                    // What goes wrong with a rank that is not part of the run says little.
                    let _ = caught(|| stand_by(transport, &watch));
                }
                // The watchdog may have given up.
                let _ = done.send(rank);
            })?;
            Ok(rank)
        };
        let started = self.connect(size).and_then(|ends| ends.into_iter().map(spawn).collect());
        if let Err(seen) = started.and_then(|running| self.supervise(running, &watch, &endings)) {
            watch.report(seen.to_string());
        }
        let met = self.meet();
        watch.stop();
        watch.verdict().and(met)
    }

    fn connect(&self, size: usize) -> Outcome<Vec<Box<dyn Transport>>> {
        let (transports, places, size) = match self.ranks {
            Ranks::Here(make) => (caught(|| Ok(make(size))), 0..size, size),
            Ranks::Apart { make, rank, job_size } => {
                (caught(|| Ok(vec![make()])), rank..rank + 1, job_size)
            }
        };
        let transports = transports.map_err(|why| format!("make {why}"))?;
        ensure!(transports.len() == places.len(), "make returned {} transports", transports.len());
        for (place, transport) in places.zip(&transports) {
            let (rank, of) = (transport.rank(), transport.size());
            ensure!(
                (rank, of) == (place, size),
                "transport {place} says it is rank {rank} of {of}"
            );
        }
        Ok(transports)
    }

    fn supervise(
        &self,
        mut running: BTreeSet<usize>,
        watch: &Watch,
        endings: &mpsc::Receiver<usize>,
    ) -> Outcome {
        let (mut total, mut silent, mut failed) = (Duration::ZERO, Duration::ZERO, Duration::ZERO);
        while !running.is_empty() && failed < WIND_DOWN {
            if let Ok(rank) = endings.recv_timeout(TICK) {
                running.remove(&rank);
                continue;
            }
            self.check_board()?;
            total += TICK;
            silent = if watch.take_pulse() { Duration::ZERO } else { silent + TICK };
            if watch.is_stopped() {
                failed += TICK;
                continue;
            }
            // A rank may stay away from its transport for the whole patience, and report that itself.
            // Where it is the only one in its process, no other rank gives a pulse meanwhile.
            let is_alone = matches!(self.ranks, Ranks::Apart { .. });
            ensure!(
                silent < self.patience + if is_alone { WIND_DOWN } else { Duration::ZERO },
                "ranks {running:?} were stuck in a call for {silent:?}"
            );
            ensure!(total < LONGEST_RUN * self.patience, "ranks {running:?} ran for {total:?}");
        }
        Ok(())
    }

    /// Waits until every process has ended the run, so that all know whether it has failed.
    pub(super) fn meet(&self) -> Outcome {
        let Ranks::Apart { job_size, .. } = self.ranks else { return Ok(()) };
        let (arrived, mut waited) = (self.counter(), Duration::ZERO);
        arrived.add(1);
        while arrived.get() < job_size {
            self.check_board()?;
            if waited > (LONGEST_RUN + 1) * self.patience {
                self.board.give_up(format!("some did not end a case in {waited:?}"));
            }
            thread::sleep(GLANCE);
            waited += GLANCE;
        }
        Ok(())
    }

    fn check_board(&self) -> Outcome {
        self.board
            .trouble()
            .map_or(Ok(()), |why| Err(format!("the processes lost touch: {why}").into()))
    }
}

/// Keeps the links of a rank that a run has no part for, so that the others notice nothing.
fn stand_by(transport: Box<dyn Transport>, watch: &Watch) -> Outcome {
    let (mut bare, mut is_working) = (Bare::new(transport), true);
    while !watch.is_stopped() && !watch.have_returned(watch.size()) {
        match is_working {
            true => is_working = bare.poll(GLANCE).is_ok(),
            false => thread::sleep(GLANCE),
        }
        watch.give_pulse();
    }
    Ok(bare.transport().close(WIND_DOWN)?)
}

pub(super) fn caught<R>(work: impl FnOnce() -> Outcome<R>) -> Outcome<R> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|payload| Err(format!("panicked: {}", text_of(&*payload)).into()))
}

fn text_of(payload: &(dyn Any + Send)) -> &str {
    let text = payload.downcast_ref::<&str>().copied();
    text.or_else(|| payload.downcast_ref::<String>().map(String::as_str)).unwrap_or("no text")
}
