//! What a receive costs while thousands of other messages wait for theirs.

use std::time::Instant;

use spmd::BoxError;

use crate::bench::case::{Case, Operation};
use crate::bench::timing;
use crate::bench::workload::Workload;
use crate::{World, median, print_slowest};

const HELD: u32 = 4000;
/// With [`HELD`], this stays within the default `max_pending`.
const QUEUED: u64 = 32;
/// The tag of the timed receives, and of the ping-pong. Each held message has one of its own.
const TAG: u32 = 0;

/// Alternates between the two states, so that a change in the machine's speed affects both.
pub(crate) fn run(world: &mut World) -> Result<(), BoxError> {
    if world.size() != 2 {
        return Err("this benchmark needs exactly 2 ranks".into());
    }
    let peer = world.rank() ^ 1;
    timing::settle(world)?;
    let (mut receives, mut ping_pongs) = ([vec![], vec![]], [vec![], vec![]]);
    for _ in 0..5 {
        for (state, held) in [0, HELD].into_iter().enumerate() {
            for tag in 1..=held {
                world.send(peer, tag, &[tag])?;
            }
            world.barrier()?;
            receives[state].push(receive_seconds(world, peer)?);
            let mut work = Workload::new(Case::new(Operation::PingPong, 8), 2);
            let ping_pong = timing::measure(world, &mut work, 500, None)?;
            ping_pongs[state].push(ping_pong.seconds());
            for tag in 1..=held {
                if world.recv::<u32>(peer, tag)? != [tag] {
                    return Err(format!("the held message with tag {tag} changed").into());
                }
            }
            world.barrier()?;
        }
    }
    for (what, samples) in [("receive", receives), ("ping_pong", ping_pongs)] {
        for (state, samples) in ["none", "held"].into_iter().zip(samples) {
            print_slowest(world, &format!("{what}_{state}_seconds"), median(samples))?;
        }
    }
    Ok(())
}

/// For messages that have already arrived, so that no latency hides the cost of matching.
fn receive_seconds(world: &mut World, peer: usize) -> Result<f64, BoxError> {
    let mut samples = Vec::new();
    for _ in 0..200 {
        for number in 0..QUEUED {
            world.send(peer, TAG, &[number])?;
        }
        world.barrier()?;
        let start = Instant::now();
        for number in 0..QUEUED {
            let mut message = [u64::MAX];
            world.recv_into(peer, TAG, &mut message)?;
            if message != [number] {
                return Err(format!("message {number} arrived as {message:?}").into());
            }
        }
        samples.push(start.elapsed().as_secs_f64() / QUEUED as f64);
        world.barrier()?;
    }
    Ok(median(samples))
}
