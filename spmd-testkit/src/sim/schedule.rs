//! Whose turn it is, and what the time is.
//!
//! A rank keeps its turn until it waits. The clock then jumps to the earliest moment at which a
//! waiting rank has reason to go on, and that rank gets the turn. So nothing depends on the real
//! clock, with one exception: a rank that keeps its turn past the grace is set aside as `Away`, in
//! case it waits for another rank by other means. While any is, the clock keeps to real time.

use std::cmp::Reverse;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::{Condvar, Mutex, MutexGuard};
use spmd_core::transport::{FOREVER, Frame};
use spmd_core::{Error, ErrorKind, Result};

use super::network::{Item, Network, up_to};
use super::{Fault, Simulation};

/// The grace is counted in this many naps, so that a suspended process does not use it up.
const NAPS: u32 = 10;
/// How far the clock may run ahead of real time while a rank is away.
const LEAD: Duration = Duration::from_millis(1);

pub(super) struct Scheduler {
    settings: Simulation,
    start: Instant,
    state: Mutex<State>,
    /// One for each rank.
    bells: Vec<Condvar>,
}

/// How long a rank gives up its turn.
#[derive(Clone, Copy)]
pub(super) enum Pause {
    None,
    /// Whatever arrives.
    For(Duration),
    /// Or until the network has something for it.
    UpTo(Duration),
}

struct State {
    clock: Duration,
    turns: u64,
    network: Network,
    ranks: Vec<Rank>,
    /// Those still to come, the next one last.
    faults: Vec<(Duration, Fault)>,
    /// While a rank is away: a real time, and what the clock showed then.
    pace: Option<(Instant, Duration)>,
    first_overdue: Option<usize>,
}

struct Rank {
    status: Status,
    rng: Rng,
    /// The last to have polled for it.
    thread: Option<ThreadId>,
    /// It gets no turn before this.
    held_until: Duration,
    /// What its polls return from now on.
    fate: Option<Error>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Running,
    Away,
    Waiting { until: Duration, listening: bool },
    Gone,
}

impl Scheduler {
    pub(super) fn new(settings: &Simulation) -> Self {
        let mut rng = Rng::with_seed(settings.seed);
        let network = Network::new(&mut rng, settings.size, settings.latency);
        // All begin as running, so the first turn is given once all have come to wait for it.
        let rank = |_| Rank {
            status: Status::Running,
            rng: rng.fork(),
            thread: None,
            held_until: Duration::ZERO,
            fate: None,
        };
        let mut faults = settings.faults.clone();
        faults.sort_by_key(|&(at, _)| Reverse(at));
        let ranks = (0..settings.size).map(rank).collect();
        let clock = Duration::ZERO;
        let state =
            State { clock, turns: 0, network, ranks, faults, pace: None, first_overdue: None };
        Self {
            settings: Simulation { max_time: settings.max_time.min(FOREVER), ..settings.clone() },
            start: Instant::now(),
            state: Mutex::new(state),
            bells: (0..settings.size).map(|_| Condvar::new()).collect(),
        }
    }

    pub(super) fn size(&self) -> usize {
        self.settings.size
    }

    pub(super) fn host(&self, rank: usize) -> Option<u64> {
        self.settings.hosts.get(rank).copied()
    }

    pub(super) fn now(&self) -> Instant {
        self.start + self.elapsed()
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.lock().clock
    }

    pub(super) fn first_overdue(&self) -> Option<usize> {
        self.lock().first_overdue
    }

    /// A generator for one rank's own use, and the network's latency.
    pub(super) fn temperament(&self, rank: usize) -> (Rng, Duration) {
        let mut state = self.lock();
        (state.ranks[rank].rng.fork(), state.network.latency())
    }

    /// Waits for a rank's first turn.
    pub(super) fn begin(&self, rank: usize) {
        let (mut rng, latency) = self.temperament(rank);
        self.compute(rank, up_to(&mut rng, latency));
    }

    /// Lets time pass for a rank that is outside any call.
    pub(super) fn compute(&self, rank: usize, time: Duration) {
        self.wait(&mut self.lock(), rank, Pause::For(time));
    }

    pub(super) fn send(&self, rank: usize, dest: usize, frame: Frame<'_>) {
        let mut state = self.lock();
        let now = state.clock;
        state.network.send(now, rank, dest, frame);
        self.dispatch(&mut state);
    }

    pub(super) fn is_flushed(&self, rank: usize, dest: usize) -> bool {
        self.lock().network.is_flushed(rank, dest)
    }

    /// Pauses, and returns what has arrived by then.
    pub(super) fn poll(&self, rank: usize, pause: Pause) -> Result<Vec<(usize, Item)>> {
        let mut state = self.lock();
        self.wait(&mut state, rank, pause);
        let State { clock, turns, network, ranks, .. } = &mut *state;
        ranks[rank].fate.clone().map_or(Ok(()), Err)?;
        let Simulation { max_time, max_turns, .. } = self.settings;
        let limit = if *clock >= max_time {
            format!("{max_time:?} on its clock; if it is only slow, raise Simulation::max_time")
        } else if *turns >= max_turns {
            format!("{max_turns} turns; if it is only long, raise Simulation::max_turns")
        } else {
            return Ok(network.take(*clock, rank, &mut ranks[rank].rng));
        };
        // Its links will never move again, so its world must not wait for them in closing.
        network.disconnect(rank);
        let message = format!("the simulated program has not finished after {limit}");
        Err(Error::new(ErrorKind::Timeout, message))
    }

    pub(super) fn leave(&self, rank: usize) {
        let mut state = self.lock();
        let now = state.clock;
        state.isolate(rank, now, false, "its transport was dropped");
        state.ranks[rank].status = Status::Gone;
        self.dispatch(&mut state);
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.keep_pace();
        state
    }

    fn wait(&self, state: &mut MutexGuard<'_, State>, rank: usize, pause: Pause) {
        let (time, listening) = match pause {
            Pause::None => return,
            Pause::For(time) => (time, false),
            Pause::UpTo(time) => (time, true),
        };
        let until = state.clock.saturating_add(time);
        let thread = Some(thread::current().id());
        (state.ranks[rank].status, state.ranks[rank].thread) =
            (Status::Waiting { until, listening }, thread);
        // A thread that drives several ranks cannot be at work for another of them now.
        state.set_aside(|other| other.thread == thread);
        self.dispatch(state);
        let (mut turns, mut slept) = (state.turns, Duration::ZERO);
        while matches!(state.ranks[rank].status, Status::Waiting { .. }) {
            let nap = if state.pace.is_some() { LEAD } else { self.settings.grace / NAPS };
            if self.bells[rank].wait_for(state, nap).timed_out() {
                slept = if turns == state.turns { slept + nap } else { Duration::ZERO };
                turns = state.turns;
                if slept >= self.settings.grace {
                    state.set_aside(|_| true);
                }
                state.keep_pace();
                self.dispatch(state);
            }
        }
    }

    /// Gives the next turn, unless a rank has it.
    fn dispatch(&self, state: &mut State) {
        if state.ranks.iter().any(|rank| rank.status == Status::Running) {
            return;
        }
        if state.ranks.iter().all(|rank| rank.status != Status::Away) {
            state.pace = None;
        }
        let horizon = state.real_time().map_or(Duration::MAX, |time| time + LEAD);
        while let Some((due, rank)) = state.next_turn(self.settings.max_time) {
            let fault = state.faults.last().copied().filter(|&(at, _)| at <= due);
            let time = fault.map_or(due, |(at, _)| at).max(state.clock);
            if time > horizon.max(state.clock) {
                return;
            }
            state.clock = time;
            if let Some((_, fault)) = fault {
                state.faults.pop();
                state.inflict(fault, self.settings.liveness);
                continue;
            }
            state.turns += 1;
            state.ranks[rank].status = Status::Running;
            self.bells[rank].notify_one();
            return;
        }
    }
}

impl State {
    /// The waiting rank that is due first, and when.
    fn next_turn(&self, end: Duration) -> Option<(Duration, usize)> {
        let due = self.ranks.iter().enumerate().filter_map(|(index, rank)| {
            let Status::Waiting { until, listening } = rank.status else { return None };
            let event = self.network.next_event(index).filter(|_| listening);
            let due =
                if rank.fate.is_some() { self.clock } else { until.min(event.unwrap_or(until)) };
            Some((due.max(rank.held_until).min(end), index, rank))
        });
        // Ranks that are due together go in an order that their own generators decide.
        let first = due.min_by_key(|(due, _, rank)| (*due, rank.rng.get_seed()));
        first.map(|(due, index, _)| (due, index))
    }

    fn inflict(&mut self, fault: Fault, liveness: Duration) {
        let (now, noticed) = (self.clock, self.clock.saturating_add(liveness));
        let silence = format!("it gave no sign of life for {liveness:?}");
        let (rank, how, at, why) = match fault {
            Fault::Kill(rank) => (rank, "killed", now, "its connection was reset"),
            Fault::Freeze(rank) => (rank, "froze", noticed, silence.as_str()),
            Fault::Stall(rank, length) => {
                let held_until = &mut self.ranks[rank].held_until;
                *held_until = now.saturating_add(length).max(*held_until);
                return;
            }
            Fault::Cut(a, b) => {
                self.network.end((a, b), noticed, Some(now), &silence);
                return self.network.end((b, a), noticed, Some(now), &silence);
            }
        };
        if self.ranks[rank].status != Status::Gone && self.ranks[rank].fate.is_none() {
            self.isolate(rank, at, matches!(fault, Fault::Kill(_)), why);
            let message = format!("rank {rank} is lost: the simulation {how} it at {now:?}");
            self.ranks[rank].fate = Some(Error::new(ErrorKind::Lost, message).with_culprit(rank));
            self.ranks[rank].held_until = at;
        }
    }

    /// Ends all of a rank's links. If it is `abrupt`, they may lose their last frames.
    fn isolate(&mut self, rank: usize, at: Duration, abrupt: bool, why: &str) {
        for peer in (0..self.ranks.len()).filter(|&peer| peer != rank) {
            let latency = self.network.latency();
            let losing = abrupt.then(|| at + up_to(&mut self.ranks[rank].rng, latency));
            self.network.end((rank, peer), at, losing, why);
        }
        self.network.disconnect(rank);
    }

    fn set_aside(&mut self, is_overdue: impl Fn(&Rank) -> bool) {
        for (index, rank) in self.ranks.iter_mut().enumerate() {
            if rank.status == Status::Running && is_overdue(rank) {
                rank.status = Status::Away;
                self.first_overdue.get_or_insert(index);
                self.pace.get_or_insert_with(|| (Instant::now(), self.clock));
            }
        }
    }

    fn real_time(&self) -> Option<Duration> {
        self.pace.map(|(since, clock)| clock + since.elapsed())
    }

    fn keep_pace(&mut self) {
        self.clock = self.clock.max(self.real_time().unwrap_or_default());
    }
}
