//! A `Vec<f64>` through `send_value` against the same through `send`, there and back.

use std::time::Instant;

use spmd::BoxError;

use crate::bench::timing;
use crate::{World, median, print_slowest};

type Send = fn(&mut World, usize, &[f64]) -> spmd::Result<()>;
type Recv = fn(&mut World, usize) -> spmd::Result<Vec<f64>>;

/// Alternates between the two ways, so that a change in the machine's speed affects both.
pub(crate) fn run(world: &mut World) -> Result<(), BoxError> {
    let ways: [(&str, Send, Recv); 2] = [
        ("plain", |world, to, data| world.send(to, 0, data), |world, from| world.recv(from, 0)),
        ("value", |w, to, data| w.send_value(to, 0, &data), |w, from| w.recv_value(from, 0)),
    ];
    let (peer, leads) = (world.rank() ^ 1, world.rank() == 0);
    timing::settle(world)?;
    for len in [1_000, 100_000, 1_000_000] {
        let data = Vec::from_iter((0..len).map(|index| f64::from(index).sqrt()));
        let mut samples = [vec![], vec![]];
        for _ in 0..31 {
            for ((_, send, recv), samples) in ways.iter().zip(&mut samples) {
                world.barrier()?;
                let start = Instant::now();
                if leads {
                    send(world, peer, &data)?;
                }
                let received = recv(world, peer)?;
                if !leads {
                    send(world, peer, &received)?;
                }
                samples.push(start.elapsed().as_secs_f64() / 2.0);
                if received != data {
                    return Err("the values changed on the way".into());
                }
            }
        }
        for ((way, ..), samples) in ways.iter().zip(samples) {
            print_slowest(world, &format!("{way}_{len}_seconds"), median(samples))?;
        }
    }
    Ok(())
}
