//! One rank of a case that runs a world.

use std::fmt::Debug;
use std::ops::{Deref, DerefMut};
use std::sync::mpsc;
use std::time::Duration;

use spmd_core::{Error, ErrorKind, Options, Result, Transport, World};

use super::data::SIZES;
use super::watched::{Order, Watched};
use super::{Outcome, Rig};

pub(super) struct Rank {
    /// `None` once the case has taken it.
    world: Option<World<Watched>>,
    orders: mpsc::Sender<Order>,
}

impl Rig<'_> {
    /// The default options, with a timeout that only a broken transport reaches.
    pub(super) fn options(&self) -> Options {
        Options::default().timeout(Some(2 * self.patience()))
    }

    /// Runs `body` in a world of every size.
    pub(super) fn worlds(&self, body: fn(&mut Rank) -> Outcome) -> Outcome {
        SIZES.into_iter().try_for_each(|size| self.world(size, self.options(), body))
    }

    /// Runs `body` on every rank. A world that it does not take must then close cleanly.
    pub(super) fn world(
        &self,
        size: usize,
        options: Options,
        body: impl Fn(&mut Rank) -> Outcome + Send + Sync + 'static,
    ) -> Outcome {
        self.run(size, move |mut transport| {
            let (rank, watch) = (transport.rank(), transport.watch());
            let orders = transport.take_orders();
            let mut this = Rank { world: Some(World::new(transport, options.clone())?), orders };
            watch.judge(rank, body(&mut this));
            Ok(this.world.map_or(Ok(()), World::close)?)
        })
    }
}

impl Rank {
    pub(super) fn next(&self) -> usize {
        (self.rank() + 1) % self.size()
    }

    pub(super) fn previous(&self) -> usize {
        (self.rank() + self.size() - 1) % self.size()
    }

    pub(super) fn take(&mut self) -> World<Watched> {
        self.world.take().expect("a case takes its world once")
    }

    /// Stands for computing: the engine receives nothing and answers nobody for that long. The time
    /// passes inside the transport's poll, where a simulation can see it.
    pub(super) fn compute(&mut self, time: Duration) -> Result<()> {
        self.order(Order::Dawdle(time))
    }

    /// Stands for being killed: the transport is dropped with no last word.
    pub(super) fn die(&mut self) -> Outcome {
        ensure!(self.order(Order::Die).is_err(), "a call succeeded with no transport");
        drop(self.take());
        Ok(())
    }

    /// Checks that `result` is the world's failure: later calls and `close` return it too.
    pub(super) fn has_failed<R: Debug>(
        &mut self,
        result: Result<R>,
        kind: ErrorKind,
        culprit: Option<usize>,
        says: &[&str],
    ) -> Outcome {
        let rank = self.rank();
        let first = is_error(result, kind, culprit, says)?;
        for later in [self.send(rank, 0, &[0u8]), self.barrier(), self.take().close()] {
            is_error(later, kind, culprit, &[&first.to_string()])?;
        }
        Ok(())
    }

    fn order(&mut self, order: Order) -> Result<()> {
        self.orders.send(order).expect("the world has the transport");
        let rank = self.rank();
        self.try_probe(Some(rank), None).map(drop)
    }
}

impl Deref for Rank {
    type Target = World<Watched>;

    fn deref(&self) -> &Self::Target {
        self.world.as_ref().expect("the world has not been taken")
    }
}

impl DerefMut for Rank {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.world.as_mut().expect("the world has not been taken")
    }
}

pub(super) fn is_error<R: Debug>(
    result: Result<R>,
    kind: ErrorKind,
    culprit: Option<usize>,
    says: &[&str],
) -> Outcome<Error> {
    match result {
        Err(error)
            if (error.kind(), error.culprit()) == (kind, culprit)
                && says.iter().all(|words| error.to_string().contains(words)) =>
        {
            Ok(error)
        }
        other => {
            Err(format!("wanted {kind:?} blaming {culprit:?} with {says:?}, got {other:?}").into())
        }
    }
}
