//! Work whose instructions callgrind counts: all that runs inside [`counted`].
//!
//! No counted call ever waits, so the counts do not depend on timing. Worlds of threads are driven
//! by one thread, and processes take turns through a page that their transport does not know of.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use spmd::mem::Mem;
use spmd::{BoxError, Group, Options, World};

use crate::bench::page;
use crate::print_figure;

/// Each case runs this often to warm up, and as often again to be counted.
const OPERATIONS: usize = 2000;
/// The tag of the counted messages. No held message has it.
const TAG: u32 = 0;

type Result<T = ()> = std::result::Result<T, BoxError>;

/// The arguments are a case, and for most of them the number of messages that are held.
pub(crate) fn run(args: &[String]) -> Result {
    let held = args.get(1).map_or(Ok(0), |number| number.parse())?;
    let operations = match args.first().map_or("", String::as_str) {
        "message" => messages(&mut worlds(2, Options::default())?)?,
        "profiled" => messages(&mut worlds(2, Options::default().profile(true))?)?,
        "broadcast" => broadcasts()?,
        "requests" => requests()?,
        "processes" => return Ok(spmd::run(between_processes)?),
        "one-tag" => past_held(held, |_| 1)?,
        "tags" => past_held(held, |number| number + 1)?,
        "groups" => among_groups(held)?,
        "probe" => drain(1, held, probe_and_receive)?,
        "senders" => drain(held as usize / 400, 4000, probe_and_receive)?,
        "any" => drain(1, held, |world, left| Ok(world.recv_any::<u64>(left).map(drop)?))?,
        other => return Err(format!("there is nothing to count called {other:?}").into()),
    };
    print_figure("operations", operations as f64);
    Ok(())
}

#[inline(never)]
fn counted(work: &mut dyn FnMut() -> Result) -> Result {
    std::hint::black_box(work())
}

fn repeat(mut operation: impl FnMut() -> Result) -> Result<usize> {
    let mut all = || (0..OPERATIONS).try_for_each(|_| operation());
    all()?;
    counted(&mut all)?;
    Ok(OPERATIONS)
}

fn worlds(size: usize, options: Options) -> Result<Vec<World<Mem>>> {
    let start = |transport| Ok(World::new(transport, options.clone())?);
    spmd::mem::connect(size)?.into_iter().map(start).collect()
}

fn messages(worlds: &mut [World<Mem>]) -> Result<usize> {
    let [receiver, sender] = worlds else { return Err("this needs two worlds".into()) };
    repeat(|| Ok(pass(sender, receiver)?))
}

/// An 8-byte send, and its receive.
#[inline]
fn pass(sender: &mut World<Mem>, receiver: &mut World<Mem>) -> spmd::Result<()> {
    let mut buffer = [0_u64];
    sender.send(0, TAG, &[7_u64])?;
    receiver.recv_into(1, TAG, &mut buffer)?;
    assert_eq!(buffer, [7]);
    Ok(())
}

/// As [`pass`], by a request in a scope at each end.
fn requests() -> Result<usize> {
    let mut worlds = worlds(2, Options::default())?;
    let [receiver, sender] = &mut worlds[..] else { return Err("this needs two worlds".into()) };
    repeat(|| {
        sender.overlap(|ops| ops.send(0, TAG, [7_u64]).wait())?;
        let (received, _) = receiver.overlap(|ops| ops.recv_into(1, TAG, [0_u64]).wait())?;
        assert_eq!(received, [7]);
        Ok(())
    })
}

fn broadcasts() -> Result<usize> {
    let mut worlds = worlds(2, Options::default())?;
    repeat(|| Ok(worlds.iter_mut().try_for_each(|world| world.broadcast(0, &mut [7_u64]))?))
}

fn past_held(held: u32, tag: fn(u32) -> u32) -> Result<usize> {
    let mut worlds = worlds(2, roomy())?;
    (0..held).try_for_each(|number| worlds[1].send(0, tag(number), &[0_u64]))?;
    messages(&mut worlds)
}

/// Every group but the one in use holds a message.
fn among_groups(held: u32) -> Result<usize> {
    let split = |world: &mut World<Mem>| -> spmd::Result<Vec<Group>> {
        (0..=held).map(|_| world.split(0, 0)).collect()
    };
    let mut worlds = worlds(2, roomy())?;
    let [receiver, sender] = &mut worlds[..] else { return Err("this needs two worlds".into()) };
    let (ours, theirs) = thread::scope(|scope| {
        let theirs = scope.spawn(|| split(sender));
        (split(receiver), theirs.join())
    });
    let (ours, theirs) = (ours?, theirs.map_err(|_| "a split panicked")??);
    for group in &theirs[1..] {
        sender.within(group, |world| world.send(0, TAG, &[0_u64]))?;
    }
    repeat(|| Ok(sender.within(&theirs[0], |from| receiver.within(&ours[0], |to| pass(from, to)))?))
}

/// Each sender gives each of its messages a tag of its own. `take` gets how many are left after it.
fn drain(senders: usize, each: u32, take: fn(&mut World<Mem>, u32) -> Result) -> Result<usize> {
    let mut worlds = worlds(1 + senders, roomy())?;
    for sender in &mut worlds[1..] {
        (0..each).try_for_each(|tag| sender.send(0, tag, &[0_u64]))?;
    }
    let (manager, total) = (&mut worlds[0], senders as u32 * each);
    counted(&mut || (0..total).rev().try_for_each(|left| take(manager, left)))?;
    Ok(total as usize)
}

fn probe_and_receive(world: &mut World<Mem>, _left: u32) -> Result {
    let status = world.probe(None, None)?;
    world.recv_into(status.source(), status.tag(), &mut [0_u64])?;
    Ok(())
}

fn roomy() -> Options {
    Options::default().max_pending(1 << 20)
}

/// Rank 0 receives a message from rank 1 and sends one back, while any other ranks wait.
fn between_processes(world: &mut crate::World) -> Result {
    let mut number = [getrandom::u64().map_err(|error| error.to_string())?];
    let _name = (world.rank() == 0).then(|| page::Name::create(number[0])).transpose()?;
    world.broadcast(0, &mut number)?;
    // Every link to rank 0 has then been used.
    world.gather(0, &number)?;
    let (rank, turn) = (world.rank(), page::map(number[0])?);
    for round in (0..2 * OPERATIONS).filter(|_| rank < 2) {
        while turn.load(SeqCst) % 2 == rank as u64 {
            thread::yield_now();
        }
        let mut answer = || {
            if rank == 0 || round > 0 {
                world.recv_into(1 - rank, TAG, &mut [0_u64])?;
            }
            Ok(world.send(1 - rank, TAG, &[7_u64])?)
        };
        if round < OPERATIONS { answer() } else { counted(&mut answer) }?;
        turn.fetch_add(1, SeqCst);
    }
    match rank {
        0 => print_figure("operations", OPERATIONS as f64),
        1 => drop(world.recv::<u64>(0, TAG)?),
        _ => {}
    }
    // The other ranks only receive, so that none of their frames comes among the counted ones.
    Ok(world.broadcast(0, &mut number)?)
}
