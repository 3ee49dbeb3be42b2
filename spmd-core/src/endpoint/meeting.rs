//! The step that goes through shared windows, and not through frames.
//!
//! Only a short wait does without frames altogether. Before a rank sleeps or reports its wait, it asks
//! the rank whose part is missing for a `Published` frame. That ends its sleep, and shows in the
//! counts on which the proof of a deadlock rests. It also sends that rank an `Awaiting` frame, from
//! which a rank in another call learns of the mismatch.

use std::hint;
use std::time::Duration;

use super::pump::Pump;
use super::state::State;
use super::step::Stepper;
use super::table::{CALLER, Operation, Phase};
use crate::collective::{Context, Rows};
use crate::error::{Error, Result};
use crate::group::Group;
use crate::proto::{Call, Engine};
use crate::transport::Transport;
use crate::window::{Lane, Meeting, Part, Stamp};
use crate::wire::Collective;
use crate::work;

/// How often a blocking call looks for the parts before it takes a place in the table.
const LOOKS: usize = 64;

impl Stepper<'_> {
    #[inline(never)]
    pub(super) fn begin_meeting(&mut self) {
        let Operation { call, work, group: Some(group), phase, .. } = &mut *self.op else { return };
        let Some(meeting) = &mut work.step.meeting else { return };
        match meeting.stamp {
            None => self.pump.publish(call, group, meeting),
            Some(_) => self.pump.read_parts(call, group, meeting),
        }
        *phase = if meeting.is_over() { Phase::Moving } else { Phase::Meeting };
        if *phase == Phase::Meeting {
            self.waiting.meeting.push(self.slot);
            if self.pump.engine.peers().departures() > 0 {
                self.check_departures();
            }
        }
    }
}

impl State {
    /// A blocking barrier or all-reduce. Where that is one meeting, it needs no algorithm, and mostly no
    /// place in the table, which are two thirds of its instructions.
    pub(crate) fn all_reduce(
        &mut self,
        call: &Call,
        mut context: Context<'_>,
        buffer: &mut [u8],
    ) -> Result<()> {
        let (group, is_barrier) =
            (context.group(), call.signature.collective == Collective::Barrier.code());
        let rows =
            group.placement().get().and_then(|it| Rows::of(it, buffer.len())).filter(|rows| {
                rows.count() == group.size()
                    && self.table.first_collective(group.id()).is_none()
                    && (!is_barrier || self.pump.has_receipts(group))
            });
        let Some(rows) = rows else {
            return self.collective(call, context, async |context, scratch| {
                match is_barrier {
                    true => context.barrier(scratch).await,
                    false => context.all_reduce(buffer, scratch).await,
                }
                Ok(())
            });
        };
        let mut scratch = std::mem::take(&mut self.scratch);
        let table = rows.table(group.rank(), buffer, &mut scratch);
        self.meet(call, group, rows.meeting(table))?;
        rows.fold(&mut context, table, buffer);
        self.scratch = scratch;
        Ok(())
    }

    #[inline(always)]
    fn meet(&mut self, call: &Call, group: &Group, mut meeting: Meeting<'_>) -> Result<()> {
        self.pump.publish(call, group, &mut meeting);
        self.turn(Duration::ZERO);
        let looks = if self.backoff.may_spin() { LOOKS } else { 1 };
        for _ in 0..looks {
            self.pump.read_parts(call, group, &mut meeting);
            if meeting.is_over() {
                return self.pump.engine.finish_collective(call, group);
            }
            hint::spin_loop();
        }
        work::lend(self, |step| step.meet(meeting), None, |state| state.perform(call, Some(group)))
            .map(drop)
    }

    /// Takes the parts that have been published since the last look. After a poll, this must come
    /// before any goodbye or failure is acted on, because a peer publishes before it sends those.
    #[inline(never)]
    pub(super) fn attend_meetings(&mut self) {
        let mut place = 0;
        while let Some(&slot) = self.waiting.meeting.get(place) {
            place += 1;
            let Operation { call, work, group: Some(group), phase, .. } = &mut self.table[slot]
            else {
                continue;
            };
            let Some(meeting) = &mut work.step.meeting else { continue };
            let next = meeting.next;
            self.pump.read_parts(call, group, meeting);
            if meeting.is_over() {
                *phase = Phase::Moving;
                place -= 1;
                self.waiting.meeting.swap_remove(place);
            }
            if meeting.next > next {
                self.table.touch(slot);
            }
        }
    }

    /// Whether the blocking call is in a meeting that lacks only the parts of ranks on other cores.
    /// Those on this one wait for the same, so yielding to them would be waste.
    pub(super) fn awaits_only_other_cores(&self) -> bool {
        let Operation { work, group: Some(group), phase: Phase::Meeting, .. } = &self.table[CALLER]
        else {
            return false;
        };
        let (Some(meeting), Some(core)) = (&work.step.meeting, spmd_host::current_core()) else {
            return false;
        };
        let lane = |rank| lane_of(self.pump.transport(), group, rank);
        lane(group.rank()).inspect(|own| own.set_core(core));
        meeting.stamp.is_some_and(|stamp| {
            let mut missing = (meeting.next..meeting.ranks.end).map(lane);
            missing.all(|lane| lane.is_some_and(|lane| lane.can_do_without(core, stamp)))
        })
    }

    /// Sees to it that a frame ends the sleep when a meeting can go on. False if one can already, or
    /// if the world has just failed.
    pub(super) fn may_sleep_in_meetings(&mut self) -> bool {
        if self.pump.engine.fail_if_awaited_in_vain(&mut self.table) {
            return false;
        }
        let mut may_sleep = true;
        for &slot in &self.waiting.meeting {
            let op = &mut self.table[slot];
            let Some(peer) = self.pump.awaited_by(op) else {
                may_sleep = false;
                continue;
            };
            if let Some(meeting) = &mut op.work.step.meeting
                && !std::mem::replace(&mut meeting.has_told, true)
            {
                self.pump.engine.say_awaiting(&op.call, peer);
            }
        }
        self.pump.flush();
        may_sleep
    }

    /// One bit for each lane that a new group could have. A rank with no window takes any.
    pub(crate) fn free_lanes(&mut self) -> u64 {
        let (engine, transport) = self.pump.engine_and_transport();
        let Some(own) =
            engine.has_window().then(|| transport.shared_window(engine.rank())).flatten()
        else {
            return u64::MAX;
        };
        let taken = engine.groups_mut().taken_lanes(|index, neighbours| {
            let lane = |&rank: &usize| Lane::of(transport.shared_window(rank)?, index);
            let is_read = neighbours.iter().filter_map(lane).any(Lane::is_busy);
            if let Some(lane) = Lane::of(own, index).filter(|_| !is_read) {
                lane.clear();
            }
            is_read
        });
        let lanes = Lane::all(own).len() as u32;
        !(taken | u64::MAX.unbounded_shl(lanes))
    }
}

impl Pump {
    /// Publishes this rank's part, takes those that are there, and wakes the ranks that have asked.
    #[inline(always)]
    fn publish(&mut self, call: &Call, group: &Group, meeting: &mut Meeting<'_>) {
        let stamp = *meeting.stamp.insert(Stamp::new(self.epoch, group.begin_meeting()));
        let (engine, transport) = self.engine_and_transport();
        let Some(own) = lane_of(transport, group, group.rank()).filter(|_| engine.is_sound())
        else {
            engine.fail(no_window(engine.rank()));
            meeting.is_refused = true;
            return;
        };
        own.publish(stamp, &call.signature, meeting.row(group.rank()));
        // The fence below waits for this rank's line, and the others' can travel meanwhile.
        read_parts(engine, transport, (call, group), meeting);
        let sleepers = own.take_sleepers();
        if sleepers != 0 {
            for (place, rank) in meeting.ranks.clone().enumerate() {
                if sleepers >> place & 1 == 1 {
                    engine.say_published(group.member(rank));
                }
            }
        }
        self.flush();
    }

    #[inline(always)]
    fn read_parts(&mut self, call: &Call, group: &Group, meeting: &mut Meeting<'_>) {
        if !meeting.is_over() {
            let (engine, transport) = self.engine_and_transport();
            read_parts(engine, transport, (call, group), meeting);
            self.flush();
        }
    }

    /// Whether a barrier has no receipts to wait for.
    #[inline(always)]
    fn has_receipts(&mut self, group: &Group) -> bool {
        self.engine.ask_for_receipts(group);
        self.engine.missing_receipt(group).is_none()
    }

    /// The rank whose part a meeting waits for, and who will now send a frame when it publishes.
    /// `None` if the part has come since the last look.
    pub(super) fn awaited_by(&self, op: &Operation) -> Option<usize> {
        let (group, meeting) = (op.group.as_ref()?, op.work.step.meeting.as_ref()?);
        let (place, stamp) = (group.rank() - meeting.ranks.start, meeting.stamp?);
        let is_missing = |lane: Lane<'_>| lane.ask_for_wake_up(place, stamp);
        (meeting.is_refused
            || lane_of(self.transport(), group, meeting.next).is_none_or(is_missing))
        .then(|| group.member(meeting.next))
    }

    /// Begins the next epoch of a world that has recovered.
    pub(super) fn renew_window(&mut self) {
        self.epoch = self.epoch.wrapping_add(1);
        let own = self.transport().shared_window(self.engine.rank());
        Lane::all(own.unwrap_or_default()).for_each(Lane::clear);
    }
}

/// Takes parts in rank order until one is missing.
#[inline(never)]
fn read_parts(
    engine: &mut Engine,
    transport: &dyn Transport,
    (call, group): (&Call, &Group),
    meeting: &mut Meeting<'_>,
) {
    let Some(stamp) = meeting.stamp.filter(|_| !meeting.is_refused) else { return };
    while !meeting.is_over() {
        let (rank, peer) = (meeting.next, group.member(meeting.next));
        if rank != group.rank() {
            let lane = lane_of(transport, group, rank);
            match lane.map_or(Part::Nonsense, |lane| lane.read(stamp, || meeting.row(rank))) {
                Part::Of(theirs) if engine.accepts_part(call, peer, &theirs) => {}
                Part::Missing => return,
                Part::Of(_) => {
                    (meeting.is_refused, meeting.has_told) = (true, true);
                    return engine.say_awaiting(call, peer);
                }
                Part::Nonsense => return drop(engine.fail(no_window(peer))),
            }
        }
        (meeting.next, meeting.has_told) = (rank + 1, false);
    }
    if let Some(own) = lane_of(transport, group, group.rank()) {
        own.finish();
    }
    group.finish_meeting(call.signature.sequence);
}

#[inline(always)]
fn lane_of<'a>(transport: &'a dyn Transport, group: &Group, rank: usize) -> Option<Lane<'a>> {
    Lane::of(transport.shared_window(group.member(rank))?, group.lane()?)
}

#[cold]
fn no_window(rank: usize) -> Error {
    Error::protocol(rank, "nonsense through its shared window")
}
