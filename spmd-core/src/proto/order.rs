//! The log of collectives, which finds those on which ranks disagree.
//!
//! A receive refuses a frame whose signature is unlike its own call's. That leaves the ranks that
//! never receive from each other. They show up as a *stray*, a frame that no call will take, or in
//! the calls that a waiting or leaving rank reports.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use super::call::Call;
use crate::error::{Error, ErrorKind, Result};
use crate::group::Groups;
use crate::wire::{Record, Signature, WHOLE_WORLD};

/// How many calls each list of the log keeps, and a report shows.
pub(super) const REMEMBERED: usize = 16;
/// How many of its last collectives a rank lists in its goodbye.
pub(super) const LAST_CALLS: usize = 4;

pub(super) struct Order {
    rank: usize,
    /// One of the collectives that are running, and by their groups, the rest. A program that runs
    /// one at a time so needs no hashing.
    running: Option<Call>,
    also_running: FxHashMap<u64, Call>,
    /// The latest collectives that this rank finished without hearing from every other.
    open: VecDeque<Call>,
    /// Collectives that every rank is known to have finished. A stray of one may still arrive.
    settled: VecDeque<Call>,
    /// From the goodbyes of the ranks that have left, the calls that this rank has yet to make.
    last_calls: BTreeMap<usize, Vec<Record>>,
}

impl Order {
    pub(super) fn new(rank: usize) -> Self {
        let (also_running, open, settled, last_calls) = Default::default();
        Self { rank, running: None, also_running, open, settled, last_calls }
    }

    #[inline]
    pub(super) fn begin(&mut self, call: &Call) {
        match self.running {
            None => self.running = Some(*call),
            Some(_) => drop(self.also_running.insert(call.signature.group, *call)),
        }
    }

    /// The collective that is running in a group.
    #[inline]
    pub(super) fn running_in(&self, group: u64) -> Option<&Call> {
        let first = self.running.as_ref().filter(|call| call.signature.group == group);
        first.or_else(|| self.also_running.get(&group))
    }

    pub(super) fn running(&self) -> impl Iterator<Item = &Call> {
        self.running.iter().chain(self.also_running.values())
    }

    #[inline]
    pub(super) fn finish(&mut self, call: &Call) {
        let group = call.signature.group;
        match &self.running {
            Some(first) if first.signature.group == group => self.running = None,
            _ if self.also_running.is_empty() => {}
            _ => drop(self.also_running.remove(&group)),
        }
        if !call.signature.is_unanimous() {
            remember(&mut self.open, call);
        } else if !self.open.is_empty() {
            self.open.retain(|past| {
                let settles = past.signature.group == call.signature.group;
                if settles {
                    remember(&mut self.settled, past);
                }
                !settles
            });
        }
    }

    /// The collectives that others may not have made, newest first.
    pub(super) fn open_records(&self) -> impl Iterator<Item = Record> {
        self.open.iter().rev().map(Call::record)
    }

    /// Whether no call of this rank will take a frame with that signature.
    #[inline]
    pub(super) fn is_stray(&self, theirs: &Signature, groups: &Groups) -> bool {
        let is_unlike =
            |ours: &Call| ours.signature.same_place(theirs) && !ours.signature.agrees_with(theirs);
        theirs.sequence <= groups.finished(theirs.group)
            || self.running_in(theirs.group).is_some_and(is_unlike)
    }

    /// Whether the log shows that this rank has finished the collective in that place. Unlike the
    /// group's own count, it outlives the group.
    pub(super) fn has_passed(&self, theirs: &Signature) -> bool {
        self.past().any(|past| past.signature.same_place(theirs) || past.signature.is_after(theirs))
    }

    /// Checks the calls that a peer says it has made.
    pub(super) fn compare(&self, peer: usize, theirs: &Record, groups: &Groups) -> Result<()> {
        match self.call_in_place_of(&theirs.signature) {
            Some(ours) if !ours.signature.agrees_with(&theirs.signature) => {
                Err(mismatch((self.rank, &ours.record()), (peer, theirs), groups))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn peer_left(
        &mut self,
        peer: usize,
        mut calls: Vec<Record>,
        groups: &Groups,
    ) -> Result<()> {
        calls.iter().try_for_each(|theirs| self.compare(peer, theirs, groups))?;
        calls.retain(|record| !self.has_passed(&record.signature));
        calls.truncate(LAST_CALLS);
        if !calls.is_empty() {
            self.last_calls.insert(peer, calls);
        }
        Ok(())
    }

    /// Whether a disagreement is the reason that `call` misses `leaver`.
    pub(super) fn check_leavers(&self, call: &Call, leaver: usize, groups: &Groups) -> Result<()> {
        for (&peer, calls) in &self.last_calls {
            calls.iter().try_for_each(|theirs| self.compare(peer, theirs, groups))?;
        }
        // Had it made this call on its way to a later one, it would not be missed.
        let mut calls = self.last_calls.get(&leaver).into_iter().flatten();
        match calls.find(|record| record.signature.is_after(&call.signature)) {
            Some(later) if call.signature.is_collective() => {
                Err(mismatch((self.rank, &call.record()), (leaver, later), groups))
            }
            _ => Ok(()),
        }
    }

    /// The error for a peer's call that this rank has not made.
    #[cold]
    pub(super) fn mismatch_with(&self, peer: usize, theirs: &Record, groups: &Groups) -> Error {
        let group = theirs.signature.group;
        let mut later = self.calls(group).filter(|ours| ours.signature.is_after(&theirs.signature));
        let same_group = || self.running_in(group);
        match self.call_in_place_of(&theirs.signature).or_else(|| later.next()).or_else(same_group)
        {
            Some(ours) => mismatch((self.rank, &ours.record()), (peer, theirs), groups),
            None => skipped(self.rank, (peer, theirs), groups),
        }
    }

    fn call_in_place_of(&self, theirs: &Signature) -> Option<&Call> {
        self.calls(theirs.group).find(|ours| ours.signature.same_place(theirs))
    }

    /// The calls that are known, among them all those of that group.
    fn calls(&self, group: u64) -> impl Iterator<Item = &Call> {
        self.past().chain(self.running_in(group))
    }

    fn past(&self) -> impl Iterator<Item = &Call> {
        self.settled.iter().chain(&self.open)
    }
}

/// The error for two ranks' calls. If their places differ, the later rank did something else in the
/// earlier place, of which nothing more is known.
pub(super) fn mismatch(a: (usize, &Record), b: (usize, &Record), groups: &Groups) -> Error {
    let place = if a.1.signature.is_after(&b.1.signature) { b.1.signature } else { a.1.signature };
    let line = |(rank, record): (usize, &Record)| {
        let is_there = record.signature.same_place(&place);
        let first = if is_there { "" } else { "made another call, and later " };
        format!("rank {rank} {first}called {record}")
    };
    let (low, high) = if a.0 < b.0 { (a, b) } else { (b, a) };
    let (ours, theirs) = (a.1.signature, b.1.signature);
    let rule = if ours.agrees_with(&theirs) {
        ", and in strict mode from one line"
    } else if ours.agrees_with(&Signature { element: ours.element, ..theirs }) {
        "; to pass one type as another, convert the buffer with bytemuck::cast_slice"
    } else {
        ""
    };
    differs(&place, [line(low), line(high)], rule, groups)
}

/// The error for a rank that has gone on without a collective that another has made.
pub(super) fn skipped(rank: usize, (peer, made): (usize, &Record), groups: &Groups) -> Error {
    let lines =
        [format!("rank {peer} called {made}"), format!("rank {rank} went on without that call")];
    differs(&made.signature, lines, "", groups)
}

/// Nothing for the whole world. Otherwise it reads as ` of group 2 (…)`.
pub(super) fn of_group(id: u64, groups: &Groups) -> String {
    if id == WHOLE_WORLD { String::new() } else { format!(" of {}", groups.name(id)) }
}

fn differs(place: &Signature, [a, b]: [String; 2], rule: &str, groups: &Groups) -> Error {
    let group = of_group(place.group, groups);
    let message = format!(
        "collective {}{group} differs between ranks:\n  {a}\n  {b}\n\
         every rank must make the same collective calls in the same order{rule}",
        place.sequence
    );
    Error::new(ErrorKind::Mismatch, message)
}

#[inline]
fn remember(calls: &mut VecDeque<Call>, call: &Call) {
    if calls.len() == REMEMBERED {
        calls.pop_front();
    }
    calls.push_back(*call);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Collective::{self, Barrier, Broadcast, Gather};

    fn log(calls: &[(Collective, u64)]) -> (Order, Groups) {
        let (mut order, groups) = (Order::new(0), Groups::new(0, 2));
        for &(kind, sequence) in calls {
            order.finish(&Call::collective(kind, sequence));
            groups.world().finish_collective(sequence);
        }
        (order, groups)
    }

    #[test]
    fn a_frame_is_a_stray_once_its_place_is_passed_or_taken_by_another_call() {
        let (mut order, groups) = log(&[(Broadcast, 1)]);
        order.begin(&Call::collective(Barrier, 2));
        let is_stray =
            |kind, sequence| order.is_stray(&Call::collective(kind, sequence).signature, &groups);
        assert!(is_stray(Broadcast, 1) && is_stray(Gather, 2));
        assert!(!is_stray(Barrier, 2) && !is_stray(Gather, 3));
    }

    #[test]
    fn a_call_far_ahead_is_no_stray_however_long_the_job_has_run() {
        for far in [1 << 31, (1 << 32) + 1, 1 << 62] {
            let (order, groups) = log(&[(Broadcast, 1), (Barrier, far)]);
            let next = Call::collective(Barrier, far + 1).signature;
            assert!(!order.is_stray(&next, &groups) && !order.has_passed(&next));
        }
    }

    #[test]
    fn a_unanimous_call_settles_earlier_ones_which_still_name_a_mismatch() {
        let (order, groups) = log(&[(Broadcast, 1), (Barrier, 2), (Gather, 3)]);
        assert_eq!(Vec::from_iter(order.open_records().map(|r| r.signature.sequence)), [3]);
        order.compare(1, &Call::collective(Broadcast, 1).record(), &groups).unwrap();
        let error = order.compare(1, &Call::collective(Gather, 1).record(), &groups).unwrap_err();
        assert!(error.to_string().contains("rank 0 called broadcast"), "{error}");
    }

    #[test]
    fn a_leaver_that_made_a_later_call_has_skipped_this_one() {
        let (mut order, groups) = log(&[]);
        order.peer_left(1, vec![Call::collective(Gather, 2).record()], &groups).unwrap();
        assert!(order.check_leavers(&Call::collective(Barrier, 1), 1, &groups).is_err());
        assert!(order.check_leavers(&Call::collective(Barrier, 3), 1, &groups).is_ok());
    }
}
