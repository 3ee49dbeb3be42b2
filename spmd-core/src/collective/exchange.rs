//! What an algorithm needs of the engine, and how a blocking call provides it.

use std::future::ready;
use std::pin::pin;
use std::task::{self, Poll, Waker};

use arrayvec::ArrayVec;

use crate::driver::{self, Awaited, BATCH, Driver, Gate, Incoming, One, Outgoing};
use crate::error::Result;
use crate::group::Group;
use crate::proto::{Append, Call, Combine};

pub(crate) trait Exchange {
    /// Moves all these messages at once: at most one to and one from each rank, and [`BATCH`] each way.
    async fn step<A: Append>(
        &mut self,
        call: (&Call, &Group),
        sends: &[Outgoing<'_>],
        recvs: &mut [Incoming<'_, A>],
    ) -> Result<()>;

    async fn wait_for(&mut self, call: (&Call, &Group), awaited: Awaited) -> Result<()>;

    /// The operator of a reduction.
    fn op(&mut self) -> &mut dyn Combine;
}

/// Waits in every step.
pub(crate) struct Blocking<'a> {
    driver: &'a mut Driver<'a>,
    op: &'a mut dyn Combine,
}

impl<'a> Blocking<'a> {
    #[inline]
    pub(crate) fn new(driver: &'a mut Driver<'a>, op: &'a mut dyn Combine) -> Self {
        Self { driver, op }
    }

    #[inline(never)]
    fn many<A: Append>(
        &mut self,
        call: (&Call, &Group),
        sends: &[Outgoing<'_>],
        recvs: &mut [Incoming<'_, A>],
    ) -> Result<()> {
        let mut erased = ArrayVec::<_, BATCH>::new();
        recvs.iter_mut().for_each(|recv| erased.push(recv.erase()));
        driver::exchange(self.driver, call, sends, &mut erased, self.op)
    }
}

impl Exchange for Blocking<'_> {
    #[inline(always)]
    fn step<A: Append>(
        &mut self,
        call: (&Call, &Group),
        sends: &[Outgoing<'_>],
        recvs: &mut [Incoming<'_, A>],
    ) -> impl Future<Output = Result<()>> {
        ready(match (sends, recvs) {
            ([], []) => Ok(()),
            ([send], []) => driver::send(self.driver, call, send),
            ([] | [_], [recv]) => {
                let mut op = recv.op(call.0, self.op);
                let receive = One(&mut op, recv.sink(self.op));
                match sends {
                    [send] => driver::swap(self.driver, call, send, receive),
                    _ => driver::recv(self.driver, call, receive),
                }
            }
            (_, recvs) => self.many(call, sends, recvs),
        })
    }

    #[inline]
    async fn wait_for(&mut self, call: (&Call, &Group), awaited: Awaited) -> Result<()> {
        Gate::new(call, awaited).pass(self.driver)
    }

    #[inline]
    fn op(&mut self) -> &mut dyn Combine {
        self.op
    }
}

/// Runs an algorithm over a [`Blocking`] exchange.
#[inline(always)]
pub(crate) fn finish_now<R>(algorithm: impl Future<Output = R>) -> R {
    match pin!(algorithm).poll(&mut task::Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => unreachable!("a blocking exchange never suspends"),
    }
}
