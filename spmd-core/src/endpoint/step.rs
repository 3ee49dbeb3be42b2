//! Takes one operation from step to step. Nothing here polls or waits.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::task::Poll;

use super::backoff::{Backoff, Patience};
use super::profiler::Event;
use super::pump::Pump;
use super::table::{CALLER, Operation, Phase, message_id};
use crate::error::Result;
use crate::proto::{OpId, RecvOp, SendOp};
use crate::work::{Gate, Received, Step};

/// An operation, and what it needs to go on.
pub(super) struct Stepper<'a> {
    pub(super) slot: usize,
    pub(super) op: &'a mut Operation,
    pub(super) pump: &'a mut Pump,
    pub(super) waiting: &'a mut Waiting,
    pub(super) backoff: &'a Backoff,
}

/// The steps that wait for something else than a frame for their receives, or their turn to send.
#[derive(Default)]
pub(super) struct Waiting {
    /// The slots in the phase `Gated`, oldest first.
    pub(super) gated: Vec<usize>,
    /// The slots in the phase `Meeting`. No frame tells when one can go on, unless it was asked for.
    pub(super) meeting: Vec<usize>,
    /// The sends that the transport has yet to flush, by destination. No list is empty.
    pub(super) unflushed: BTreeMap<usize, Vec<OpId>>,
    /// The slots in the phase `Lent`, oldest first. No frame tells when one can go on.
    pub(super) lent: VecDeque<(usize, Patience)>,
    /// The slots of messages that only this rank itself could still finish: receives whose senders
    /// have all left, and sends to itself.
    pub(super) stranded: BTreeSet<usize>,
}

impl Stepper<'_> {
    /// Takes the operation as far as it can go. Unless it `may_send`, it stops before any send.
    #[inline(always)]
    pub(super) fn run(&mut self, may_send: bool) -> Poll<Result<Received>> {
        loop {
            if self.op.phase == Phase::New {
                self.begin_step()?;
            }
            if self.op.phase == Phase::Posted && may_send {
                self.aside().start_sends();
            }
            let step = &self.op.work.step;
            let is_done = self.op.phase == Phase::Moving
                && step.receives.iter().all(RecvOp::is_done)
                && step.sends.iter().all(SendOp::is_done);
            if !is_done || step.loans.has_lent() && self.aside().wait_for_loans() {
                return Poll::Pending;
            }
            if !self.op.call.signature.is_collective() {
                return Poll::Ready(self.outcome());
            }
            for receive in &self.op.work.step.receives {
                self.pump.engine.check_received(&self.op.call, receive)?;
            }
            self.note_receives();
            if self.slot != CALLER {
                self.pump.note(Event::Unblocked);
            }
            match self.op.work.resume() {
                Poll::Ready(result) => return Poll::Ready(self.finish_collective(result)),
                Poll::Pending => self.op.phase = Phase::New,
            }
        }
    }

    /// It is a collective's turn in its group. If it has an algorithm, that begins when this empty
    /// step ends.
    #[inline(always)]
    pub(super) fn begin_collective(&mut self) {
        self.pump.engine.begin_collective(&self.op.call);
        self.op.phase =
            if self.op.work.step.meeting.is_some() { Phase::New } else { Phase::Moving };
    }

    /// Gives the step's receives what has arrived for them, and lets frames find them.
    #[inline(always)]
    pub(super) fn post_receives(&mut self) {
        let Operation { call, work, .. } = self.op;
        for (place, receive) in work.step.receives.iter_mut().enumerate() {
            self.pump.engine.post(message_id(self.slot, place), call, receive);
        }
        let is_alone = self.op.group.as_ref().is_some_and(|group| group.size() == 1);
        if self.pump.engine.peers().departures() > 0 || is_alone {
            self.aside().check_departures();
        }
        self.pump.flush();
    }

    /// Of a point-to-point step that is done. For a receive from any rank, its group numbers the source.
    #[inline(always)]
    pub(super) fn outcome(&mut self) -> Result<Received> {
        self.note_receives();
        let Some(receive) = self.op.work.step.receives.first() else { return Ok((0, 0)) };
        let (source, bytes) = self.pump.engine.outcome_of(&self.op.call, receive)?;
        let Some(group) = &self.op.group else { return Ok((source, bytes)) };
        Ok((self.pump.engine.source_in(group, source)?, bytes))
    }

    /// Lets a step begin again, if the frames that its gate waits for have come.
    pub(super) fn try_gate(&mut self) -> bool {
        if self.op.missing_at_gate(&self.pump.engine).is_some() {
            self.op.phase = Phase::Gated;
            self.waiting.gated.push(self.slot);
            return false;
        }
        if let (Some(Gate::Places), Some(group)) = (self.op.work.step.gate.take(), &self.op.group) {
            group.placement().get_or_init(|| self.pump.engine.placement_of(group));
        }
        self.op.phase = Phase::New;
        true
    }

    /// Fails the world if the step needs a rank that has left. A point-to-point receive is only noted,
    /// because until the program waits for it, it can be withdrawn or get a message from this rank.
    #[cold]
    pub(super) fn check_departures(&mut self) {
        let (Operation { call, work, group, .. }, engine) = (&*self.op, &mut self.pump.engine);
        for send in work.step.sends.iter().filter(|send| !send.is_sent()) {
            if engine.peers().has_left(send.dest()) {
                engine.fail_for_leaver(call, send.dest());
            }
        }
        // A rank can finish a meeting only once all have published, and then this one has too.
        if let (Some(meeting), Some(group)) = (&work.step.meeting, group)
            && !meeting.is_over()
        {
            let mut peers = meeting.ranks.clone().map(|rank| group.member(rank));
            if let Some(leaver) = peers.find(|&peer| engine.peers().has_left(peer)) {
                engine.fail_for_leaver(call, leaver);
            }
        }
        for receive in work.step.receives.iter().filter(|receive| receive.is_posted()) {
            let group = group.as_ref().unwrap_or(engine.groups().world());
            match engine.peers().all_gone(receive.source(), group) {
                Some(Some(leaver)) if call.signature.is_collective() => {
                    engine.fail_for_leaver(call, leaver);
                }
                Some(_) => drop(self.waiting.stranded.insert(self.slot)),
                None => {}
            }
        }
    }

    /// Posts the receives of a new step, unless it has to wait for its gate. An error is a refusal.
    #[inline(always)]
    fn begin_step(&mut self) -> Result<()> {
        let (Operation { call, work, group, .. }, engine) = (&mut *self.op, &mut self.pump.engine);
        if !call.signature.is_collective()
            && let Some(send) = work.step.sends.first()
        {
            match engine.peers().is_starting(send.dest()) {
                true => work.step.gate = Some(Gate::Greeting(send.dest())),
                false => engine.check_length(call, send.dest(), send.total())?,
            }
        }
        if let Some(gate) = work.step.gate {
            if let (Gate::Receipts, Some(group)) = (gate, group) {
                engine.ask_for_receipts(group);
                self.pump.flush();
            }
            if !self.aside().try_gate() {
                return Ok(());
            }
        }
        if self.op.work.step.meeting.is_some() {
            self.aside().begin_meeting();
            return Ok(());
        }
        self.post_receives();
        self.op.phase =
            if self.op.work.step.sends.is_empty() { Phase::Moving } else { Phase::Posted };
        Ok(())
    }

    /// Sends each message of a new step at once, or puts it in the backlog.
    #[inline(never)]
    fn start_sends(&mut self) {
        let (Operation { call, work, phase, .. }, rank) = (&mut *self.op, self.pump.engine.rank());
        let Step { sends, loans, .. } = &mut work.step;
        *phase = Phase::Moving;
        SendOp::mark_shared(sends, || self.pump.new_payload_id());
        for (place, send) in sends.iter_mut().enumerate() {
            let (id, dest) = (message_id(self.slot, place), send.dest());
            let loans = Some(&mut *loans).filter(|_| self.backoff.lends(send, rank));
            if send.is_sent() || self.pump.send_at_once(call, send, loans) {
                send.went_whole();
                match self.pump.is_flushed(dest) {
                    true => send.flushed(),
                    false => self.waiting.await_flush(dest, id),
                }
            } else {
                self.waiting.stranded.extend((dest == rank).then_some(self.slot));
                self.pump.engine.enqueue(id, call, send);
                self.pump.flush();
            }
        }
    }

    /// Whether a step that is done has to wait for the readers of its buffers.
    #[inline(never)]
    fn wait_for_loans(&mut self) -> bool {
        let step = &mut self.op.work.step;
        let outstanding = step.loans.outstanding();
        if outstanding > 0 {
            let bytes = step.sends.iter().map(SendOp::total).sum();
            self.waiting.lent.push_back((self.slot, Patience::new(outstanding, bytes)));
            self.op.phase = Phase::Lent;
        }
        outstanding > 0
    }

    /// An error in a collective fails the world.
    #[inline(always)]
    fn finish_collective(&mut self, result: Result<()>) -> Result<Received> {
        let (engine, group) = (&mut self.pump.engine, self.op.group.as_ref());
        let group = group.expect("a collective has a group");
        let result = result.and_then(|()| engine.finish_collective(&self.op.call, group));
        result.map(|()| (0, 0)).map_err(|error| engine.fail(error))
    }

    /// For a call that is not inlined, so that the original can stay in registers.
    #[inline(always)]
    fn aside(&mut self) -> Stepper<'_> {
        Stepper { op: self.op, pump: self.pump, waiting: self.waiting, ..*self }
    }

    #[inline(always)]
    fn note_receives(&mut self) {
        self.pump.note(Event::Received { call: &self.op.call, ops: &self.op.work.step.receives });
    }
}

impl Waiting {
    #[inline(never)]
    pub(super) fn await_flush(&mut self, dest: usize, send: OpId) {
        self.unflushed.entry(dest).or_default().push(send);
    }
}
