//! What requests cost when they are short, and what they hide when they are long.

use std::thread;
use std::time::{Duration, Instant};

use spmd::op::{Max, Sum};
use spmd::{AnyTransport, BoxError};

use crate::World;
use crate::bench::timing::Work;

/// Pairs of ranks exchange 8 bytes by two requests, and wait for both.
pub(super) struct Exchange {
    /// Whether each exchange has a scope of its own, or all of a batch share one.
    pub(super) has_own_scope: bool,
}

/// An all-reduce of 16 MiB is started before a pause as long as it takes alone. The figure is the
/// share of that time which the pause does not hide.
pub(super) struct Hiding(Vec<f64>);

impl Exchange {
    /// Each rank sends what it has last received, plus one.
    fn run(&self, world: &mut World, exchanges: usize) -> spmd::Result<usize> {
        let (peer, mut value) = (world.rank() ^ 1, [world.rank()]);
        let (scopes, each) = if self.has_own_scope { (exchanges, 1) } else { (1, exchanges) };
        for _ in 0..scopes {
            world.overlap(|ops| {
                for _ in 0..each {
                    let receive = ops.recv_into(peer, 0, [0_usize]);
                    let send = ops.send(peer, 0, [value[0] + 1]);
                    (value, _) = receive.wait()?;
                    send.wait()?;
                }
                Ok(())
            })?;
        }
        Ok(value[0])
    }
}

impl Work<AnyTransport> for Exchange {
    fn check(&mut self, world: &mut World, _root: usize) -> Result<(), BoxError> {
        match self.run(world, 3)? == (world.rank() ^ 1) + 3 {
            true => Ok(()),
            false => Err("the exchange is wrong".into()),
        }
    }

    fn batch(&mut self, world: &mut World, iterations: usize) -> spmd::Result<f64> {
        let start = Instant::now();
        self.run(world, iterations)?;
        Ok(start.elapsed().as_secs_f64() / iterations as f64)
    }
}

impl Hiding {
    pub(super) fn new() -> Self {
        Self(vec![0.0; (16 << 20) / size_of::<f64>()])
    }

    /// The seconds of the slowest rank.
    fn reduce(&mut self, world: &mut World, pause: f64) -> spmd::Result<f64> {
        world.barrier()?;
        let start = Instant::now();
        world.overlap(|ops| {
            let sum = ops.all_reduce(&mut self.0[..], Sum);
            thread::sleep(Duration::from_secs_f64(pause));
            sum.wait().map(drop)
        })?;
        world.all_reduce_scalar(start.elapsed().as_secs_f64(), Max)
    }
}

impl Work<AnyTransport> for Hiding {
    fn check(&mut self, world: &mut World, _root: usize) -> Result<(), BoxError> {
        self.0.fill(1.0);
        self.reduce(world, 0.01)?;
        match self.0.iter().all(|&sum| sum == world.size() as f64) {
            true => Ok(()),
            false => Err("the sum is wrong".into()),
        }
    }

    fn batch(&mut self, world: &mut World, _iterations: usize) -> spmd::Result<f64> {
        let alone = self.reduce(world, 0.0)?;
        Ok(self.reduce(world, alone)? / alone - 1.0)
    }
}
