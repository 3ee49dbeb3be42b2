//! The sends and receives that are under way in a scope, with the buffers that they own.
//!
//! The work of a poll does not grow with their number. A message finds its receive through an
//! index, and of the sends to one rank only the one whose turn it is gets looked at.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::FxHashMap;

use super::ticket::{Ticket, Unclaimed};
use crate::driver::{Driver, Received};
use crate::error::{Error, Result};
use crate::group::Group;
use crate::proto::{Blocked, Call, OpId, Posted, RecvOp, SendOp, Sink};
use crate::wire::Signature;

/// A buffer of the program's, and the way back to it.
pub(super) trait Buffer: Send {
    fn view(&mut self) -> View<'_>;
    fn finish(
        self: Box<Self>,
        op: (OpId, &Call),
        outcome: Result<Received>,
        unclaimed: &mut Unclaimed,
    );
}

pub(super) enum View<'a> {
    Source(&'a [u8]),
    Sink(Sink<'a>),
}

pub(super) struct Owned<B, R> {
    pub(super) buffer: B,
    pub(super) view: fn(&mut B) -> View<'_>,
    pub(super) output: fn(B, Received) -> R,
}

#[derive(Default)]
pub(super) struct Table<'env> {
    sends: FxHashMap<OpId, (SendOp, Box<dyn Buffer + 'env>)>,
    /// By destination. None is empty.
    lanes: FxHashMap<usize, Lane>,
    recvs: FxHashMap<OpId, Receive<'env>>,
    /// The receives that may still be posted: by group, tag and source, and then oldest first.
    posted: BTreeSet<(Key, OpId)>,
    /// The receives that have been handed out since the last `advance`.
    touched: Vec<OpId>,
    /// A receive whose buffer has changed its length.
    spoiled: Option<Call>,
    /// The receives from any rank that may still be posted.
    wildcards: BTreeSet<OpId>,
    /// How many ranks had left when all receives were last checked.
    departures: usize,
}

type Key = (u64, u32, Option<usize>);

/// The sends to one rank. Those in neither list are in the engine's backlog.
#[derive(Default)]
struct Lane {
    /// Waiting to hear of the rank's limits.
    unstarted: VecDeque<OpId>,
    /// Waiting for the transport to flush.
    sent: Vec<OpId>,
    count: usize,
}

struct Receive<'env> {
    op: RecvOp,
    key: Key,
    group: Group,
    /// The length of a buffer that is filled in place. `AsMut` need not give the same one twice.
    room: Option<usize>,
    buffer: Box<dyn Buffer + 'env>,
}

impl<B: Send, R: Send> Buffer for (Owned<B, R>, Ticket<R>) {
    fn view(&mut self) -> View<'_> {
        (self.0.view)(&mut self.0.buffer)
    }

    fn finish(
        self: Box<Self>,
        op: (OpId, &Call),
        outcome: Result<Received>,
        unclaimed: &mut Unclaimed,
    ) {
        let (Owned { buffer, output, .. }, ticket) = *self;
        ticket.fill(op, outcome.map(|received| output(buffer, received)), unclaimed);
    }
}

impl<'env> Table<'env> {
    pub(super) fn is_empty(&self) -> bool {
        self.sends.is_empty() && self.recvs.is_empty()
    }

    /// The call of the oldest operation.
    pub(super) fn oldest(&self) -> Option<(OpId, Call)> {
        let sends = self.sends.iter().map(|(&id, (op, _))| (id, *op.call()));
        sends
            .chain(self.recvs.iter().map(|(&id, recv)| (id, *recv.op.call())))
            .min_by_key(|&(id, _)| id)
    }

    /// Whether a new send may go to the engine now, which keeps sends in order from then on.
    pub(super) fn may_start(&self, driver: &Driver<'_>, dest: usize) -> bool {
        !driver.engine().peers().is_starting(dest)
            && self.lanes.get(&dest).is_none_or(|lane| lane.unstarted.is_empty())
    }

    pub(super) fn add_send(&mut self, id: OpId, op: SendOp, buffer: Box<dyn Buffer + 'env>) {
        let lane = self.lanes.entry(op.dest()).or_default();
        lane.count += 1;
        if op.is_new() {
            lane.unstarted.push_back(id);
        } else if op.is_sent() {
            lane.sent.push(id);
        }
        self.sends.insert(id, (op, buffer));
    }

    /// For a receive from `source` that has been posted, and has not finished.
    pub(super) fn add_recv(
        &mut self,
        id: OpId,
        (op, group, source): (RecvOp, &Group, Option<usize>),
        room: Option<usize>,
        buffer: Box<dyn Buffer + 'env>,
    ) {
        let key = (group.id(), op.call().signature.tag, source);
        if op.is_posted() {
            self.posted.insert((key, id));
            self.wildcards.extend(op.source().is_none().then_some(id));
        }
        self.touched.push(id);
        self.recvs.insert(id, Receive { op, key, group: group.clone(), room, buffer });
    }

    /// Removes a receive that no message has matched, and returns its buffer.
    pub(super) fn withdraw(&mut self, id: OpId) -> Option<Box<dyn Buffer + 'env>> {
        self.recvs.get(&id).filter(|recv| recv.op.is_posted())?;
        self.remove_recv(id).map(|recv| recv.buffer)
    }

    /// Does what can be done without a poll.
    pub(super) fn advance(&mut self, driver: &mut Driver<'_>, unclaimed: &mut Unclaimed) {
        if let Some(call) = self.spoiled.take() {
            let error = call.changed_buffer(driver.engine().rank());
            driver.engine_mut().fail(error);
        }
        if !self.lanes.is_empty() {
            self.lanes.retain(|&dest, lane| {
                lane.advance(driver, dest, &mut self.sends, unclaimed);
                lane.count > 0
            });
        }
        let departures = driver.engine().peers().departures();
        if std::mem::replace(&mut self.departures, departures) != departures {
            self.touched.extend(self.recvs.keys());
            self.touched.sort_unstable_by(|a, b| b.cmp(a));
        }
        while let Some(id) = self.touched.pop() {
            let Some(Receive { op, group, .. }) = self.recvs.get_mut(&id) else { continue };
            if departures > 0 && !op.is_done() && op.source().is_some() {
                driver.engine_mut().check_senders(op, group);
            }
            if op.is_done()
                && let Some(Receive { op, key, group, buffer, .. }) = self.remove_recv(id)
            {
                buffer.finish(
                    (id, op.call()),
                    outcome(driver, &op, key.2.is_none().then_some(&group)),
                    unclaimed,
                );
            }
        }
    }

    pub(super) fn has_wildcards(&self) -> bool {
        !self.wildcards.is_empty()
    }

    /// Refuses the wildcards that the program waits for, if no other rank can still send. Until it
    /// waits, it might send to itself, and in a group of one it might while it `only_polls`.
    pub(super) fn check_wildcards(
        &mut self,
        driver: &mut Driver<'_>,
        only_polls: bool,
        is_awaited: impl Fn(OpId) -> bool,
    ) {
        for &id in self.wildcards.iter().filter(|&&id| is_awaited(id)) {
            if let Some(Receive { op, group, .. }) = self.recvs.get_mut(&id)
                && op.is_posted()
                && (group.size() > 1 || !only_polls)
            {
                driver.engine_mut().check_senders(op, group);
                self.touched.extend(op.is_done().then_some(id));
            }
        }
    }

    /// Ends every operation with the world's failure.
    pub(super) fn fail(&mut self, failure: &Error, unclaimed: &mut Unclaimed) {
        let Self { sends, recvs, .. } = std::mem::take(self);
        let sends = sends.into_iter().map(|(id, (op, buffer))| (id, *op.call(), buffer));
        for (id, call, buffer) in
            sends.chain(recvs.into_iter().map(|(id, recv)| (id, *recv.op.call(), recv.buffer)))
        {
            buffer.finish((id, &call), Err(failure.clone()), unclaimed);
        }
    }

    /// Adds all operations to what a call waits for. It cannot return without those that it `needs`.
    pub(super) fn describe(
        &self,
        driver: &Driver<'_>,
        blocked: &mut Blocked,
        needs: impl Fn(OpId) -> bool,
    ) {
        for (&id, (op, _)) in &self.sends {
            driver.describe_send(op, blocked);
            if op.is_new() {
                blocked.transient();
            } else if needs(id) {
                blocked.cannot_return_without(op.dest(), &op.call().signature);
            }
        }
        for (&id, Receive { op, group, .. }) in &self.recvs {
            blocked.on_receive(op, group, driver.engine().peers());
            if let Some(source) = op.source().filter(|_| needs(id)) {
                blocked.cannot_return_without(source, &op.call().signature);
            }
        }
    }

    fn remove_recv(&mut self, id: OpId) -> Option<Receive<'env>> {
        let recv = self.recvs.remove(&id)?;
        self.posted.remove(&(recv.key, id));
        self.wildcards.remove(&id);
        Some(recv)
    }

    /// The oldest receive with this key that no message has matched.
    fn first_posted(&mut self, key: Key) -> Option<OpId> {
        loop {
            let &(_, id) = self.posted.range((key, 0)..=(key, OpId::MAX)).next()?;
            if self.recvs[&id].op.is_posted() {
                return Some(id);
            }
            self.posted.remove(&(key, id));
        }
    }
}

/// Of a finished receive. For a wildcard, `group` numbers the source.
pub(super) fn outcome(
    driver: &mut Driver<'_>,
    op: &RecvOp,
    group: Option<&Group>,
) -> Result<Received> {
    driver.record_receives(std::slice::from_ref(op));
    let (source, bytes) = op.outcome()?;
    Ok((group.map_or(Ok(source), |group| driver.source_in(group, source))?, bytes))
}

impl Posted for Table<'_> {
    fn find(&mut self, source: usize, signature: &Signature) -> Option<OpId> {
        let oldest = [Some(source), None]
            .map(|source| self.first_posted((signature.group, signature.tag, source)));
        oldest.into_iter().flatten().min()
    }

    fn get(&mut self, _: bool, id: OpId) -> Option<(&mut RecvOp, Sink<'_>)> {
        let Receive { op, room, buffer, .. } = self.recvs.get_mut(&id)?;
        if self.touched.last() != Some(&id) {
            self.touched.push(id);
        }
        match buffer.view() {
            View::Sink(Sink::Copy(bytes)) if Some(bytes.len()) != *room => {
                self.spoiled.get_or_insert(*op.call());
                None
            }
            View::Sink(sink) => Some((op, sink)),
            View::Source(_) => None,
        }
    }
}

impl Lane {
    fn advance(
        &mut self,
        driver: &mut Driver<'_>,
        dest: usize,
        sends: &mut FxHashMap<OpId, (SendOp, Box<dyn Buffer + '_>)>,
        unclaimed: &mut Unclaimed,
    ) {
        let mut finish = |lane: &mut Self,
                          sends: &mut FxHashMap<_, (SendOp, Box<dyn Buffer + '_>)>,
                          id,
                          outcome: Result<()>| {
            if let Some((op, buffer)) = sends.remove(&id) {
                lane.count -= 1;
                buffer.finish((id, op.call()), outcome.map(|()| (dest, 0)), unclaimed);
            }
        };
        while !driver.engine().peers().is_starting(dest)
            && let Some(id) = self.unstarted.pop_front()
        {
            let op = &sends[&id].0;
            match driver.engine().check_length(op.call(), dest, op.total()) {
                Ok(()) => drop(self.push(driver, id, sends)),
                refusal => finish(self, sends, id, refusal),
            }
        }
        while let Some(id) = driver.engine().sender().current(dest)
            && self.push(driver, id, sends).is_some()
        {}
        let has_left = driver.engine().peers().has_left(dest);
        if has_left || driver.is_flushed(dest) {
            while let Some(id) = self.sent.pop() {
                finish(self, sends, id, Ok(()));
            }
        }
        if has_left && self.count > 0 {
            let unsent =
                sends.iter().filter(|(_, (op, _))| op.dest() == dest).min_by_key(|&(&id, _)| id);
            unsent
                .into_iter()
                .for_each(|(_, (op, _))| driver.engine_mut().fail_for_leaver(op.call(), dest));
        }
    }

    /// `Some` if the whole message has now gone to the transport.
    fn push(
        &mut self,
        driver: &mut Driver<'_>,
        id: OpId,
        sends: &mut FxHashMap<OpId, (SendOp, Box<dyn Buffer + '_>)>,
    ) -> Option<()> {
        let (op, buffer) = sends.get_mut(&id)?;
        match buffer.view() {
            View::Source(bytes) if bytes.len() == op.total() => driver.push(id, op, bytes, None),
            _ => {
                let error = op.call().changed_buffer(driver.engine().rank());
                driver.engine_mut().fail(error);
            }
        }
        op.is_sent().then(|| self.sent.push(id))
    }
}
