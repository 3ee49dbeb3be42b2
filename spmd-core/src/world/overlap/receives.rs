//! The receives that are under way in a scope. A message finds its receive in constant time.
//!
//! The engine knows each by its *slot*, which is used again once the receive has finished. The
//! scope knows it by its id, which says when it was started.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::buffer::{Buffer, View};
use super::ticket::Unclaimed;
use crate::driver::{Driver, Received};
use crate::error::{Error, Result};
use crate::group::Group;
use crate::proto::{Blocked, Call, OpId, Posted, RecvOp, Sink};
use crate::wire::Signature;

#[derive(Default)]
pub(super) struct Receives<'env> {
    slots: Vec<Option<Receive<'env>>>,
    free: Vec<usize>,
    /// The first and the last of the receives that may still be posted, for each key.
    lists: FxHashMap<Key, (usize, usize)>,
    /// The slots of the receives for which no message may ever come: those from any rank, and those
    /// from a rank that has left.
    doubtful: BTreeSet<usize>,
    /// The slots that may have changed since the last `advance`.
    touched: Vec<usize>,
    /// How many ranks had left when all receives were last checked.
    departures: usize,
}

/// A group, a tag and a source.
type Key = (u64, u32, u32);

const ANY: u32 = u32::MAX;

pub(super) struct Receive<'env> {
    id: OpId,
    op: RecvOp,
    /// The group, if the source may be any of its ranks.
    any_of: Option<Group>,
    /// The length of a buffer that is filled in place. `AsMut` need not give the same one twice.
    room: Option<usize>,
    is_spoiled: bool,
    buffer: Option<Box<dyn Buffer + 'env>>,
    /// While it is in a list: the list's key, and the slots before and after it.
    links: Option<(Key, Option<usize>, Option<usize>)>,
}

impl<'env> Receive<'env> {
    #[inline(always)]
    pub(super) fn new(
        id: OpId,
        (op, any_of): (RecvOp, Option<&Group>),
        room: Option<usize>,
        buffer: Box<dyn Buffer + 'env>,
    ) -> Self {
        Self {
            id,
            op,
            any_of: any_of.cloned(),
            room,
            is_spoiled: false,
            buffer: Some(buffer),
            links: None,
        }
    }
}

impl<'env> Receives<'env> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.slots.len() == self.free.len()
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = (OpId, &Call)> {
        self.slots.iter().flatten().map(|recv| (recv.id, recv.op.call()))
    }

    /// The slot that the next receive will have.
    #[inline]
    pub(super) fn next_slot(&self) -> usize {
        self.free.last().copied().unwrap_or(self.slots.len())
    }

    /// For a receive that has been posted, and has not finished.
    #[inline(always)]
    pub(super) fn add(&mut self, receive: Receive<'env>) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(receive);
        self.link(slot);
    }

    /// Removes a receive that no message has matched, and returns its buffer.
    pub(super) fn withdraw(&mut self, id: OpId, slot: usize) -> Option<Box<dyn Buffer + 'env>> {
        let recv = self
            .slots
            .get_mut(slot)?
            .as_mut()
            .filter(|recv| recv.id == id && recv.op.is_posted())?;
        let buffer = recv.buffer.take();
        self.remove(slot);
        buffer
    }

    /// Ends the receives that are complete.
    #[inline]
    pub(super) fn advance(&mut self, driver: &mut Driver<'_>, unclaimed: &mut Unclaimed) {
        let departures = driver.engine().peers().departures();
        if departures != self.departures {
            self.departures = departures;
            self.touched.extend((0..self.slots.len()).rev());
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
            let Some(Receive { id, op, any_of, .. }) = &mut self.slots[slot] else { continue };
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
        for buffer in std::mem::take(self).slots.into_iter().filter_map(|recv| recv?.buffer) {
            buffer.finish(Err(failure.clone()), unclaimed);
        }
    }

    /// Adds all receives to what a call waits for. It cannot return without those that it `needs`.
    pub(super) fn describe(
        &self,
        driver: &Driver<'_>,
        blocked: &mut Blocked,
        needs: impl Fn(OpId) -> bool,
    ) {
        for Receive { id, op, any_of, .. } in self.slots.iter().flatten() {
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

    fn settle(&mut self, driver: &mut Driver<'_>, slot: usize, unclaimed: &mut Unclaimed) {
        let Some(Receive { op, any_of, is_spoiled, buffer, .. }) = &mut self.slots[slot] else {
            return;
        };
        if *is_spoiled {
            let error = op.call().changed_buffer(driver.engine().rank());
            driver.engine_mut().fail(error);
        } else if op.is_done()
            && let Some(buffer) = buffer.take()
        {
            buffer.finish(outcome(driver, op, any_of.as_ref()), unclaimed);
            self.remove(slot);
        } else if op.source().is_some_and(|source| driver.engine().peers().has_left(source)) {
            self.doubtful.insert(slot);
        }
    }

    fn link(&mut self, slot: usize) {
        let Some(Receive { op, any_of, links, .. }) = &mut self.slots[slot] else { return };
        if any_of.is_some() {
            self.doubtful.insert(slot);
        }
        if self.departures > 0 {
            self.touched.push(slot);
        }
        let Signature { group, tag, .. } = op.call().signature;
        let key = (group, tag, op.source().map_or(ANY, |source| source as u32));
        let (_, last) = self.lists.entry(key).or_insert((slot, slot));
        let previous = Some(std::mem::replace(last, slot)).filter(|&last| last != slot);
        *links = Some((key, previous, None));
        if let Some((.., next)) = self.links_of(previous) {
            *next = Some(slot);
        }
    }

    fn unlink(&mut self, slot: usize) {
        let Some((key, previous, next)) =
            self.slots[slot].as_mut().and_then(|recv| recv.links.take())
        else {
            return;
        };
        self.links_of(previous).into_iter().for_each(|links| links.2 = next);
        self.links_of(next).into_iter().for_each(|links| links.1 = previous);
        let Entry::Occupied(mut list) = self.lists.entry(key) else { return };
        match (previous, next) {
            (None, None) => drop(list.remove()),
            (None, Some(next)) => list.get_mut().0 = next,
            (Some(previous), None) => list.get_mut().1 = previous,
            (Some(_), Some(_)) => {}
        }
    }

    #[inline]
    fn links_of(
        &mut self,
        slot: Option<usize>,
    ) -> Option<&mut (Key, Option<usize>, Option<usize>)> {
        self.slots[slot?].as_mut()?.links.as_mut()
    }

    fn remove(&mut self, slot: usize) {
        self.unlink(slot);
        if self.has_doubtful() {
            self.doubtful.remove(&slot);
        }
        self.slots[slot] = None;
        self.free.push(slot);
    }

    /// The id and the slot of the oldest receive with this key that no message has matched.
    #[inline]
    fn first_posted(&mut self, key: Key) -> Option<(OpId, usize)> {
        loop {
            let &(slot, _) = self.lists.get(&key)?;
            match self.slots[slot].as_ref()? {
                recv if recv.op.is_posted() => return Some((recv.id, slot)),
                _ => self.unlink(slot),
            }
        }
    }
}

/// Of a finished receive. For a wildcard, the group numbers the source.
#[inline]
pub(super) fn outcome(
    driver: &mut Driver<'_>,
    op: &RecvOp,
    any_of: Option<&Group>,
) -> Result<Received> {
    driver.record_receives(std::slice::from_ref(op));
    let (source, bytes) = op.outcome()?;
    Ok((any_of.map_or(Ok(source), |group| driver.source_in(group, source))?, bytes))
}

impl Posted for Receives<'_> {
    #[inline]
    fn find(&mut self, source: usize, &Signature { group, tag, .. }: &Signature) -> Option<OpId> {
        let mut oldest = self.first_posted((group, tag, source as u32));
        if self.has_doubtful() {
            oldest = oldest.into_iter().chain(self.first_posted((group, tag, ANY))).min();
        }
        oldest.map(|(_, slot)| slot as OpId)
    }

    #[inline]
    fn get(&mut self, _: bool, slot: OpId) -> Option<(&mut RecvOp, Sink<'_>)> {
        let slot = slot as usize;
        let Receive { op, room, is_spoiled, buffer, .. } = self.slots.get_mut(slot)?.as_mut()?;
        if self.touched.last() != Some(&slot) {
            self.touched.push(slot);
        }
        let View::Sink(sink) = buffer.as_mut()?.view() else { return None };
        *is_spoiled |= matches!(&sink, Sink::Copy(bytes) if Some(bytes.len()) != *room);
        (!*is_spoiled).then_some((op, sink))
    }
}
