//! Blocking calls. Each is an operation that borrows its buffers, and is waited for at once.

use std::ops::ControlFlow::{Break, Continue};
use std::pin::pin;
use std::time::Duration;

use super::goal::Goal;
use super::profiler::Event;
use super::state::State;
use super::table::{CALLER, Phase};
use super::wait::Wait;
use crate::collective::{Context, Scratch};
use crate::error::Result;
use crate::group::Group;
use crate::proto::{Call, Found, Pattern, RecvOp, SendOp};
use crate::work::{self, Received, Work};

/// How long a probe waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Deadline {
    Now,
    In(Duration),
    Never,
}

/// How far a message has got without a place in the table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sent {
    No,
    Unflushed,
    Flushed,
}

impl State {
    /// `dest` is a rank of the whole world.
    pub(crate) fn send(&mut self, call: &Call, dest: usize, bytes: &[u8]) -> Result<()> {
        // The receiver may have left.
        self.turn(Duration::ZERO);
        let is_lent = bytes.len() >= self.backoff.lend_from() && self.pump.takes_loans();
        let op = match if is_lent { Sent::No } else { self.send_at_once(call, dest, bytes)? } {
            Sent::Flushed => return self.pump.engine.check(),
            Sent::Unflushed => SendOp::unflushed(dest),
            Sent::No => SendOp::new(dest, bytes),
        };
        self.send_and_receive(call, Some(op), None).map(drop)
    }

    /// `any_of` is the group whose ranks a receive with no source takes, and by which it names that.
    #[inline(always)]
    pub(crate) fn receive(
        &mut self,
        call: &Call,
        op: RecvOp<'_>,
        any_of: Option<&Group>,
    ) -> Result<Received> {
        if any_of.is_some() {
            self.take_in_arrivals();
        }
        work::lend(
            self,
            |step| step.receive(op),
            None,
            #[inline(always)]
            |state| state.perform_receive(call, any_of),
        )
    }

    #[inline(never)]
    pub(crate) fn send_and_receive<'b>(
        &mut self,
        call: &Call,
        send: Option<SendOp<'b>>,
        receive: Option<RecvOp<'b>>,
    ) -> Result<Received> {
        let fill = |step: &mut work::StepBuilder<'_, 'b>| {
            if let Some(op) = send {
                step.send(op);
            }
            if let Some(op) = receive {
                step.receive(op);
            }
        };
        work::lend(self, fill, None, |state| state.perform(call, None))
    }

    /// Runs a collective, once those that were started before it in its group have finished.
    #[inline(always)]
    pub(crate) fn collective<R>(
        &mut self,
        call: &Call,
        mut context: Context<'_>,
        algorithm: impl AsyncFnOnce(&mut Context<'_>, &mut Scratch) -> Result<R>,
    ) -> Result<R> {
        let (group, mut scratch, mut output) =
            (context.group(), std::mem::take(&mut self.scratch), None);
        let performed = {
            let algorithm = pin!(async {
                output = Some(algorithm(&mut context, &mut scratch).await?);
                Ok(())
            });
            work::lend(self, |_| (), Some(algorithm), |state| state.perform(call, Some(group)))
        };
        self.scratch = scratch;
        performed?;
        // Where all have taken part, a failure that has come since is for the next call.
        self.check_once().or_else(|failure| {
            match call.signature.is_unanimous() && group.size() > 1 {
                true => Ok(()),
                false => Err(failure),
            }
        })?;
        Ok(output.expect("the algorithm has finished"))
    }

    /// Looks for a message without receiving it. When no rank can still send one, that is an error,
    /// though not the world's failure. A probe that waits for a given time finds nothing instead.
    pub(crate) fn probe(
        &mut self,
        call: &Call,
        group: &Group,
        pattern: Pattern,
        deadline: Deadline,
    ) -> Result<Option<Found>> {
        self.pump.engine.begin_probe(pattern);
        self.pump.flush();
        // A poll need not bring all that has come, and the message may be behind others. Credit
        // bounds how many of those there are.
        loop {
            let held = self.pump.engine.held_arrivals();
            self.turn(Duration::ZERO);
            if let Some(answer) = self.probed(call, group, pattern, deadline) {
                return answer;
            }
            if self.pump.engine.held_arrivals() == held {
                break;
            }
        }
        let (mut wait, mut began) = (Wait::default(), None);
        let next = |state: &mut Self| {
            if let Some(answer) = state.probed(call, group, pattern, deadline) {
                return Break(answer);
            }
            let rest = match deadline {
                Deadline::Never => return Continue(wait.pause(state, call)),
                Deadline::Now => Duration::ZERO,
                Deadline::In(limit) => {
                    let now = state.pump.now();
                    state.pump.note(match began {
                        None => Event::Waiting(pattern.source, now),
                        Some(_) => Event::Polled,
                    });
                    limit.saturating_sub(now - *began.get_or_insert(now))
                }
            };
            let nap = state.polled_in_vain(call, rest);
            if rest.is_zero() {
                Break(state.pump.engine.check().map(|()| None))
            } else {
                Continue(nap)
            }
        };
        self.pursue(Goal::Message(pattern, group.clone()), |state| state.poll_until(next))
    }

    /// Makes a message that was received whole the next one from its source again.
    #[cfg(feature = "serde")]
    pub(crate) fn restore(&mut self, call: &Call, source: usize, bytes: &[u8]) {
        self.pump.restore(call, source, bytes);
    }

    /// Sends a point-to-point message of one frame, if nothing stands in its way.
    /// This spares the commonest message a step, which is a quarter of its instructions.
    #[inline(always)]
    pub(super) fn send_at_once(&mut self, call: &Call, dest: usize, bytes: &[u8]) -> Result<Sent> {
        if !self.pump.engine.peers().is_present(dest) {
            return Ok(Sent::No);
        }
        self.pump.engine.check_length(call, dest, bytes.len())?;
        if !self.pump.send_at_once(call, &SendOp::new(dest, bytes), None) {
            return Ok(Sent::No);
        }
        self.moves += 1;
        Ok(if self.pump.is_flushed(dest) { Sent::Flushed } else { Sent::Unflushed })
    }

    /// Comes before a receive from any rank. Sources take turns only among the messages that are
    /// held, so if any is, all must be.
    #[inline(never)]
    pub(super) fn take_in_arrivals(&mut self) {
        if self.pump.engine.holds_any() {
            self.turn(Duration::ZERO);
        }
    }

    /// Posts the operation that the caller's slot has been lent, and waits for it.
    #[inline(never)]
    pub(super) fn perform(&mut self, call: &Call, group: Option<&Group>) -> Result<Received> {
        let op = &mut self.table[CALLER];
        (op.call, op.group) = (*call, group.cloned());
        // A call that may only send looks first whether its receiver has left. One that is sure to
        // hear from every rank sends first, because they are waiting.
        let may_send = self.has_polled || call.signature.is_unanimous();
        self.post(CALLER, may_send);
        if !may_send {
            self.poll(Duration::ZERO);
        }
        self.conclude(call)
    }

    /// The same for a lone receive. One whose message has come needs no [`advance`](Self::advance),
    /// which would be a tenth of its instructions.
    #[inline(never)]
    fn perform_receive(&mut self, call: &Call, any_of: Option<&Group>) -> Result<Received> {
        let op = &mut self.table[CALLER];
        (op.call, op.phase) = (*call, Phase::Moving);
        if let Some(group) = any_of {
            op.group = Some(group.clone());
        }
        self.stepper(CALLER).post_receives();
        self.poll(Duration::ZERO);
        let is_done = self.table[CALLER].work.step.receives.first().is_some_and(RecvOp::is_done);
        if !is_done
            || any_of.is_some()
            || self.has_other_work()
            || !self.waiting.stranded.is_empty()
        {
            self.table.touch(CALLER);
            return self.conclude(call);
        }
        self.moves += 1;
        self.table.take_caller_touch();
        self.table[CALLER].phase = Phase::Finished;
        self.stepper(CALLER).outcome()
    }

    /// Waits for the caller's operation, after its first poll.
    #[inline(always)]
    fn conclude(&mut self, call: &Call) -> Result<Received> {
        // A failure that comes in behind the last frame of a longer wait is for the next call.
        let was_sound = self.pump.engine.check();
        self.advance();
        was_sound?;
        if self.table[CALLER].phase != Phase::Finished {
            self.wait(call);
        }
        std::mem::replace(&mut self.outcome, Ok((0, 0)))
    }

    /// For a call that has done its work. If that took no poll, it looks for a failure now.
    #[inline(always)]
    pub(crate) fn check_once(&mut self) -> Result<()> {
        if self.has_polled { Ok(()) } else { self.poll_for_failure() }
    }

    #[inline(never)]
    fn poll_for_failure(&mut self) -> Result<()> {
        self.turn(Duration::ZERO);
        self.pump.engine.check()
    }

    /// What a probe is to return, if that is known.
    fn probed(
        &mut self,
        call: &Call,
        group: &Group,
        pattern: Pattern,
        deadline: Deadline,
    ) -> Option<Result<Option<Found>>> {
        let engine = &mut self.pump.engine;
        if let Err(failure) = engine.check() {
            return Some(Err(failure));
        }
        if let Some(found) = engine.probed() {
            self.polling = Wait::default();
            return Some(
                engine.source_in(group, found.source).map(|source| Some(Found { source, ..found })),
            );
        }
        match (engine.peers().all_gone(pattern.source, group)?, deadline) {
            (_, Deadline::In(_)) | (None, Deadline::Now) => Some(Ok(None)),
            (leaver, _) => Some(Err(engine.nobody_left(call, leaver))),
        }
    }
}

/// The blocking call's.
impl AsMut<Work> for State {
    #[inline(always)]
    fn as_mut(&mut self) -> &mut Work {
        &mut self.table[CALLER].work
    }
}
