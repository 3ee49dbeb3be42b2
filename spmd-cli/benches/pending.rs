//! Whether a call costs more because other things are pending or held. Each shape runs on two
//! threads with some count and with ten times that, so a ratio of 10 means that it does not.
//!
//! `cargo bench -p spmd-cli --bench pending` runs them all, and words after `--` choose some.

use std::time::Instant;

use spmd::op::Sum;
use spmd::{BoxError, Options, RequestSet, Result};

type World = spmd::World<spmd::mem::Mem>;
type Shape = fn(&World, u32) -> Result<()>;

const ROUNDS: usize = 5;
/// Low, so that even the smaller counts are far past it.
const MAX_PENDING: usize = 64;
/// No pending or held message has this tag.
const PING: u32 = u32::MAX;

/// Each with its smaller count.
const SHAPES: [(&str, u32, Shape); 14] = [
    ("receives, answered one at a time", 2000, |world, count| answered(world, count, false)),
    ("receives from any rank, the same", 2000, |world, count| answered(world, count, true)),
    ("receives in a scope, the same", 2000, answered_in_scope),
    ("receives in a set, the same", 2000, answered_in_set),
    ("receives, each cancelled", 30_000, cancelled),
    ("sends held back, probed for with any tag", 2000, probed),
    ("sends held back, received in reverse", 2000, reversed),
    ("requests, each with its own tag", 30_000, own_tags),
    ("ping-pongs beside as many receives", 2000, ping_pongs_beside),
    ("scopes beside as many receives", 2000, scopes_beside),
    ("all-reduces in one group's queue", 2000, queued),
    ("all-reduces in as many groups, in opposite orders", 500, in_groups),
    ("handles, made and dropped", 2000, handles),
    ("refused requests, held", 2000, refused),
];

fn main() -> std::result::Result<(), BoxError> {
    let words = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    println!("| Shape | Count | ms | At ten times, ms | Ratio | With the profile on |");
    println!("|---|--:|--:|--:|--:|--:|");
    for (name, count, shape) in SHAPES {
        if words.iter().all(|word| name.contains(word)) {
            let times = |profile| [count, 10 * count].map(|count| seconds(shape, count, profile));
            let ([few, many], [profiled_few, profiled_many]) = (times(false), times(true));
            let (few, many, profiled) = (1e3 * few?, 1e3 * many?, profiled_many? / profiled_few?);
            let ratio = many / few;
            println!("| {name} | {count} | {few:.2} | {many:.1} | {ratio:.1} | {profiled:.1} |");
        }
    }
    Ok(())
}

/// The median of several worlds.
fn seconds(shape: Shape, count: u32, profile: bool) -> std::result::Result<f64, BoxError> {
    let options = Options::default().profile(profile).max_pending(MAX_PENDING);
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        let ranks = spmd::mem::launch_with(2, options.clone(), |world| {
            world.barrier()?;
            let start = Instant::now();
            shape(world, count)?;
            world.barrier()?;
            Ok(start.elapsed().as_secs_f64())
        });
        times.push(ranks?[0]);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[ROUNDS / 2])
}

/// Rank 1 sends each message only when rank 0 has had the one before.
fn answer(world: &World, count: u32) -> Result<()> {
    for tag in 0..count {
        world.recv_into(0, PING, &mut [0u8])?;
        world.send(0, tag, &[tag])?;
    }
    Ok(())
}

fn answered(world: &World, count: u32, from_any: bool) -> Result<()> {
    if world.rank() == 1 {
        return answer(world, count);
    }
    let ops = world.start();
    let receive = |tag| match from_any {
        true => ops.recv_any::<u32>(tag).map(|(_, message)| message),
        false => ops.recv(1, tag).map(|message| message),
    };
    for (tag, request) in (0..).zip(Vec::from_iter((0..count).map(receive))) {
        world.send(1, PING, &[0u8])?;
        assert_eq!(request.wait()?, [tag]);
    }
    Ok(())
}

/// The scope's end waits for all of them, while rank 1 takes its time.
fn answered_in_scope(world: &World, count: u32) -> Result<()> {
    if world.rank() == 0 {
        return world.overlap(|ops| {
            (0..count).for_each(|tag| drop(ops.recv::<u32>(1, tag)));
            world.send(1, PING, &[0u8])
        });
    }
    world.recv::<u8>(0, PING)?;
    for tag in 0..count {
        let start = Instant::now();
        while start.elapsed().as_micros() < 2 {}
        world.send(0, tag, &[tag])?;
    }
    Ok(())
}

fn answered_in_set(world: &World, count: u32) -> Result<()> {
    if world.rank() == 1 {
        return answer(world, count);
    }
    let mut set = RequestSet::from_iter((0..count).map(|tag| world.start().recv::<u32>(1, tag)));
    while !set.is_empty() {
        world.send(1, PING, &[0u8])?;
        set.next().map(|(_, result)| result).transpose()?;
    }
    Ok(())
}

fn cancelled(world: &World, count: u32) -> Result<()> {
    let (ops, other) = (world.start(), 1 - world.rank());
    let requests = Vec::from_iter((0..count).map(|tag| ops.recv::<u32>(other, tag % 7)));
    requests.into_iter().try_for_each(|request| request.cancel().map(drop))
}

/// Rank 0 receives with the tags that `tag` gives, while messages of another group fill its limits.
fn held_back(world: &World, count: u32, tag: impl Fn(u32) -> Result<u32>) -> Result<()> {
    let clog = world.duplicate()?;
    if world.rank() == 1 {
        (0..MAX_PENDING).try_for_each(|_| clog.send(0, 0, &[0u8]))?;
        (0..count).for_each(|tag| drop(world.start().send(0, tag, [tag])));
        return world.barrier();
    }
    world.barrier()?;
    (0..count).try_for_each(|number| world.recv::<u32>(1, tag(number)?).map(drop))?;
    (0..MAX_PENDING).try_for_each(|_| clog.recv::<u8>(1, 0).map(drop))
}

fn probed(world: &World, count: u32) -> Result<()> {
    held_back(world, count, |_| Ok(world.probe(None, None)?.tag()))
}

fn reversed(world: &World, count: u32) -> Result<()> {
    held_back(world, count, |number| Ok(count - 1 - number))
}

fn own_tags(world: &World, count: u32) -> Result<()> {
    let other = 1 - world.rank();
    world.overlap(|ops| {
        (0..count).for_each(|tag| drop(ops.recv_into(other, tag, [0u32])));
        (0..count).for_each(|tag| drop(ops.send(other, tag, [tag])));
        Ok(())
    })
}

/// Runs `call` that often, while as many receives are pending.
fn beside(world: &World, count: u32, call: impl Fn(usize) -> Result<()>) -> Result<()> {
    let (ops, other) = (world.start(), 1 - world.rank());
    let requests = Vec::from_iter((0..count).map(|tag| ops.recv::<u32>(other, tag)));
    (0..count).try_for_each(|_| call(other))?;
    requests.into_iter().try_for_each(|request| request.cancel().map(drop))
}

fn ping_pongs_beside(world: &World, count: u32) -> Result<()> {
    beside(world, count, |other| world.send_recv(other, other, PING, &[0u8], &mut [0]).map(drop))
}

fn scopes_beside(world: &World, count: u32) -> Result<()> {
    beside(world, count, |other| {
        world.overlap(|ops| {
            ops.recv_into(other, PING, [0u8]);
            ops.send(other, PING, [0u8]);
            Ok(())
        })
    })
}

fn queued(world: &World, count: u32) -> Result<()> {
    world.overlap(|ops| {
        (0..count).for_each(|number| drop(ops.all_reduce_scalar(number, Sum)));
        Ok(())
    })
}

fn in_groups(world: &World, count: u32) -> Result<()> {
    let mut handles = (0..count).map(|_| world.duplicate()).collect::<Result<Vec<_>>>()?;
    if world.rank() == 1 {
        handles.reverse();
    }
    let sums =
        Vec::from_iter(handles.iter().map(|handle| handle.start().all_reduce_scalar(1, Sum)));
    sums.into_iter().try_for_each(|sum| sum.wait().map(drop))
}

fn handles(world: &World, count: u32) -> Result<()> {
    let kept = (0..count).map(|_| world.duplicate()).collect::<Result<Vec<_>>>()?;
    kept.iter().try_for_each(|handle| handle.duplicate()?.barrier())
}

fn refused(world: &World, count: u32) -> Result<()> {
    let requests = Vec::from_iter((0..count).map(|tag| world.start().send(2, tag, [tag])));
    for request in requests {
        world.overlap(|_| Ok(()))?;
        request.wait().unwrap_err();
    }
    Ok(())
}
