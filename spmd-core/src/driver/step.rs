//! Messages that a call moves at once. Every blocking send and receive is one step, and a
//! collective is a sequence of them.

use std::slice;

use arrayvec::ArrayVec;

use super::message::{Incoming, Many, One, Outgoing, Receives, Sent};
use super::pump::Driver;
use super::wait::{Work, wait};
use crate::error::{Error, ErrorKind, Result};
use crate::group::Group;
use crate::proto::{Append, Blocked, Call, Combine, OpId, Posted, RecvOp, SendOp, Sink};
use crate::transport::Loans;
use crate::wire::{MAX_RANKS, Signature};

/// The most messages that a step sends, and receives: as many as a binomial tree has children.
/// It keeps the work of a poll independent of the number of ranks.
pub(crate) const BATCH: usize = MAX_RANKS.ilog2() as usize;

/// At most one message goes to each rank, and comes from each. An operation's id is its place.
pub(crate) struct Step<'s, 'b, R> {
    call: &'s Call,
    group: &'s Group,
    sends: (&'s mut [SendOp], &'s [Outgoing<'b>]),
    recvs: R,
    loans: Option<&'s mut Loans<'b>>,
    is_wildcard: bool,
}

/// A step of one send.
pub(crate) fn send(
    driver: &mut Driver<'_>,
    call: (&Call, &Group),
    message: &Outgoing<'_>,
) -> Result<()> {
    poll_before_sending(driver, call.0, &mut ());
    match message.send_at_once(driver, call.0) {
        Sent::Flushed => driver.check(),
        sent => finish_with_send(driver, call, (message, sent), ()),
    }
}

/// A step of one receive.
pub(crate) fn recv(driver: &mut Driver<'_>, call: (&Call, &Group), receive: One<'_>) -> Result<()> {
    let mut step = Step::new(call, (&mut [], &[]), receive);
    // Sources take turns only among the messages that are held, so all must be.
    if step.is_wildcard && driver.engine().holds_any() {
        poll_aside(driver);
    }
    step.start(driver);
    poll_before_sending(driver, call.0, &mut step);
    step.finish(driver)
}

/// A step of one send and one receive.
pub(crate) fn swap(
    driver: &mut Driver<'_>,
    call: (&Call, &Group),
    message: &Outgoing<'_>,
    receive: One<'_>,
) -> Result<()> {
    let mut step = Step::new(call, (&mut [], &[]), receive);
    step.start(driver);
    poll_before_sending(driver, call.0, &mut step);
    match message.send_at_once(driver, call.0) {
        Sent::Flushed => step.finish(driver),
        sent => finish_with_send(driver, call, (message, sent), step.recvs),
    }
}

/// A step of a collective, with up to [`BATCH`] messages each way.
pub(crate) fn exchange(
    driver: &mut Driver<'_>,
    call: (&Call, &Group),
    sends: &[Outgoing<'_>],
    recvs: &mut [Incoming<'_, dyn Append + '_>],
    op: &mut dyn Combine,
) -> Result<()> {
    let (mut send_ops, mut recv_ops) = (ArrayVec::<_, BATCH>::new(), ArrayVec::<_, BATCH>::new());
    sends.iter().for_each(|message| send_ops.push(message.op(call.0)));
    recvs.iter().for_each(|message| recv_ops.push(message.op(call.0, op)));
    let mut step = Step::new(call, (&mut send_ops, sends), Many::new(&mut recv_ops, recvs, op));
    step.start(driver);
    poll_before_sending(driver, call.0, &mut step);
    step.finish_lending(driver)
}

/// The rest of a step whose receives are posted, and whose one send could not be done at once.
#[inline(never)]
fn finish_with_send(
    driver: &mut Driver<'_>,
    call: (&Call, &Group),
    (message, sent): (&Outgoing<'_>, Sent),
    recvs: impl Receives,
) -> Result<()> {
    let op =
        if sent == Sent::No { message.op(call.0) } else { SendOp::sent(*call.0, message.dest()) };
    Step::new(call, (&mut [op], slice::from_ref(message)), recvs).finish_lending(driver)
}

/// A call that may only send looks first whether its receiver has left. One that is sure to hear
/// from every rank sends first, because they are waiting.
#[inline(always)]
fn poll_before_sending(driver: &mut Driver<'_>, call: &Call, posted: &mut impl Posted) {
    if !call.signature.is_unanimous() {
        driver.poll_once(posted);
    }
}

#[inline(never)]
fn poll_aside(driver: &mut Driver<'_>) {
    driver.poll_once(&mut ());
}

impl<'s, 'b, R: Receives> Step<'s, 'b, R> {
    #[inline(always)]
    pub(crate) fn new(
        (call, group): (&'s Call, &'s Group),
        sends: (&'s mut [SendOp], &'s [Outgoing<'b>]),
        recvs: R,
    ) -> Self {
        let is_wildcard = recvs.ops().first().is_some_and(|op| op.source().is_none());
        Self { call, group, sends, recvs, loans: None, is_wildcard }
    }

    /// Posts the receives.
    #[inline(always)]
    pub(crate) fn start(&mut self, driver: &mut Driver<'_>) {
        for place in 0..self.recvs.ops().len() {
            if let Some((op, sink)) = self.recvs.get(place) {
                driver.engine_mut().post(place as OpId, op, sink);
            }
        }
        driver.flush();
    }

    #[inline(always)]
    fn finish(&mut self, driver: &mut Driver<'_>) -> Result<()> {
        if self.sends.0.is_empty() && self.recvs.ops().iter().all(RecvOp::is_done) {
            driver.check()?;
        } else {
            self.wait(driver)?;
        }
        driver.record_receives(self.recvs.ops());
        Ok(())
    }

    #[inline(never)]
    fn wait(&mut self, driver: &mut Driver<'_>) -> Result<()> {
        wait(driver, self)
    }

    #[inline(always)]
    fn finish_lending(self, driver: &mut Driver<'_>) -> Result<()> {
        let Self { call, group, sends, recvs, is_wildcard, .. } = self;
        let messages = sends.1;
        Loans::scope(|loans| {
            Step { call, group, sends, recvs, is_wildcard, loans: Some(&mut *loans) }
                .finish(driver)?;
            if loans.has_lent() {
                driver.end_loans(loans, messages.iter().map(|message| message.bytes().len()).sum());
            }
            Ok(())
        })
    }
}

impl<R: Receives> Posted for Step<'_, '_, R> {
    #[inline(always)]
    fn find(&mut self, source: usize, signature: &Signature) -> Option<OpId> {
        for (id, op) in (0..).zip(self.recvs.ops()) {
            if op.matches(source, signature) {
                return Some(id);
            }
        }
        None
    }

    #[inline(always)]
    fn get(&mut self, _: bool, id: OpId) -> Option<(&mut RecvOp, Sink<'_>)> {
        self.recvs.get(id as usize)
    }

    /// A wildcard takes in all that has come, or the source that is read first could starve the rest.
    /// So does a lone send, because ranks may all send first. Any send may need its receiver's credit.
    fn awaits(&self, source: usize) -> bool {
        self.is_wildcard
            || (self.recvs.ops().is_empty() && !self.call.signature.is_collective())
            || self.recvs.ops().iter().any(|op| !op.is_done() && op.source() == Some(source))
            || self.sends.0.iter().any(|op| !op.is_done() && op.dest() == source)
    }
}

impl<R: Receives> Work for Step<'_, '_, R> {
    #[inline(always)]
    fn advance(&mut self, driver: &mut Driver<'_>) -> bool {
        let mut done = true;
        for (id, (op, message)) in self.sends.0.iter_mut().zip(self.sends.1).enumerate() {
            if !op.is_done() {
                let loans = self.loans.as_deref_mut().filter(|_| message.is_lent(driver));
                driver.push(id as OpId, op, message.bytes(), loans);
            }
            if !op.is_done() {
                check_send_to_self(driver, op);
                done = false;
            }
        }
        for op in self.recvs.ops_mut().iter_mut().filter(|op| !op.is_done()) {
            if driver.engine().peers().departures() > 0 || self.is_wildcard {
                driver.engine_mut().check_senders(op, self.group);
            }
            done &= op.is_done();
        }
        done
    }

    fn blocked(&self, driver: &Driver<'_>) -> Blocked {
        let mut blocked = Blocked::in_call(self.call);
        for op in self.sends.0.iter().filter(|op| !op.is_done()) {
            driver.describe_send(op, &mut blocked);
            blocked.cannot_return_without(op.dest(), &self.call.signature);
        }
        for op in self.recvs.ops().iter().filter(|op| !op.is_done()) {
            blocked.on_receive(op, self.group, driver.engine().peers());
            op.source()
                .into_iter()
                .for_each(|source| blocked.cannot_return_without(source, &self.call.signature));
        }
        if !driver.is_flushed(driver.engine().rank()) {
            blocked.transient();
        }
        blocked.on_collective(&self.call.signature, self.group);
        blocked
    }
}

/// A rank that waits for its own limits would wait for ever.
fn check_send_to_self(driver: &mut Driver<'_>, op: &SendOp) {
    let rank = driver.engine().rank();
    if op.dest() == rank
        && driver.is_flushed(rank)
        && let Some(cap) = driver.engine().sender().obstacle(op)
    {
        let advice = "receive first, use send_recv, or raise the limit";
        let message =
            format!("rank {rank} called {} to itself, past its {cap}; {advice}", op.call());
        driver.engine_mut().fail(Error::blaming(rank, ErrorKind::PendingCap, message));
    }
}
