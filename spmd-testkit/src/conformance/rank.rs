//! One rank of a case that runs a world.

use std::fmt::Debug;
use std::ops::{Deref, DerefMut};
use std::sync::mpsc;
use std::time::Duration;

use spmd_core::{Error, ErrorKind, Options, Result, Transport, World};

use super::data;
use super::hosts::{self, LAYOUTS, Layout};
use super::watched::{Order, Watched};
use super::{Outcome, Rig};

pub(super) struct Rank {
    /// `None` once the case has taken it.
    world: Option<World<Watched>>,
    orders: mpsc::Sender<Order>,
    claims_host: bool,
    is_simulated: bool,
}

impl Rig<'_> {
    /// The default options, with a timeout that only a broken transport reaches.
    pub(super) fn options(&self) -> Options {
        Options::default().timeout(Some(2 * self.patience()))
    }

    /// Runs `body` in a world of every size.
    pub(super) fn worlds(&self, body: fn(&mut Rank) -> Outcome) -> Outcome {
        self.sizes().try_for_each(|size| self.world(size, self.options(), body))
    }

    /// Runs `body` on every rank. A world that it does not take must then close cleanly.
    pub(super) fn world(
        &self,
        size: usize,
        options: Options,
        body: impl Fn(&mut Rank) -> Outcome + Send + Sync + 'static,
    ) -> Outcome {
        self.world_on(None, size, options, body)
    }

    /// Runs `body` in a world of every size, and then with the ranks claiming hosts in every layout.
    pub(super) fn collective_worlds(&self, body: fn(&mut Rank) -> Outcome) -> Outcome {
        self.worlds(body)?;
        LAYOUTS.into_iter().try_for_each(|hosts| {
            self.world_on(Some(hosts), hosts.len(), self.options(), body)
                .map_err(|seen| format!("with the hosts {hosts:?}, {seen}").into())
        })
    }

    fn world_on(
        &self,
        hosts: Option<Layout>,
        size: usize,
        options: Options,
        body: impl Fn(&mut Rank) -> Outcome + Send + Sync + 'static,
    ) -> Outcome {
        self.run(size, move |mut transport| {
            let (rank, watch) = (transport.rank(), transport.watch());
            if let Some(hosts) = hosts {
                transport.claim_host(hosts[rank]);
            }
            let (orders, is_simulated) = (transport.take_orders(), transport.is_simulated());
            let world = Some(World::new(transport, options.clone())?);
            let mut this = Rank { world, orders, claims_host: hosts.is_some(), is_simulated };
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

    /// Numbers of `u64` to try for a collective's buffer.
    pub(super) fn buffer_lengths(&self) -> Vec<usize> {
        if self.claims_host {
            hosts::BUFFER_LENGTHS.into()
        } else {
            data::buffer_lengths(self.size())
        }
    }

    /// The same where each rank has a block for every other.
    pub(super) fn block_lengths(&self) -> Vec<usize> {
        if self.claims_host {
            hosts::BLOCK_LENGTHS.into()
        } else {
            data::block_lengths(self.size())
        }
    }

    pub(super) fn is_simulated(&self) -> bool {
        self.is_simulated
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
