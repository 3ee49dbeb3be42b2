//! Finds the operations that can go on after a poll, and ends those that are done.

use std::task::Poll;

use super::state::State;
use super::step::{Stepper, Waiting};
use super::table::{CALLER, Operation, Phase, Watcher, slot_and_place};
use crate::error::Result;
use crate::proto::{OpId, RecvOp};
use crate::work::{Received, Step};

impl State {
    /// Starts the operation that has just been put in a slot. Unless it `may_send`, it stops before
    /// any send, until the next [`advance`](Self::advance).
    #[inline(always)]
    pub(super) fn post(&mut self, slot: usize, may_send: bool) {
        let Operation { call, phase, .. } = &mut self.table[slot];
        let signature = call.signature;
        *phase = if signature.is_collective() { Phase::Queued } else { Phase::New };
        if signature.is_collective() && self.table.first_collective(signature.group) == Some(slot) {
            self.stepper(slot).begin_collective();
        }
        self.advance_slot(slot, may_send);
        if self.table[slot].phase == Phase::Posted {
            self.table.touch(slot);
        }
    }

    /// The same for a lone receive, which has nothing more to do unless a message was held for it.
    #[inline(always)]
    pub(super) fn post_receive(&mut self, slot: usize) {
        let mut stepper = self.stepper(slot);
        stepper.op.phase = Phase::Moving;
        stepper.post_receives();
        if stepper.op.work.step.receives.iter().all(RecvOp::is_done) {
            self.advance_slot(slot, true);
        }
    }

    /// Does all that the frames which have come, and the room in the transport, allow.
    #[inline(always)]
    pub(super) fn advance(&mut self) {
        if self.table.take_caller_touch() {
            self.note_goal_move();
            self.advance_slot(CALLER, true);
        }
        if self.has_other_work() {
            self.advance_all();
        }
    }

    /// Whether `advance` has more to do than to move the blocking call on.
    #[inline(always)]
    pub(super) fn has_other_work(&self) -> bool {
        self.table.has_touched_requests()
            || self.pump.engine.needs_attention()
            || !self.waiting.unflushed.is_empty()
    }

    /// Ends the steps whose loans are back or overdue. An overdue loan is turned into a copy.
    #[inline(never)]
    pub(super) fn end_loans(&mut self) {
        while let Some((slot, patience)) = self.waiting.lent.front_mut() {
            let Operation { work, phase, .. } = &mut self.table[*slot];
            if self.backoff.awaits_loans(patience, work.step.loans.outstanding()) {
                return;
            }
            work.step.loans.revoke();
            *phase = Phase::Moving;
            self.table.touch(*slot);
            self.waiting.lent.pop_front();
        }
    }

    /// Ends every operation with the world's failure, if it has failed.
    #[cold]
    pub(super) fn fail_operations(&mut self) {
        let Err(failure) = self.pump.engine.check() else { return };
        // The program may compute for long yet, while other ranks wait for these requests.
        if self.table.has_requests() {
            self.pump.announce_failure();
        }
        self.waiting = Waiting::default();
        for slot in self.table.in_order() {
            self.finish(slot, Err(failure.clone()));
        }
        while self.table.next_touched().is_some() {}
        self.table.shrink();
    }

    /// Hands in an operation's outcome, and frees its slot.
    #[inline(always)]
    pub(super) fn finish(&mut self, slot: usize, outcome: Result<Received>) {
        if !self.waiting.stranded.is_empty() {
            self.waiting.stranded.remove(&slot);
        }
        if slot == CALLER {
            let op = &mut self.table[CALLER];
            (op.phase, op.group, self.outcome) = (Phase::Finished, None, outcome);
        } else {
            self.finish_request(slot, outcome);
        }
    }

    #[inline(always)]
    pub(super) fn stepper(&mut self, slot: usize) -> Stepper<'_> {
        let Self { table, pump, waiting, backoff, .. } = self;
        Stepper { slot, op: &mut table[slot], pump, waiting, backoff }
    }

    #[inline(never)]
    fn advance_all(&mut self) {
        if self.pump.engine.take_news() {
            self.read_news();
        }
        loop {
            self.push_backlog();
            if !self.waiting.unflushed.is_empty() {
                self.end_flushed();
            }
            if !self.table.has_touched() {
                break;
            }
            while let Some(slot) = self.table.next_touched() {
                match slot == CALLER || self.goal.includes(&self.table, slot) {
                    true => self.note_goal_move(),
                    false => self.moves += 1,
                }
                self.advance_slot(slot, true);
            }
        }
        self.table.shrink();
        if !self.pump.engine.is_sound() {
            self.fail_operations();
        }
    }

    #[inline(never)]
    fn advance_slot(&mut self, slot: usize, may_send: bool) {
        let Poll::Ready(outcome) = self.stepper(slot).run(may_send) else {
            if slot != CALLER && self.pump.recorder.is_some() {
                self.note_blocked_request(slot);
            }
            return;
        };
        if slot == CALLER {
            return self.finish(CALLER, outcome);
        }
        let signature = self.table[slot].call.signature;
        self.finish(slot, outcome);
        if signature.is_collective()
            && let Some(next) = self.table.first_collective(signature.group)
        {
            self.stepper(next).begin_collective();
            self.table.touch(next);
        }
    }

    #[inline(always)]
    fn note_goal_move(&mut self) {
        self.moves += 1;
        self.goal_moves += 1;
    }

    /// A greeting, a receipt or a goodbye has come.
    #[cold]
    fn read_news(&mut self) {
        let departures = self.pump.engine.peers().departures();
        if std::mem::replace(&mut self.departures, departures) != departures {
            for slot in self.table.in_order() {
                self.stepper(slot).check_departures();
            }
        }
        for slot in std::mem::take(&mut self.waiting.gated) {
            if self.stepper(slot).try_gate() {
                self.table.touch(slot);
            }
        }
    }

    /// Sends what can go of the backlog.
    fn push_backlog(&mut self) {
        let mut place = 0;
        while let Some(dest) = self.pump.engine.ready_peer(place) {
            // Collectives go first, since they are mostly short and all ranks wait for them.
            for lane in [1, 0] {
                while self.pump.engine.is_sound()
                    && let Some(id) = self.pump.engine.current_send(dest, lane)
                    && self.push_segment(id)
                {}
            }
            place += 1;
        }
    }

    /// Whether another segment of that send has gone.
    fn push_segment(&mut self, id: OpId) -> bool {
        let (slot, place) = slot_and_place(id);
        let Operation { call, work, .. } = &mut self.table[slot];
        let Step { sends, loans, .. } = &mut work.step;
        let send = &mut sends[place];
        let loans = Some(loans).filter(|_| self.backoff.lends(send, self.pump.engine.rank()));
        if !self.pump.send_segment(call, send, loans) {
            return false;
        }
        match send.is_sent() {
            true if self.pump.is_flushed(send.dest()) => send.flushed(),
            true => self.waiting.await_flush(send.dest(), id),
            false => {}
        }
        self.table.touch(slot);
        true
    }

    /// Ends the sends that the transport has flushed.
    fn end_flushed(&mut self) {
        self.waiting.unflushed.retain(|&dest, sends| {
            if !self.pump.is_flushed(dest) && !self.pump.engine.peers().has_left(dest) {
                return true;
            }
            for (slot, place) in sends.iter().copied().map(slot_and_place) {
                self.table[slot].work.step.sends[place].flushed();
                self.table.touch(slot);
            }
            false
        });
    }

    #[inline(never)]
    fn finish_request(&mut self, slot: usize, outcome: Result<Received>) {
        let order = self.table.next_id();
        let op = &mut self.table[slot];
        let (claim, _notice, has_failed) =
            (op.claim(), op.watcher.take().map(Notice), outcome.is_err());
        if let Err(error) = &outcome {
            self.mailbox.unclaimed.add(claim, &op.call, error);
        }
        // Dropping the buffer runs the program's code, which may panic, so the table is in order first.
        self.table.remove(slot);
        if !self.table[slot].work.finish(order, outcome) && has_failed {
            self.mailbox.unclaimed.abandon(claim);
        }
    }
}

/// Puts a request's number in its watcher when it is dropped, and so after a panic too.
struct Notice((Watcher, usize));

impl Drop for Notice {
    fn drop(&mut self) {
        let Self((watcher, number)) = self;
        watcher.lock().push(*number);
    }
}
