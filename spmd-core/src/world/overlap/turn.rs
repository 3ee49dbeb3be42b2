//! One poll of the transport on behalf of all of a scope's requests.

use std::task::Poll;
use std::time::Duration;

use super::receives::Receives;
use super::sends::Sends;
use super::ticket::Unclaimed;
use crate::collective::Scratch;
use crate::driver::{Driver, Wait, Work};
use crate::error::Result;
use crate::proto::{Blocked, Call, OpId, Posted, RecvOp, Sink};
use crate::wire::Signature;

/// All that a scope has, but for its collectives.
pub(super) struct Core<'env> {
    pub(super) driver: &'env mut Driver<'env>,
    pub(super) scratch: &'env mut Scratch,
    pub(super) sends: Sends<'env>,
    pub(super) receives: Receives<'env>,
    pub(super) unclaimed: Unclaimed,
    /// What the program's thread waits for. While there is none, the rank is not waiting.
    goal: Option<Goal>,
    wait: Wait,
    polling: &'env mut Wait,
    /// Whether a collective's step may poll once.
    has_turn: bool,
}

pub(super) struct Goal {
    /// The call that errors name.
    pub(super) call: Call,
    pub(super) awaited: Awaited,
}

pub(super) enum Awaited {
    One(OpId),
    /// Sorted.
    AnyOf(Vec<OpId>),
    All,
    /// The program only looks whether it has finished.
    Polled(OpId),
}

/// The receives of the scope and of the running collective's step.
struct Both<'a, 'env>(&'a mut Receives<'env>, Option<&'a mut dyn Work>);

impl<'env> Core<'env> {
    pub(super) fn new(
        driver: &'env mut Driver<'env>,
        scratch: &'env mut Scratch,
        polling: &'env mut Wait,
    ) -> Self {
        let (sends, receives, unclaimed, wait) = Default::default();
        Self {
            driver,
            scratch,
            sends,
            receives,
            unclaimed,
            goal: None,
            wait,
            polling,
            has_turn: false,
        }
    }

    #[inline(always)]
    pub(super) fn set_goal(&mut self, goal: Option<Goal>) {
        if goal.is_some() {
            self.wait.reset();
        }
        self.goal = goal;
    }

    pub(super) fn grant_turn(&mut self, has_turn: bool) {
        self.has_turn = has_turn;
    }

    /// Takes a collective's step as far as it can go now. The step's receives borrow from the
    /// collective's future, so while there is one, the transport is polled from inside it.
    pub(super) fn drive(&mut self, step: &mut dyn Work) -> Poll<Result<()>> {
        while !step.advance(self.driver) {
            self.driver.check()?;
            self.driver.record_pending_step(&|driver| step.blocked(driver));
            if !std::mem::take(&mut self.has_turn) {
                return Poll::Pending;
            }
            self.turn(Some(step));
        }
        self.driver.record_finished_step();
        Poll::Ready(Ok(()))
    }

    /// Polls once. If the program waits, it passes some time as a blocking call does.
    pub(super) fn turn(&mut self, step: Option<&mut dyn Work>) {
        let finished = self.unclaimed.finished();
        self.check_doubtful();
        let mut nap = Duration::ZERO;
        if let Some(goal) = self
            .goal
            .as_ref()
            .filter(|_| self.unclaimed.finished() == finished && self.driver.check().is_ok())
        {
            let blocked = |driver: &Driver<'_>| {
                goal.blocked(driver, (&self.sends, &self.receives), step.as_deref())
            };
            nap = match goal.awaited {
                Awaited::Polled(_) => self.polling.polled(self.driver, Duration::ZERO, &blocked),
                _ => self.wait.pause(self.driver, &blocked),
            };
        }
        self.driver.poll(&mut Both(&mut self.receives, step.map(|step| step as _)), nap);
        self.advance();
    }

    #[inline(always)]
    pub(super) fn advance(&mut self) {
        if !self.sends.is_empty() {
            self.sends.advance(self.driver, &mut self.unclaimed);
        }
        self.receives.advance(self.driver, &mut self.unclaimed);
    }

    fn check_doubtful(&mut self) {
        let Some(Goal { awaited, .. }) = &self.goal else { return };
        if self.receives.has_doubtful() && self.driver.is_flushed(self.driver.engine().rank()) {
            let only_polls = matches!(awaited, Awaited::Polled(_));
            self.receives.check_doubtful(self.driver, only_polls, |id| awaited.includes(id));
            self.advance();
        }
    }
}

impl Goal {
    fn blocked(
        &self,
        driver: &Driver<'_>,
        (sends, receives): (&Sends<'_>, &Receives<'_>),
        step: Option<&dyn Work>,
    ) -> Blocked {
        let mut blocked = Blocked::in_call(&self.call);
        let needs_all = matches!(self.awaited, Awaited::One(_) | Awaited::All);
        let needs = |id| needs_all && self.awaited.includes(id);
        sends.describe(driver, &mut blocked, needs);
        receives.describe(driver, &mut blocked, needs);
        if let Some(step) = step {
            // Collectives run in order, so a later one needs the running one too.
            let needed = needs_all
                && (self.call.signature.is_collective() || matches!(self.awaited, Awaited::All));
            blocked.include(step.blocked(driver), needed);
        }
        if !driver.is_flushed(driver.engine().rank()) {
            blocked.transient();
        }
        blocked
    }
}

impl Awaited {
    fn includes(&self, id: OpId) -> bool {
        match self {
            Self::One(one) | Self::Polled(one) => *one == id,
            Self::AnyOf(ids) => ids.binary_search(&id).is_ok(),
            Self::All => true,
        }
    }
}

impl Posted for Both<'_, '_> {
    #[inline(always)]
    fn find(&mut self, source: usize, signature: &Signature) -> Option<OpId> {
        match signature.is_collective() {
            true => self.1.as_mut()?.find(source, signature),
            false => self.0.find(source, signature),
        }
    }

    #[inline(always)]
    fn get(&mut self, collective: bool, id: OpId) -> Option<(&mut RecvOp, Sink<'_>)> {
        if collective { self.1.as_mut()?.get(collective, id) } else { self.0.get(collective, id) }
    }
}
