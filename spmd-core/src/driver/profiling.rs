//! Tells the profile's recorder what the driver does, and sends its frames.
//!
//! Each hook on the path of a short message is one test while the profile is off.

use std::time::{Duration, Instant, SystemTime};

use super::pump::Driver;
use super::wait::{Describe, warn};
use crate::error::Result;
use crate::profile::{Outgoing, Outputs, Profile, ROOT, Recorder};
use crate::proto::{Call, RecvOp};
use crate::wire::WHOLE_WORLD;

/// How long ranks wait for each other to align their clocks. Those that miss it, as a rank without
/// the setting does, are aligned by the system's clock.
const ALIGNMENT: Duration = Duration::from_secs(2);

/// The start and the end of a world.
impl Driver<'_> {
    /// An error is the world's failure.
    pub(crate) fn start_profile(&mut self, mut outputs: Outputs) -> Result<()> {
        let (rank, size) = (self.engine().rank(), self.engine().size());
        outputs.prepare(rank).map_err(|error| self.engine_mut().fail(error.with_origin(rank)))?;
        let recorder = Recorder::new(rank, size, outputs, (self.now(), SystemTime::now()));
        self.engine_mut().set_recorder(Some(recorder));
        // A world that never started has nothing to report.
        self.align_clocks().inspect_err(|_| self.engine_mut().set_recorder(None))
    }

    pub(crate) fn profile(&self) -> Profile {
        self.engine().recorder().map(|recorder| recorder.profile(self.now())).unwrap_or_default()
    }

    /// Sends this rank's record to rank 0, ahead of the goodbye.
    pub(super) fn hand_in_profile(&mut self) {
        self.send_from_recorder(Recorder::hand_in);
    }

    pub(super) fn awaits_profiles(&self) -> bool {
        let engine = self.engine();
        engine.recorder().is_some_and(Recorder::is_collecting)
            && engine.peers().departures() + 1 < engine.size()
    }

    /// Writes what this rank has to report, now that its links have ended.
    pub(super) fn write_profile(&mut self) {
        let (rank, now) = (self.engine().rank(), self.now());
        // After a recovery without rank 0, nobody collects the records.
        let has_failed = self.check().is_err() || self.has_dropped(ROOT);
        let Some(recorder) = self.engine_mut().recorder_mut() else { return };
        let job = recorder.finish(has_failed, now);
        match job.map_or(Ok(()), |job| recorder.outputs().write(rank, &job)) {
            Ok(()) => {}
            Err(error) if has_failed => warn(&error.to_string()),
            Err(error) => drop(self.engine_mut().fail(error.with_origin(rank))),
        }
    }

    fn align_clocks(&mut self) -> Result<()> {
        let deadline = self.now() + ALIGNMENT;
        self.send_from_recorder(|recorder, _| recorder.begin_alignment());
        while self.engine().recorder().is_some_and(Recorder::is_aligning)
            && let Some(rest) =
                deadline.checked_duration_since(self.now()).filter(|it| !it.is_zero())
        {
            self.poll(&mut (), rest);
            self.check()?;
            self.send_from_recorder(Recorder::catch_up);
        }
        self.send_from_recorder(|recorder, _| recorder.end_alignment());
        Ok(())
    }

    fn send_from_recorder(&mut self, frames: impl FnOnce(&mut Recorder, Instant) -> Vec<Outgoing>) {
        for (dest, payload) in self.timed(frames).unwrap_or_default() {
            self.emit_profile(dest, &payload);
        }
    }

    #[inline(always)]
    fn timed<R>(&mut self, work: impl FnOnce(&mut Recorder, Instant) -> R) -> Option<R> {
        #[inline(never)]
        fn record<R>(
            driver: &mut Driver<'_>,
            work: impl FnOnce(&mut Recorder, Instant) -> R,
        ) -> Option<R> {
            let now = driver.now();
            driver.engine_mut().recorder_mut().map(|recorder| work(recorder, now))
        }
        self.engine().recorder()?;
        record(self, work)
    }
}

/// What happens in calls.
impl Driver<'_> {
    #[inline(never)]
    pub(super) fn record_entry(&mut self, call: &Call) {
        self.timed(|recorder, now| {
            let line = recorder.line(call.name(), call.location);
            recorder.begin(line, now);
        });
    }

    #[inline(never)]
    pub(super) fn record_exit(&mut self, call: &Call) {
        self.end_recorded_call();
        if let Some(recorder) = self.engine_mut().recorder_mut()
            && call.signature.is_unanimous()
            && call.signature.group == WHOLE_WORLD
        {
            recorder.synchronised();
        }
    }

    /// A segment is about to go. The first one has the `total` bytes of its message.
    #[inline(always)]
    pub(super) fn record_send(&mut self, call: &Call, dest: usize, total: Option<usize>) {
        #[inline(never)]
        fn record(driver: &mut Driver<'_>, call: &Call, dest: usize, total: Option<usize>) {
            driver.end_recorded_wait(Some(dest));
            driver.send_delays(dest);
            if let (Some(recorder), Some(bytes)) = (driver.engine_mut().recorder_mut(), total) {
                let line = recorder.line(call.name(), call.location);
                recorder.sent(line, &call.signature, dest, bytes);
            }
        }
        if self.engine().recorder().is_some() {
            record(self, call, dest, total);
        }
    }

    /// These receives are done.
    #[inline(always)]
    pub(crate) fn record_receives(&mut self, ops: &[RecvOp]) {
        #[inline(never)]
        fn record(recorder: &mut Recorder, op: &RecvOp) {
            if let (call, Ok((source, bytes))) = (op.call(), op.outcome()) {
                let line = recorder.line(call.name(), call.location);
                recorder.received(line, &call.signature, source, bytes);
            }
        }
        if let Some(recorder) = self.engine_mut().recorder_mut() {
            ops.iter().for_each(|op| record(recorder, op));
        }
    }

    /// The call has begun to wait, or has moved and waits again.
    pub(super) fn record_wait(&mut self, blocked: Describe<'_>, now: Instant) {
        if self.engine().recorder().is_none() {
            return;
        }
        let (mover, awaited) = (self.engine_mut().take_mover(), blocked(self).sole_peer());
        if let Some(recorder) = self.engine_mut().recorder_mut() {
            recorder.wait(awaited, mover, now);
        }
    }

    /// Notes when the delays that the latest poll has brought came.
    #[inline]
    pub(super) fn record_delays(&mut self) {
        if self.engine().recorder().is_some_and(Recorder::has_untimed) {
            self.send_from_recorder(Recorder::catch_up);
        }
    }

    /// Tells `dest` which waits have delayed the frame that follows.
    #[inline]
    pub(super) fn send_delays(&mut self, dest: usize) {
        if self.engine().recorder().is_some_and(|recorder| recorder.has_delays_for(dest))
            && dest != self.engine().rank()
            && let Some(Some(delays)) = self.timed(|recorder, now| recorder.delays_for(dest, now))
        {
            self.emit_profile(dest, &delays);
        }
    }

    #[inline(never)]
    fn end_recorded_call(&mut self) {
        let mover = self.engine_mut().take_mover();
        let culprit = self.check().err().and_then(|failure| failure.culprit());
        self.timed(|recorder, now| {
            culprit.into_iter().for_each(|culprit| recorder.accuse(culprit));
            recorder.end_wait(mover, now);
            recorder.end(now);
        });
    }

    #[inline]
    fn end_recorded_wait(&mut self, otherwise: Option<usize>) {
        if self.engine().recorder().is_some_and(Recorder::is_waiting) {
            let mover = self.engine_mut().take_mover().or(otherwise);
            self.timed(|recorder, now| recorder.end_wait(mover, now));
        }
    }
}

/// What happens in a scope of requests, whose body counts as computing.
impl Driver<'_> {
    /// The call that has just begun opens a scope. It is recorded when the scope ends.
    #[inline]
    pub(crate) fn record_scope(&mut self) {
        self.engine_mut().recorder_mut().into_iter().for_each(Recorder::cancel);
    }

    /// A call begins that only starts a request.
    #[inline]
    pub(crate) fn record_start(&mut self, call: &Call) {
        if self.engine().recorder().is_some() {
            self.record_entry(call);
        }
    }

    /// That call has ended, and any wait of a request goes on.
    #[inline]
    pub(crate) fn record_started(&mut self) {
        self.timed(Recorder::end);
    }

    /// The program begins to wait for the request of that call.
    #[inline]
    pub(crate) fn record_waiting_for(&mut self, call: &Call) {
        self.timed(|recorder, now| {
            let line = recorder.wait_line(call.name(), call.location);
            recorder.begin(line, now);
        });
    }

    #[inline]
    pub(crate) fn record_waited(&mut self) {
        if self.engine().recorder().is_some() {
            self.end_recorded_call();
        }
    }

    /// A collective's step cannot go on, whether or not the program waits for it.
    #[inline]
    pub(crate) fn record_pending_step(&mut self, blocked: Describe<'_>) {
        if self.engine().recorder().is_some_and(|recorder| !recorder.is_waiting()) {
            self.record_wait(blocked, self.now());
        }
        self.record_delays();
    }

    #[inline]
    pub(crate) fn record_finished_step(&mut self) {
        self.end_recorded_wait(None);
    }
}
