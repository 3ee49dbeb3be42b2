//! The receives that are under way in a scope.
//!
//! The engine knows each by its *slot*, which is used again once the receive has finished. The
//! scope knows it by its id, which says when it was started.

use std::collections::BTreeSet;

use super::buffer::{Buffer, View};
use super::index::{Index, Key};
use super::ticket::Unclaimed;
use crate::driver::{Driver, Received};
use crate::error::{Error, Result};
use crate::group::Group;
use crate::proto::{Blocked, Call, Length, OpId, Posted, RecvOp, Sink};
use crate::wire::Signature;

#[derive(Default)]
pub(super) struct Receives<'env> {
    slots: Vec<Receive<'env>>,
    free: Vec<usize>,
    /// The receives that may still be posted.
    index: Index,
    /// The slots of the receives for which no message may ever come: those from any rank, and those
    /// from a rank that has left.
    doubtful: BTreeSet<usize>,
    /// The slots that may have changed since the last `advance`.
    touched: Vec<usize>,
    /// How many ranks had left when all receives were last checked.
    departures: usize,
}

/// The source in the key of a receive from any rank.
const ANY: u32 = u32::MAX;

/// A slot is filled in place, which is quicker than moving a whole new receive in.
struct Receive<'env> {
    id: OpId,
    op: RecvOp,
    /// The group, if the source may be any of its ranks.
    any_of: Option<Group>,
    /// The length of a buffer that is filled in place. `AsMut` need not give the same one twice.
    room: Option<usize>,
    is_spoiled: bool,
    /// `None` in a free slot.
    buffer: Option<Box<dyn Buffer + 'env>>,
}

impl<'env> Receives<'env> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.slots.len() == self.free.len()
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = (OpId, &Call)> {
        self.all().map(|recv| (recv.id, recv.op.call()))
    }

    /// Posts a receive of elements of `unit` bytes, from any rank of the group if it has no
    /// `source`. Unless that has finished at once, [`keep`](Self::keep) must follow.
    #[inline(always)]
    pub(super) fn post(
        &mut self,
        driver: &mut Driver<'_>,
        (call, group): (&Call, &Group),
        (source, unit): (Option<usize>, usize),
        sink: Sink<'_>,
    ) -> Result<Option<Received>> {
        let slot = self.free.last().copied().unwrap_or_else(|| self.grow(call));
        let Receive { op, any_of, room, .. } = &mut self.slots[slot];
        *room = if let Sink::Copy(bytes) = &sink { Some(bytes.len()) } else { None };
        let length = Length::AtMost(room.map_or(u64::MAX, |room| room as u64));
        *op = RecvOp::new(*call, source, length, unit);
        driver.engine_mut().post(slot as OpId, op, sink);
        driver.flush();
        let group = source.is_none().then_some(group);
        if op.is_done() {
            return outcome(driver, op, group).map(Some);
        }
        *any_of = group.cloned();
        Ok(None)
    }

    /// Takes the buffer of the receive that has just been posted, and gives its slot.
    #[inline(always)]
    pub(super) fn keep(&mut self, id: OpId, buffer: Box<dyn Buffer + 'env>) -> usize {
        let slot = self.free.pop().expect("a receive has been posted");
        let recv = &mut self.slots[slot];
        (recv.id, recv.buffer) = (id, Some(buffer));
        if recv.any_of.is_some() {
            self.doubtful.insert(slot);
        }
        if self.departures > 0 {
            self.touched.push(slot);
        }
        let Signature { group, tag, .. } = recv.op.call().signature;
        self.index.add((group, tag, recv.op.source().map_or(ANY, |source| source as u32)), slot);
        slot
    }

    /// Removes a receive that no message has matched, and returns its buffer.
    pub(super) fn withdraw(&mut self, id: OpId, slot: usize) -> Option<Box<dyn Buffer + 'env>> {
        let recv = self.slots.get_mut(slot).filter(|recv| recv.id == id && recv.op.is_posted())?;
        let buffer = recv.buffer.take()?;
        self.vacate(slot);
        Some(buffer)
    }

    /// Ends the receives that are complete.
    #[inline(always)]
    pub(super) fn advance(&mut self, driver: &mut Driver<'_>, unclaimed: &mut Unclaimed) {
        let departures = driver.engine().peers().departures();
        if departures != self.departures {
            self.departures = departures;
            self.touch_all();
        }
        while let Some(slot) = self.touched.pop() {
            self.settle(driver, slot, unclaimed);
        }
    }

    #[inline]
    pub(super) fn has_doubtful(&self) -> bool {
        !self.doubtful.is_empty()
    }

    /// Ends the receives that the program waits for, if no message can come for them. Until it
    /// waits, it might withdraw them or send to itself. In a group of one it might also do that
    /// while it `only_polls`.
    pub(super) fn check_doubtful(
        &mut self,
        driver: &mut Driver<'_>,
        only_polls: bool,
        is_awaited: impl Fn(OpId) -> bool,
    ) {
        for &slot in &self.doubtful {
            let Receive { id, op, any_of, .. } = &mut self.slots[slot];
            match (op.source(), any_of) {
                _ if !op.is_posted() || !is_awaited(*id) => {}
                (Some(leaver), _) => driver.engine_mut().fail_for_leaver(op.call(), leaver),
                (None, Some(group)) if group.size() > 1 || !only_polls => {
                    driver.engine_mut().check_senders(op, group);
                    self.touched.extend(op.is_done().then_some(slot));
                }
                (None, _) => {}
            }
        }
    }

    /// Ends every receive with the world's failure.
    pub(super) fn fail(&mut self, failure: &Error, unclaimed: &mut Unclaimed) {
        for Receive { id, op, buffer, .. } in std::mem::take(self).slots {
            if let Some(buffer) = buffer {
                buffer.finish(Err(failure.clone()), (id, op.call()), unclaimed);
            }
        }
    }

    /// Adds all receives to what a call waits for. It cannot return without those that it `needs`.
    pub(super) fn describe(
        &self,
        driver: &Driver<'_>,
        blocked: &mut Blocked,
        needs: impl Fn(OpId) -> bool,
    ) {
        for Receive { id, op, any_of, .. } in self.all() {
            if op.source().is_some_and(|source| driver.engine().peers().has_left(source)) {
                continue;
            }
            let group = any_of.as_ref().unwrap_or(driver.engine().groups().world());
            blocked.on_receive(op, group, driver.engine().peers());
            if let Some(source) = op.source().filter(|_| needs(*id)) {
                blocked.cannot_return_without(source, &op.call().signature);
            }
        }
    }

    fn all(&self) -> impl Iterator<Item = &Receive<'env>> {
        self.slots.iter().filter(|recv| recv.buffer.is_some())
    }

    /// Adds a free slot.
    #[cold]
    fn grow(&mut self, call: &Call) -> usize {
        let op = RecvOp::new(*call, None, Length::Exactly(0), 1);
        let (id, any_of, room, is_spoiled, buffer) = Default::default();
        self.free.push(self.slots.len());
        self.slots.push(Receive { id, op, any_of, room, is_spoiled, buffer });
        self.slots.len() - 1
    }

    #[cold]
    fn touch_all(&mut self) {
        self.touched.extend((0..self.slots.len()).rev());
    }

    #[inline(never)]
    fn settle(&mut self, driver: &mut Driver<'_>, slot: usize, unclaimed: &mut Unclaimed) {
        let Receive { id, op, any_of, is_spoiled, buffer, .. } = &mut self.slots[slot];
        if *is_spoiled {
            let error = op.call().changed_buffer(driver.engine().rank());
            driver.engine_mut().fail(error);
        } else if let Some(buffer) = buffer.take_if(|_| op.is_done()) {
            buffer.finish(outcome(driver, op, any_of.as_ref()), (*id, op.call()), unclaimed);
            self.vacate(slot);
        } else if buffer.is_some()
            && op.source().is_some_and(|source| driver.engine().peers().has_left(source))
        {
            self.doubtful.insert(slot);
        }
    }

    /// Frees a slot whose buffer has been taken.
    #[inline(always)]
    fn vacate(&mut self, slot: usize) {
        self.index.remove(slot);
        if self.has_doubtful() {
            self.doubtful.remove(&slot);
        }
        self.slots[slot].any_of = None;
        self.free.push(slot);
    }

    /// The id and the slot of the oldest receive with this key that no message has matched.
    #[inline(always)]
    fn first_posted(&mut self, key: Key) -> Option<(OpId, usize)> {
        loop {
            let slot = self.index.oldest(key)?;
            match &self.slots[slot] {
                recv if recv.op.is_posted() => return Some((recv.id, slot)),
                _ => self.index.remove(slot),
            }
        }
    }
}

/// Of a finished receive. For a wildcard, the group numbers the source.
#[inline]
fn outcome(driver: &mut Driver<'_>, op: &RecvOp, any_of: Option<&Group>) -> Result<Received> {
    driver.record_receives(std::slice::from_ref(op));
    let (source, bytes) = op.outcome()?;
    Ok((any_of.map_or(Ok(source), |group| driver.source_in(group, source))?, bytes))
}

impl Posted for Receives<'_> {
    #[inline(always)]
    fn find(&mut self, source: usize, &Signature { group, tag, .. }: &Signature) -> Option<OpId> {
        let mut oldest = self.first_posted((group, tag, source as u32));
        if self.has_doubtful() {
            oldest = oldest.into_iter().chain(self.first_posted((group, tag, ANY))).min();
        }
        oldest.map(|(_, slot)| slot as OpId)
    }

    #[inline(always)]
    fn get(&mut self, _: bool, slot: OpId) -> Option<(&mut RecvOp, Sink<'_>)> {
        let slot = slot as usize;
        let Receive { op, room, is_spoiled, buffer, .. } = self.slots.get_mut(slot)?;
        if self.touched.last() != Some(&slot) {
            self.touched.push(slot);
        }
        let View::Sink(sink) = buffer.as_mut()?.view() else { return None };
        *is_spoiled |= matches!(&sink, Sink::Copy(bytes) if Some(bytes.len()) != *room);
        (!*is_spoiled).then_some((op, sink))
    }
}
