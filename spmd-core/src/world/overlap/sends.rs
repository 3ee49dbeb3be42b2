//! The sends that are under way in a scope. Of those to one rank, a poll looks only at the one
//! whose turn it is.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::buffer::{Buffer, View};
use super::ticket::Unclaimed;
use crate::driver::Driver;
use crate::error::{Error, Result};
use crate::proto::{Blocked, Call, OpId, SendOp};

#[derive(Default)]
pub(super) struct Sends<'env> {
    /// By destination. None is empty.
    lanes: FxHashMap<usize, Lane<'env>>,
}

/// The sends to one rank. Those in neither list are in the engine's backlog.
#[derive(Default)]
struct Lane<'env> {
    all: FxHashMap<OpId, (SendOp, Box<dyn Buffer + 'env>)>,
    /// Waiting to hear of the rank's limits.
    unstarted: VecDeque<OpId>,
    /// Waiting for the transport to flush.
    sent: Vec<OpId>,
}

impl<'env> Sends<'env> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = (OpId, &Call)> {
        self.ops().map(|(id, op)| (id, op.call()))
    }

    /// Sends as much of a new message as can go now. Returns the send, unless it has finished.
    #[inline]
    pub(super) fn start(
        &self,
        driver: &mut Driver<'_>,
        (id, call): (OpId, &Call),
        dest: usize,
        bytes: &[u8],
    ) -> Result<Option<SendOp>> {
        // The engine keeps sends in order once it has them.
        let is_behind = self.lanes.get(&dest).is_some_and(|lane| !lane.unstarted.is_empty());
        if is_behind || driver.engine().peers().is_starting(dest) {
            return Ok(Some(SendOp::new(*call, dest, bytes.len())));
        }
        driver.engine().check_length(call, dest, bytes.len())?;
        if driver.push_at_once(call, dest, bytes).is_some() {
            return Ok((!driver.is_flushed(dest)).then(|| SendOp::sent(*call, dest)));
        }
        let mut op = SendOp::new(*call, dest, bytes.len());
        driver.push(id, &mut op, bytes, None);
        driver.check().map(|()| Some(op).filter(|op| !op.is_done()))
    }

    pub(super) fn add(&mut self, id: OpId, op: SendOp, buffer: Box<dyn Buffer + 'env>) {
        let lane = self.lanes.entry(op.dest()).or_default();
        if op.is_new() {
            lane.unstarted.push_back(id);
        } else if op.is_sent() {
            lane.sent.push(id);
        }
        lane.all.insert(id, (op, buffer));
    }

    /// Sends what can go now.
    pub(super) fn advance(&mut self, driver: &mut Driver<'_>, unclaimed: &mut Unclaimed) {
        self.lanes.retain(|&dest, lane| {
            lane.advance(driver, dest, unclaimed);
            !lane.all.is_empty()
        });
    }

    /// Ends every send with the world's failure.
    pub(super) fn fail(&mut self, failure: &Error, unclaimed: &mut Unclaimed) {
        for (id, (op, buffer)) in self.lanes.drain().flat_map(|(_, lane)| lane.all) {
            buffer.finish(Err(failure.clone()), (id, op.call()), unclaimed);
        }
    }

    /// Adds all sends to what a call waits for. It cannot return without those that it `needs`.
    pub(super) fn describe(
        &self,
        driver: &Driver<'_>,
        blocked: &mut Blocked,
        needs: impl Fn(OpId) -> bool,
    ) {
        for (id, op) in self.ops() {
            driver.describe_send(op, blocked);
            if op.is_new() {
                blocked.transient();
            } else if needs(id) {
                blocked.cannot_return_without(op.dest(), &op.call().signature);
            }
        }
    }

    fn ops(&self) -> impl Iterator<Item = (OpId, &SendOp)> {
        self.lanes.values().flat_map(|lane| &lane.all).map(|(&id, (op, _))| (id, op))
    }
}

impl Lane<'_> {
    fn advance(&mut self, driver: &mut Driver<'_>, dest: usize, unclaimed: &mut Unclaimed) {
        while !driver.engine().peers().is_starting(dest)
            && let Some(id) = self.unstarted.pop_front()
        {
            let (op, _) = &self.all[&id];
            match driver.engine().check_length(op.call(), dest, op.total()) {
                Ok(()) => drop(self.push(driver, id)),
                refusal => self.finish(id, refusal, unclaimed),
            }
        }
        while let Some(id) = driver.engine().sender().current(dest)
            && self.push(driver, id).is_some()
        {}
        let has_left = driver.engine().peers().has_left(dest);
        if has_left || driver.is_flushed(dest) {
            while let Some(id) = self.sent.pop() {
                self.finish(id, Ok(()), unclaimed);
            }
        }
        if has_left && let Some((_, (op, _))) = self.all.iter().min_by_key(|&(&id, _)| id) {
            driver.engine_mut().fail_for_leaver(op.call(), dest);
        }
    }

    /// `Some` if the whole message has now gone to the transport.
    fn push(&mut self, driver: &mut Driver<'_>, id: OpId) -> Option<()> {
        let (op, buffer) = self.all.get_mut(&id)?;
        match buffer.view() {
            View::Source(bytes) if bytes.len() == op.total() => driver.push(id, op, bytes, None),
            _ => {
                let error = op.call().changed_buffer(driver.engine().rank());
                driver.engine_mut().fail(error);
            }
        }
        op.is_sent().then(|| self.sent.push(id))
    }

    fn finish(&mut self, id: OpId, outcome: Result<()>, unclaimed: &mut Unclaimed) {
        if let Some((op, buffer)) = self.all.remove(&id) {
            buffer.finish(outcome.map(|()| (op.dest(), op.total())), (id, op.call()), unclaimed);
        }
    }
}
