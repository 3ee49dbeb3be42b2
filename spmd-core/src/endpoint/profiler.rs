//! The one place where the endpoint's events reach the profile's recorder.
//!
//! While the profile is off, an event costs one test.

use std::ops::ControlFlow::{Break, Continue};
use std::time::{Duration, Instant, SystemTime};

use spmd_profile::{Outgoing, Outputs, Profile, ROOT, Recorder, Route, SharedRecorder};

use super::pump::Pump;
use super::state::State;
use super::table::{Operation, Phase};
use super::wait::warn;
use crate::error::{Error, ErrorKind, Result};
use crate::proto::{Blocked, Call, RecvOp};
use crate::wire::WHOLE_WORLD;

/// How long ranks wait for each other to align their clocks. Those that miss it, as a rank without
/// the setting does, are aligned by the system's clock.
const ALIGNMENT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(super) enum Event<'a> {
    /// A call has begun.
    Called(&'a Call),
    /// The program has begun to wait for the request of that call.
    Awaiting(&'a Call),
    /// The call has ended.
    Returned(&'a Call),
    /// The wait for the request of that call has ended.
    Awaited(&'a Call),
    /// A call that starts a request has ended, and any wait of a request goes on.
    Started,
    /// The call that has begun does not count.
    Withdrawn,
    /// A segment is about to go. The first one has the `total` bytes of its message.
    Sending { call: &'a Call, dest: usize, total: Option<usize> },
    /// A control frame that can end a wait is about to go to that rank.
    Unblocking(usize),
    /// These receives are done.
    Received { call: &'a Call, ops: &'a [RecvOp<'static>] },
    /// The rank has begun to wait, or has moved and waits again: for that rank, if it is just one.
    Waiting(Option<usize>, Instant),
    /// A step of a collective that was started as a request is done.
    Unblocked,
    /// A poll in a wait is over, and may have brought frames whose meaning depends on the time.
    Polled,
}

impl Pump {
    #[inline(always)]
    pub(super) fn note(&mut self, event: Event<'_>) {
        if self.recorder.is_some() {
            // The copy lets the compiler make the event only here.
            self.record(&{ event });
        }
    }

    #[cold]
    fn record(&mut self, &event: &Event<'_>) {
        let Some(shared) = self.recorder.take() else { return };
        let mut recorder = shared.lock();
        match event {
            Event::Called(call) => {
                let line = recorder.line(call.name(), call.location);
                recorder.begin(line, self.now());
            }
            Event::Awaiting(call) => {
                let line = recorder.wait_line(call.name(), call.location);
                recorder.begin(line, self.now());
            }
            Event::Returned(call) | Event::Awaited(call) => {
                if let Some(culprit) =
                    self.engine.check().err().and_then(|failure| failure.culprit())
                {
                    recorder.accuse(culprit);
                }
                let now = self.now();
                recorder.end_wait(self.engine.take_mover(), now);
                recorder.end(now);
                if matches!(event, Event::Returned(_))
                    && call.is_in_order()
                    && call.signature.is_unanimous()
                    && call.signature.group == WHOLE_WORLD
                {
                    recorder.synchronised();
                }
            }
            Event::Started => recorder.end(self.now()),
            Event::Withdrawn => recorder.cancel(),
            Event::Sending { call, dest, total } => {
                self.end_wait(&mut recorder, Some(dest));
                self.send_delays(&mut recorder, dest);
                if let Some(bytes) = total {
                    let line = recorder.line(call.name(), call.location);
                    recorder.sent(line, route(call), dest, bytes);
                }
            }
            Event::Unblocking(dest) => self.send_delays(&mut recorder, dest),
            Event::Received { call, ops } => {
                for (source, bytes) in ops.iter().flat_map(RecvOp::outcome) {
                    let line = recorder.line(call.name(), call.location);
                    recorder.received(line, route(call), source, bytes);
                }
            }
            Event::Waiting(peer, now) => recorder.wait(peer, self.engine.take_mover(), now),
            Event::Unblocked => self.end_wait(&mut recorder, None),
            Event::Polled if recorder.has_untimed() => {
                let frames = recorder.catch_up(self.now());
                self.send_frames(frames);
            }
            Event::Polled => {}
        }
        drop(recorder);
        self.recorder = Some(shared);
    }

    fn recorder_is(&self, holds: impl FnOnce(&Recorder) -> bool) -> bool {
        self.recorder.as_ref().is_some_and(|recorder| holds(&recorder.lock()))
    }

    fn end_wait(&mut self, recorder: &mut Recorder, otherwise: Option<usize>) {
        if recorder.is_waiting() {
            recorder.end_wait(self.engine.take_mover().or(otherwise), self.now());
        }
    }

    /// Tells `dest` which waits have delayed the frame that follows.
    fn send_delays(&mut self, recorder: &mut Recorder, dest: usize) {
        if recorder.has_delays_for(dest)
            && dest != self.engine.rank()
            && let Some(delays) = recorder.delays_for(dest, self.now())
        {
            self.send_profile(dest, &delays);
        }
    }

    fn send_frames(&mut self, frames: Vec<Outgoing>) {
        for (dest, payload) in frames {
            self.send_profile(dest, &payload);
        }
    }

    fn send_from_recorder(&mut self, frames: impl FnOnce(&mut Recorder, Instant) -> Vec<Outgoing>) {
        let now = self.now();
        let frames = self.recorder.as_ref().map(|recorder| frames(&mut recorder.lock(), now));
        self.send_frames(frames.unwrap_or_default());
    }

    /// Sends this rank's record to rank 0, ahead of the goodbye.
    pub(super) fn hand_in_profile(&mut self) {
        self.send_from_recorder(Recorder::hand_in);
    }

    pub(super) fn awaits_profiles(&self) -> bool {
        self.recorder_is(Recorder::is_collecting)
            && self.engine.peers().departures() + 1 < self.engine.size()
    }

    /// Writes what this rank has to report, now that its links have ended.
    pub(super) fn write_profile(&mut self) {
        let (rank, now) = (self.engine.rank(), self.now());
        // After a recovery without rank 0, nobody collects the records.
        let has_failed = !self.engine.is_sound() || self.has_dropped(ROOT);
        let Some(recorder) = &mut self.recorder else { return };
        match recorder.write(has_failed, now) {
            Ok(()) => {}
            Err(error) if has_failed => warn(&error.to_string()),
            Err(error) => drop(self.engine.fail(Error::of_output(error).with_origin(rank))),
        }
    }
}

impl State {
    pub(crate) fn profile(&self) -> Profile {
        self.pump
            .recorder
            .as_ref()
            .map(|recorder| recorder.lock().profile(self.pump.now()))
            .unwrap_or_default()
    }

    /// An error is the world's failure.
    pub(super) fn start_profile(&mut self, mut outputs: Outputs) -> Result<()> {
        let engine = &mut self.pump.engine;
        let (rank, size) = (engine.rank(), engine.size());
        outputs
            .prepare(rank)
            .map_err(|error| engine.fail(Error::of_output(error).with_origin(rank)))?;
        let recorder = Recorder::new(rank, size, outputs, (self.pump.now(), SystemTime::now()));
        let mut recorder = SharedRecorder::new(recorder);
        if !self.pump.transport().is_simulated() {
            recorder.write_if_interrupted().map_err(|why| {
                let message = format!("rank {rank} cannot start a thread for its timeline: {why}");
                self.pump.engine.fail(Error::new(ErrorKind::Io, message).with_origin(rank))
            })?;
        }
        self.pump.recorder = Some(Box::new(recorder));
        // A world that never started has nothing to report.
        self.align_clocks().inspect_err(|_| self.pump.recorder = None)
    }

    /// A request cannot go on. If it is a collective, that delays other ranks, whether or not the
    /// program waits for it.
    pub(super) fn note_blocked_request(&mut self, slot: usize) {
        let Operation { call, phase, .. } = &self.table[slot];
        if call.signature.is_collective()
            && !matches!(phase, Phase::Queued | Phase::Finished)
            && !self.pump.recorder_is(Recorder::is_waiting)
        {
            let mut blocked = Blocked::in_call(call);
            self.describe(slot, false, &mut blocked);
            self.pump.note(Event::Waiting(blocked.sole_peer(), self.pump.now()));
        }
    }

    fn align_clocks(&mut self) -> Result<()> {
        let deadline = self.pump.now() + ALIGNMENT;
        self.pump.send_from_recorder(|recorder, _| recorder.begin_alignment());
        self.poll_until(|State { pump, .. }| {
            pump.note(Event::Polled);
            let is_aligning = pump.recorder_is(Recorder::is_aligning);
            let rest = deadline.saturating_duration_since(pump.now());
            if is_aligning && !rest.is_zero() && pump.engine.is_sound() {
                Continue(rest)
            } else {
                Break(())
            }
        });
        self.pump.engine.check()?;
        self.pump.send_from_recorder(|recorder, _| recorder.end_alignment());
        Ok(())
    }
}

fn route(Call { signature, .. }: &Call) -> Option<Route> {
    (!signature.is_collective()).then_some(Route { group: signature.group, tag: signature.tag })
}
