//! Processes that go on after others are killed, frozen or cut off.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use spmd_core::op::Sum;
use spmd_core::{Options, Result};
use spmd_tcp::Topology::{Mesh, Star};

use crate::support::job::{Cues, Job, Part, Program, all_setups, say};
use crate::support::network::{Network, address};
use crate::support::*;

const LIVENESS: Duration = Duration::from_secs(2);

/// Works until a rank has its cue, and recovers from every failure.
fn work_and_recover(part: &Part, cues: &Cues) -> Result<()> {
    let options = Options::default().timeout(Some(WATCHDOG)).recoverable(true);
    let mut world = World::new(part.transport()?, options)?;
    let mut lists = Vec::new();
    while work(&mut world, &lists, cues).is_err() {
        say("recovering");
        lists.push(world.recover()?);
    }
    world.close()
}

/// Every word names its epoch, so that one from before a recovery makes a sum wrong.
fn work(world: &mut World, lists: &[Vec<usize>], cues: &Cues) -> Result<()> {
    let members = world.all_gather(&[world.world_rank()])?.concat();
    say(format_args!("working with {members:?} after {lists:?}"));
    let word = |rank: usize| lists.len() << 16 | 1 << rank;
    let (rank, size) = (world.rank(), world.size());
    for len in [1, 512, MIB / 8, 1].into_iter().cycle() {
        let mut buffer = vec![word(members[rank]); len];
        world.send((rank + 1) % size, 0, &buffer)?;
        world.all_reduce(&mut buffer, Sum)?;
        assert!(buffer == vec![members.iter().copied().map(word).sum(); len]);
        let previous = (rank + size - 1) % size;
        assert!(world.recv::<usize>(previous, 0)? == vec![word(members[previous]); len]);
        if world.any(cues.has_come())? {
            break;
        }
    }
    Ok(())
}

/// They must all have had the same lists. Returns when the last of them was at work.
#[track_caller]
fn expect_world(job: &mut Job<'_>, members: &[usize]) -> Instant {
    let words = format!("working with {members:?} after");
    let lines = Vec::from_iter(members.iter().map(|&rank| job.expect(rank, &words)));
    assert!(lines.iter().all(|line| line.text == lines[0].text), "{}", job.transcript());
    lines.iter().map(|line| line.time).max().unwrap()
}

#[track_caller]
fn expect_end(job: &mut Job<'_>, members: &[usize]) {
    job.cue(members[0]);
    members.iter().for_each(|&rank| drop(job.expect(rank, "outcome: success")));
}

fn has_router(setup: Setup) -> bool {
    matches!(setup, Plain(Star) | Tls(Star))
}

#[test]
fn the_survivors_of_a_random_kill_go_on_even_if_more_die_meanwhile() {
    let program = Program::new(work_and_recover);
    let wanted = std::env::var("SPMD_TEST_KILLS").map_or(30, |kills| kills.parse().unwrap());
    let random = |below: usize| getrandom::u32().unwrap() as usize % below;
    let (mut kills, mut delays) = (0, Vec::new());
    for setup in all_setups().cycle() {
        let (mut job, mut members) = (program.start(&Part::new(8, setup)), Vec::from_iter(0..8));
        expect_world(&mut job, &members);
        while members.len() > 2 {
            let mut killed = Instant::now();
            // The later ones come within a few milliseconds, so many hit the recovery.
            for _ in 0..=random((members.len() - 1) / 2) {
                sleep(Duration::from_micros(random(128 << random(8)) as u64));
                let spared = usize::from(has_router(setup));
                killed = Instant::now();
                job.signal(members.remove(spared + random(members.len() - spared)), Signal::KILL);
                kills += 1;
            }
            delays.push(expect_world(&mut job, &members) - killed);
        }
        expect_end(&mut job, &members);
        if kills >= wanted {
            break;
        }
    }
    delays.sort();
    let (median, worst) = (delays[delays.len() / 2], delays[delays.len() - 1]);
    println!("at work again after {kills} kills: median {median:?}, worst {worst:?}");
}

#[test]
fn a_frozen_rank_that_wakes_is_refused_and_disturbs_nobody() {
    let program = Program::new(work_and_recover);
    let cases = [(Plain(Star), 2), (Plain(Mesh), 0), (Tls(Mesh), 1), (Shared, 0)];
    side_by_side(cases, |(setup, victim)| {
        let mut job = program.start(&Part { liveness: LIVENESS, ..Part::new(3, setup) });
        expect_world(&mut job, &[0, 1, 2]);
        job.signal(victim, Signal::STOP);
        let survivors = Vec::from_iter((0..3).filter(|&rank| rank != victim));
        expect_world(&mut job, &survivors);
        job.signal(victim, Signal::CONT);
        job.expect(victim, "outcome: Lost");
        expect_end(&mut job, &survivors);
        assert_eq!(job.transcript().matches("working with").count(), 3 + 2);
    });
}

#[test]
fn a_star_cannot_go_on_without_rank_0() {
    let program = Program::new(work_and_recover);
    let mut job = program.start(&Part::new(4, Star));
    expect_world(&mut job, &[0, 1, 2, 3]);
    job.signal(0, Signal::KILL);
    job.expect_loss_of(0);
}

#[test]
#[ignore = "needs root, for network namespaces and nftables"]
fn only_one_side_of_a_partition_goes_on() {
    let program = Program::new(work_and_recover);
    // Each rank's host, the hosts that host 1 is cut off from, and the ranks that go on.
    let cases = [
        (Plain(Mesh), &[1, 1, 0, 2, 2][..], &[0, 2][..], &[2, 3, 4][..]),
        (Shared, &[1, 0, 0, 1], &[0], &[0, 3]),
        (Plain(Star), &[0, 1, 2], &[0, 2], &[0, 2]),
        // One link is cut, and both its ends still reach rank 2, which goes on with one of them.
        (Tls(Mesh), &[0, 1, 2], &[0], &[]),
    ];
    for (setup, hosts, far, survivors) in cases {
        let (network, mut job) = (Network::new(3), program.job());
        let part = Part { liveness: LIVENESS, ..Part::new(hosts.len(), setup) };
        for (rank, &host) in hosts.iter().enumerate() {
            let root = format!("{}:7000", address(hosts[0]));
            job.spawn(&part.of(rank, root), &network.hosts[host].prefix());
        }
        let everyone = Vec::from_iter(0..hosts.len());
        expect_world(&mut job, &everyone);
        for &host in far {
            network.hosts[1].filter(&format!("ip saddr {} drop", address(host)));
            network.hosts[host].filter(&format!("ip saddr {} drop", address(1)));
        }
        let survivors = match survivors {
            [] if job.expect(2, "after [[").text.contains("with [0, 2]") => &[0, 2],
            [] => &[1, 2],
            fixed => fixed,
        };
        expect_world(&mut job, survivors);
        for rank in everyone.iter().filter(|rank| !survivors.contains(rank)) {
            job.expect(*rank, "outcome: Lost");
        }
        expect_end(&mut job, survivors);
        let worlds = job.transcript().matches("working with").count();
        assert_eq!(worlds, everyone.len() + survivors.len(), "{}", job.transcript());
    }
}

#[test]
#[ignore = "needs root, for network namespaces and nftables"]
fn of_two_ranks_that_still_reach_a_third_the_one_that_fell_silent_is_left_out() {
    let program = Program::new(work_and_recover);
    side_by_side([(0, 1), (1, 0), (1, 2)], |(silent, listener)| {
        let (network, mut job) = (Network::new(3), program.job());
        let part = Part { liveness: LIVENESS, ..Part::new(3, Tls(Mesh)) };
        for (rank, host) in network.hosts.iter().enumerate() {
            job.spawn(&part.of(rank, format!("{}:7000", address(0))), &host.prefix());
        }
        expect_world(&mut job, &[0, 1, 2]);
        // One rank stops hearing it first, and so has given it up alone when it thaws.
        network.hosts[listener].filter(&format!("ip saddr {} drop", address(silent)));
        sleep(LIVENESS / 2);
        job.signal(silent, Signal::STOP);
        job.expect(listener, "recovering");
        job.signal(silent, Signal::CONT);
        let survivors = Vec::from_iter((0..3).filter(|&rank| rank != silent));
        expect_world(&mut job, &survivors);
        job.expect(silent, "outcome: Lost");
        expect_end(&mut job, &survivors);
    });
}
