//! What an algorithm needs of the engine, and how a blocking call provides it.

use std::pin::pin;
use std::task::{self, Poll, Waker};

use arrayvec::ArrayVec;

use crate::driver::{self, Awaited, BATCH, Driver, Gate, Incoming, Outgoing};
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
}

impl Exchange for Blocking<'_> {
    #[inline(always)]
    async fn step<A: Append>(
        &mut self,
        call: (&Call, &Group),
        sends: &[Outgoing<'_>],
        recvs: &mut [Incoming<'_, A>],
    ) -> Result<()> {
        match (sends, recvs) {
            ([], []) => Ok(()),
            ([send], []) => driver::send(self.driver, call, *send),
            ([], [recv]) => driver::recv(self.driver, call, &mut recv.erase(), self.op).map(drop),
            ([send], [recv]) => {
                driver::swap(self.driver, call, *send, &mut recv.erase(), self.op).map(drop)
            }
            (_, recvs) => {
                let mut erased = ArrayVec::<_, BATCH>::new();
                recvs.iter_mut().for_each(|recv| erased.push(recv.erase()));
                driver::exchange(self.driver, call, sends, &mut erased, self.op)
            }
        }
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
