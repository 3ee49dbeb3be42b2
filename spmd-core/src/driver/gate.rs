//! Waits for control frames, which some calls need before they can send.

use super::pump::Driver;
use super::wait::{Work, wait};
use crate::error::Result;
use crate::group::Group;
use crate::proto::{Blocked, Call, Engine, OpId, Posted, RecvOp, Sink};
use crate::wire::Signature;

#[derive(Clone, Copy)]
pub(crate) enum Awaited {
    /// That rank's `Hello`. A sender obeys the receiver's limits, so it has to hear of them first.
    Limits(usize),
    /// Every member's `Hello`, after which the group knows its placement.
    Places,
    /// The `Pong` for every `Ping`.
    Receipts,
}

pub(crate) struct Gate<'a> {
    call: &'a Call,
    group: &'a Group,
    awaited: Awaited,
}

impl<'a> Gate<'a> {
    #[inline]
    pub(crate) fn new((call, group): (&'a Call, &'a Group), awaited: Awaited) -> Self {
        Self { call, group, awaited }
    }

    /// Waits until the frames have come.
    pub(crate) fn pass(mut self, driver: &mut Driver<'_>) -> Result<()> {
        self.start(driver);
        wait(driver, &mut self)
    }

    /// Sends what the awaited frames answer.
    #[inline]
    pub(crate) fn start(&self, driver: &mut Driver<'_>) {
        if let Awaited::Receipts = self.awaited {
            driver.engine_mut().ask_for_receipts(self.group);
            driver.flush();
        }
    }

    /// One rank whose frame has not come.
    #[inline]
    fn missing(&self, engine: &Engine) -> Option<usize> {
        let is_starting = |&peer: &usize| engine.peers().is_starting(peer);
        match self.awaited {
            Awaited::Limits(peer) => Some(peer).filter(is_starting),
            Awaited::Places if engine.peers().learns_places() => {
                self.group.world_ranks().find(is_starting)
            }
            Awaited::Places => None,
            Awaited::Receipts => engine.missing_receipts().first().copied(),
        }
    }
}

impl Posted for Gate<'_> {
    fn find(&mut self, _: usize, _: &Signature) -> Option<OpId> {
        None
    }

    fn get(&mut self, _: bool, _: OpId) -> Option<(&mut RecvOp, Sink<'_>)> {
        None
    }
}

impl Work for Gate<'_> {
    #[inline]
    fn advance(&mut self, driver: &mut Driver<'_>) -> bool {
        let open = self.missing(driver.engine()).is_none();
        if let (true, Awaited::Places) = (open, self.awaited) {
            self.group.placement().get_or_init(|| driver.engine().placement_of(self.group));
        }
        open
    }

    fn blocked(&self, driver: &Driver<'_>) -> Blocked {
        let mut blocked = Blocked::in_call(self.call);
        self.missing(driver.engine()).into_iter().for_each(|peer| blocked.on(peer));
        match self.awaited {
            Awaited::Receipts => blocked.on_collective(&self.call.signature, self.group),
            Awaited::Limits(_) | Awaited::Places => blocked.transient(),
        }
        blocked
    }
}
