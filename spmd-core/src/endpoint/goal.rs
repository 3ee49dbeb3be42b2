//! What the program's thread waits for. A rank waits only while that thread does, and only for what
//! the goal needs, whatever else is pending.

use super::state::State;
use super::table::{CALLER, Entry, Operation, Phase, ScopeId, Table, Watcher};
use crate::error::{Error, ErrorKind};
use crate::group::Group;
use crate::proto::{Blocked, Call, Pattern};
use crate::work::Gate;

/// Up to this many operations of a scope are looked at to tell the profile whom it waits for.
const FEW: usize = 8;

pub(super) enum Goal {
    /// The blocking call's operation.
    Caller,
    Request(Entry),
    /// All operations of a scope.
    Scope(ScopeId),
    /// Any of the operations that have this watcher.
    Any(Watcher),
    /// A message for a probe.
    Message(Pattern, Group),
}

impl Goal {
    /// Whether the goal waits for the operation in a slot. A collective waits for those before it.
    pub(super) fn includes(&self, table: &Table, slot: usize) -> bool {
        let op = &table[slot];
        let is_ahead_of = |other: &Operation| {
            let (ours, theirs) = (&op.call.signature, &other.call.signature);
            other.phase == Phase::Queued && ours.is_collective() && ours.group == theirs.group
        };
        match self {
            Self::Caller => slot == CALLER || is_ahead_of(&table[CALLER]),
            Self::Request(entry) => {
                table.is_pending(*entry) && (slot == entry.slot || is_ahead_of(&table[entry.slot]))
            }
            // The goal's own collectives are mostly the newest, and looking at all would take long.
            Self::Scope(_) | Self::Any(_) => {
                let signature =
                    Some(&op.call.signature).filter(|signature| signature.is_collective());
                let last = signature.and_then(|signature| table.last_collective(signature.group));
                self.lists(op) || last.is_some_and(|last| self.lists(&table[last]))
            }
            Self::Message(..) => false,
        }
    }

    /// Whether a goal of many operations has that one.
    fn lists(&self, op: &Operation) -> bool {
        match self {
            Self::Scope(scope) => op.scope() == *scope,
            Self::Any(watcher) => op.is_watched_by(watcher),
            Self::Caller | Self::Request(_) | Self::Message(..) => false,
        }
    }

    /// Whether the wait cannot end before every one of its operations has.
    fn needs_all(&self) -> bool {
        !matches!(self, Self::Any(_))
    }

    /// Its unfinished operations, oldest first.
    fn slots(&self, table: &Table) -> Vec<usize> {
        let mut slots = match self {
            Self::Caller => vec![CALLER],
            Self::Request(entry) => Vec::from_iter(table.is_pending(*entry).then_some(entry.slot)),
            Self::Scope(scope) => table.slots_in(*scope).collect(),
            Self::Any(_) => {
                table.in_order().into_iter().filter(|&slot| self.lists(&table[slot])).collect()
            }
            Self::Message(..) => Vec::new(),
        };
        slots.retain(|&slot| table[slot].phase != Phase::Finished);
        slots
    }
}

impl State {
    /// Whether the goal's operations have finished. A probe has a loop of its own.
    #[inline(always)]
    pub(super) fn has_reached_goal(&self) -> bool {
        match &self.goal {
            Goal::Caller => self.table[CALLER].phase == Phase::Finished,
            Goal::Request(entry) => !self.table.is_pending(*entry),
            Goal::Scope(scope) => self.table.pending_in(*scope).is_none_or(|pending| pending == 0),
            Goal::Any(watcher) => !watcher.lock().is_empty(),
            Goal::Message(..) => false,
        }
    }

    /// Ends the goal's messages that only this rank could still finish, since it now waits instead.
    /// One that `only_polls` may yet send to itself, or receive.
    #[cold]
    pub(super) fn end_stranded(&mut self, only_polls: bool) {
        let slots = match &self.goal {
            Goal::Caller | Goal::Request(_) => self.goal.slots(&self.table),
            _ => Vec::from_iter(self.waiting.stranded.iter().copied()),
        };
        for slot in slots {
            if !(self.waiting.stranded.contains(&slot) && self.goal.includes(&self.table, slot)) {
                continue;
            }
            let (Operation { call, work, group, .. }, engine) =
                (&mut self.table[slot], &mut self.pump.engine);
            let (rank, world) = (engine.rank(), engine.groups().world().clone());
            if work.step.sends.first().is_some_and(|send| send.dest() == rank && !send.is_sent())
                && let Some(cap) = engine.obstacle(call, rank)
                && !only_polls
                && self.goal.needs_all()
            {
                let advice = "receive first, use send_recv, or raise the limit";
                let message =
                    format!("rank {rank} called {call} to itself, past its {cap}; {advice}");
                engine.fail(Error::blaming(rank, ErrorKind::PendingCap, message));
            }
            let is_alone = group.as_ref().is_some_and(|group| group.size() == 1);
            if let Some(receive) =
                work.step.receives.first_mut().filter(|receive| receive.is_posted())
                && !(only_polls && is_alone)
            {
                engine.check_senders(call, receive, group.as_ref().unwrap_or(&world));
                if receive.is_done() {
                    self.table.touch(slot);
                }
            }
        }
    }

    /// What the wait is for. It is named after its oldest operation, or if it has none, after `call`.
    pub(super) fn blocked(&self, call: &Call) -> Blocked {
        let (slots, engine) = (self.goal.slots(&self.table), &self.pump.engine);
        let mut blocked =
            Blocked::in_call(slots.first().map_or(call, |&slot| &self.table[slot].call));
        match &self.goal {
            Goal::Message(Pattern { source: Some(source), .. }, _) => {
                blocked.on(*source);
                blocked.cannot_return_without(*source, &call.signature);
            }
            Goal::Message(_, group) => blocked.on_any(group, engine.peers()),
            _ => {}
        }
        for slot in slots {
            self.describe(self.running(slot), self.goal.needs_all(), &mut blocked);
        }
        for group in engine.groups_in_collectives() {
            let Some(slot) = self.table.first_collective(group) else { continue };
            let mut beside = Blocked::in_call(call);
            self.describe(slot, false, &mut beside);
            blocked.in_background(beside);
        }
        if !self.pump.is_flushed(engine.rank()) || !self.waiting.lent.is_empty() {
            blocked.transient();
        }
        blocked
    }

    /// The rank that the wait is for, if there is just one, and that is quick to tell.
    pub(super) fn sole_peer(&self, call: &Call) -> Option<usize> {
        let mut blocked = Blocked::in_call(call);
        match &self.goal {
            Goal::Message(pattern, _) => return pattern.source,
            Goal::Any(_) => return None,
            Goal::Scope(scope) if self.table.pending_in(*scope) > Some(FEW) => return None,
            _ => {}
        }
        for slot in self.goal.slots(&self.table) {
            self.describe(self.running(slot), false, &mut blocked);
        }
        blocked.sole_peer()
    }

    /// Adds what an operation's step waits for. If the wait `needs` it, it needs the same ranks.
    pub(super) fn describe(&self, slot: usize, needs: bool, blocked: &mut Blocked) {
        let (Operation { call, work, group, .. }, engine) = (&self.table[slot], &self.pump.engine);
        let mut needs = needs;
        if let Some(group) = group.as_ref().filter(|_| call.signature.is_collective()) {
            needs &= blocked.in_collective(call);
            if needs {
                blocked.needs_collective(group);
            }
        }
        if let Some(gate) = work.step.gate {
            if let Some(peer) = self.table[slot].missing_at_gate(engine) {
                blocked.on(peer);
            }
            if !matches!(gate, Gate::Receipts) {
                blocked.transient();
            }
            return;
        }
        let on = |blocked: &mut Blocked, peer| {
            blocked.on(peer);
            if needs {
                blocked.cannot_return_without(peer, &call.signature);
            }
        };
        if work.step.meeting.as_ref().is_some_and(|meeting| !meeting.is_over()) {
            match self.pump.awaited_by(&self.table[slot]) {
                Some(peer) => on(blocked, peer),
                None => blocked.transient(),
            }
        }
        for send in work.step.sends.iter().filter(|send| !send.is_done()) {
            let dest = send.dest();
            on(blocked, dest);
            if send.is_sent() || !self.pump.is_flushed(dest) || !self.pump.has_room(dest) {
                blocked.transient();
            } else if let Some(cap) = engine.obstacle(call, dest) {
                blocked.held_by(dest, cap);
            }
        }
        for receive in work.step.receives.iter().filter(|receive| !receive.is_done()) {
            match (receive.source(), group) {
                (Some(source), _) => on(blocked, source),
                (None, Some(group)) => blocked.on_any(group, engine.peers()),
                (None, None) => {}
            }
        }
    }

    /// The slot itself, or for a collective in a queue, the one of its group that is running.
    fn running(&self, slot: usize) -> usize {
        let Operation { call, phase, .. } = &self.table[slot];
        let first = self.table.first_collective(call.signature.group);
        first.filter(|_| *phase == Phase::Queued).unwrap_or(slot)
    }
}
