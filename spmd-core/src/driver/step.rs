//! Messages that a call moves at once. Every blocking send and receive is one step, and a
//! collective is a sequence of them.

use std::slice;

use arrayvec::ArrayVec;

use super::pump::Driver;
use super::wait::{Work, wait};
use crate::error::{Error, ErrorKind, Result};
use crate::group::Group;
use crate::proto::{
    Append, Blocked, Call, Combine, Length, OpId, Posted, RecvOp, SendOp, Side, Sink,
};
use crate::transport::Loans;
use crate::wire::{MAX_RANKS, Signature};

/// The most messages that a step sends, and receives: as many as a binomial tree has children.
/// It keeps the work of a poll independent of the number of ranks.
pub(crate) const BATCH: usize = MAX_RANKS.ilog2() as usize;

/// A message to send. Ranks are those of the whole world.
#[derive(Clone, Copy)]
pub(crate) struct Outgoing<'b> {
    dest: usize,
    bytes: &'b [u8],
    may_lend: bool,
}

/// A message to receive.
pub(crate) struct Incoming<'b, A: ?Sized = Vec<u8>> {
    source: Option<usize>,
    target: Target<'b, A>,
    length: Length,
}

pub(crate) enum Target<'b, A: ?Sized> {
    /// A buffer, and the size of its elements.
    Copy(&'b mut [u8], usize),
    /// Combined into the buffer by the step's operator, with the message on that side.
    Fold(&'b mut [u8], Side),
    Append(&'b mut A),
}

/// The source of a message, and its length in bytes.
pub(crate) type Received = (usize, usize);

/// At most one message goes to each rank, and comes from each. An operation's id is its place.
pub(crate) struct Step<'s, 'b, 'r, A: ?Sized> {
    call: &'s Call,
    group: &'s Group,
    sends: (&'s mut [SendOp], &'s [Outgoing<'b>]),
    recvs: (&'s mut [RecvOp], &'s mut [Incoming<'r, A>]),
    op: &'s mut dyn Combine,
    loans: Option<&'s mut Loans<'b>>,
    is_wildcard: bool,
}

impl<'b> Outgoing<'b> {
    #[inline]
    pub(crate) fn new(dest: usize, bytes: &'b [u8]) -> Self {
        Self { dest, bytes, may_lend: true }
    }

    /// For a message whose receiver is known not to be waiting for it yet.
    #[inline]
    pub(crate) fn never_lent(self) -> Self {
        Self { may_lend: false, ..self }
    }

    #[inline]
    pub(crate) fn op(&self, call: &Call) -> SendOp {
        SendOp::new(*call, self.dest, self.bytes.len())
    }

    #[inline]
    fn is_lent(&self, driver: &Driver<'_>) -> bool {
        self.may_lend && driver.should_lend(self.dest, self.bytes.len())
    }
}

impl<'b, A: Append + ?Sized> Incoming<'b, A> {
    /// With no `source`, from any rank of the call's group.
    #[inline]
    pub(crate) fn new(source: Option<usize>, target: Target<'b, A>, length: Length) -> Self {
        Self { source, target, length }
    }

    #[inline]
    pub(crate) fn op(&self, call: &Call, op: &dyn Combine) -> RecvOp {
        let unit = match &self.target {
            Target::Copy(_, unit) => *unit,
            Target::Fold(..) => op.unit(),
            Target::Append(vector) => vector.unit(),
        };
        RecvOp::new(*call, self.source, self.length, unit)
    }

    /// The same for code that is compiled once.
    #[inline]
    pub(crate) fn erase(&mut self) -> Incoming<'_, dyn Append + '_>
    where
        A: Sized,
    {
        let target = match &mut self.target {
            Target::Copy(buffer, unit) => Target::Copy(buffer, *unit),
            Target::Fold(buffer, side) => Target::Fold(buffer, *side),
            Target::Append(vector) => Target::Append(&mut **vector as &mut dyn Append),
        };
        Incoming { source: self.source, target, length: self.length }
    }
}

type Erased<'b> = Incoming<'b, dyn Append + 'b>;

/// A step of one send.
pub(crate) fn send(
    driver: &mut Driver<'_>,
    (call, group): (&Call, &Group),
    message: Outgoing<'_>,
) -> Result<()> {
    poll_before_sending(driver, call, &mut ());
    if message.is_lent(driver) || driver.push_at_once(call, message.dest, message.bytes).is_none() {
        return send_op(driver, (call, group), message, message.op(call));
    }
    if driver.is_flushed(message.dest) {
        return driver.check();
    }
    send_op(driver, (call, group), message, SendOp::sent(*call, message.dest))
}

/// A step of one receive.
pub(crate) fn recv(
    driver: &mut Driver<'_>,
    (call, group): (&Call, &Group),
    message: &mut Erased<'_>,
    op: &mut dyn Combine,
) -> Result<Received> {
    // Sources take turns only among the messages that are held, so all must be.
    if message.source.is_none() && driver.engine().holds_any() {
        driver.poll_once(&mut ());
    }
    let mut ops = [message.op(call, op)];
    Step::new((call, group), (&mut [], &[]), (&mut ops, slice::from_mut(message)), op)
        .run(driver)?;
    ops[0].outcome()
}

/// A step of one send and one receive.
pub(crate) fn swap(
    driver: &mut Driver<'_>,
    (call, group): (&Call, &Group),
    send: Outgoing<'_>,
    recv: &mut Erased<'_>,
    op: &mut dyn Combine,
) -> Result<Received> {
    let (mut send_ops, mut recv_ops) = ([send.op(call)], [recv.op(call, op)]);
    let recvs = (&mut recv_ops[..], slice::from_mut(recv));
    Step::new((call, group), (&mut send_ops, &[send]), recvs, op).run(driver)?;
    recv_ops[0].outcome()
}

/// A step of a collective, with up to [`BATCH`] messages each way.
pub(crate) fn exchange(
    driver: &mut Driver<'_>,
    (call, group): (&Call, &Group),
    sends: &[Outgoing<'_>],
    recvs: &mut [Erased<'_>],
    op: &mut dyn Combine,
) -> Result<()> {
    let (mut send_ops, mut recv_ops) = (ArrayVec::<_, BATCH>::new(), ArrayVec::<_, BATCH>::new());
    sends.iter().for_each(|message| send_ops.push(message.op(call)));
    recvs.iter().for_each(|message| recv_ops.push(message.op(call, op)));
    Step::new((call, group), (&mut send_ops, sends), (&mut recv_ops, recvs), op).run(driver)
}

#[inline(never)]
fn send_op(
    driver: &mut Driver<'_>,
    call: (&Call, &Group),
    message: Outgoing<'_>,
    op: SendOp,
) -> Result<()> {
    Step::<dyn Append>::new(call, (&mut [op], &[message]), (&mut [], &mut []), &mut ()).run(driver)
}

/// A call that may only send looks first whether its receiver has left. One that is sure to hear
/// from every rank sends first, because they are waiting.
#[inline(always)]
fn poll_before_sending(driver: &mut Driver<'_>, call: &Call, posted: &mut impl Posted) {
    if !call.signature.is_unanimous() {
        driver.poll_once(posted);
    }
}

impl<'s, 'b, 'r, A: Append + ?Sized> Step<'s, 'b, 'r, A> {
    #[inline(always)]
    pub(crate) fn new(
        (call, group): (&'s Call, &'s Group),
        sends: (&'s mut [SendOp], &'s [Outgoing<'b>]),
        recvs: (&'s mut [RecvOp], &'s mut [Incoming<'r, A>]),
        op: &'s mut dyn Combine,
    ) -> Self {
        let is_wildcard = recvs.1.first().is_some_and(|message| message.source.is_none());
        Self { call, group, sends, recvs, op, loans: None, is_wildcard }
    }

    /// Posts the receives.
    #[inline(always)]
    pub(crate) fn start(&mut self, driver: &mut Driver<'_>) {
        for id in 0..self.recvs.0.len() as OpId {
            if let Some((op, sink)) = self.get(self.call.signature.is_collective(), id) {
                driver.engine_mut().post(id, op, sink);
            }
        }
        driver.flush();
    }

    /// Inlined into each kind of step, where its loops over messages then fall away.
    #[inline(always)]
    fn run(mut self, driver: &mut Driver<'_>) -> Result<()> {
        driver.check()?;
        self.start(driver);
        poll_before_sending(driver, self.call, &mut self);
        let messages = self.sends.1;
        Loans::scope(
            #[inline(always)]
            |loans| {
                let Step { call, group, sends, recvs, op, is_wildcard, .. } = self;
                let mut step =
                    Step { call, group, sends, recvs, op, is_wildcard, loans: Some(&mut *loans) };
                wait(driver, &mut step)?;
                driver.record_receives(step.recvs.0);
                if !messages.is_empty() && loans.has_lent() {
                    driver
                        .end_loans(loans, messages.iter().map(|message| message.bytes.len()).sum());
                }
                Ok(())
            },
        )
    }
}

impl<A: Append + ?Sized> Posted for Step<'_, '_, '_, A> {
    #[inline(always)]
    fn find(&mut self, source: usize, signature: &Signature) -> Option<OpId> {
        self.recvs.0.iter().position(|op| op.matches(source, signature)).map(|id| id as OpId)
    }

    #[inline(always)]
    fn get(&mut self, _: bool, id: OpId) -> Option<(&mut RecvOp, Sink<'_>)> {
        let sink = match &mut self.recvs.1.get_mut(id as usize)?.target {
            Target::Copy(buffer, _) => Sink::Copy(buffer),
            Target::Fold(buffer, side) => Sink::Fold(buffer, self.op, *side),
            Target::Append(vector) => Sink::Append(vector),
        };
        Some((self.recvs.0.get_mut(id as usize)?, sink))
    }

    /// A wildcard takes in all that has come, or the source that is read first could starve the rest.
    fn is_satisfied(&self) -> bool {
        !self.is_wildcard && !self.recvs.0.is_empty() && self.recvs.0.iter().all(RecvOp::is_done)
    }
}

impl<A: Append + ?Sized> Work for Step<'_, '_, '_, A> {
    #[inline(always)]
    fn advance(&mut self, driver: &mut Driver<'_>) -> bool {
        let mut done = true;
        for (id, (op, message)) in self.sends.0.iter_mut().zip(self.sends.1).enumerate() {
            if !op.is_done() {
                let loans = self.loans.as_deref_mut().filter(|_| message.is_lent(driver));
                driver.push(id as OpId, op, message.bytes, loans);
            }
            if !op.is_done() {
                check_send_to_self(driver, op);
                done = false;
            }
        }
        for op in self.recvs.0.iter_mut().filter(|op| !op.is_done()) {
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
        for op in self.recvs.0.iter().filter(|op| !op.is_done()) {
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
