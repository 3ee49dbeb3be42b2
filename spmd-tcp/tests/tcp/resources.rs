//! Memory, processor time, threads, descriptors and ports, measured in processes of their own.

use std::fs::{self, File};
use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, Signal, setrlimit};
use spmd_core::ErrorKind::Io;
use spmd_tcp::Topology;

use crate::support::job::{Part, Program, peak_memory, say, shared_mappings};
use crate::support::mock::{self, Mock, PORT};
use crate::support::*;

fn count(directory: &str) -> usize {
    fs::read_dir(directory).unwrap().count()
}

fn limit_descriptors(limit: u64) {
    setrlimit(Resource::Nofile, Rlimit { current: Some(limit), maximum: Some(limit) }).unwrap();
}

#[test]
fn rank_0_routes_in_bounded_memory_while_it_computes() {
    let program = Program::new(|part, cues| {
        let world = part.join()?;
        world.barrier()?;
        let before = peak_memory();
        cues.wait();
        match part.rank {
            0 => assert!(peak_memory() - before < 16 * MIB, "{before} to {}", peak_memory()),
            3 => {
                for source in [1, 2] {
                    assert!(world.recv::<u8>(source, 0)? == pattern(48 * MIB, source));
                }
            }
            rank => world.send(3, 0, &pattern(48 * MIB, rank))?,
        }
        say("done");
        world.close()
    });
    let mut job = program.start(&Part::new(4, Topology::Star));
    job.expect_from_all("ready");
    job.signal(3, Signal::STOP);
    (1..4).for_each(|rank| job.cue(rank));
    job.expect(1, "done");
    job.expect(2, "done");
    sleep(SECOND / 2);
    job.signal(3, Signal::CONT);
    job.expect(3, "done");
    job.cue(0);
    job.expect_success();
}

#[test]
fn a_fast_producer_is_slowed_down_in_bounded_memory() {
    let program = Program::new(|part, _| {
        let world = part.join()?;
        let (before, mut message) = (peak_memory(), vec![0_u32; part.variant]);
        if part.rank == 2 {
            sleep(SECOND / 2);
        }
        for number in 0..50_000 {
            // The tag shows the order of empty messages.
            let tag = number % 7;
            if part.rank == 1 {
                message.fill(number);
                world.send(2, tag, &message)?;
            } else if part.rank == 2 {
                assert_eq!(world.probe(Some(1), None)?.tag(), tag);
                assert_eq!(world.recv_into(1, tag, &mut message)?, part.variant);
                assert!(message.iter().all(|&element| element == number));
            }
        }
        world.barrier()?;
        assert!(peak_memory() - before < 20 * MIB, "{before} to {}", peak_memory());
        Ok(())
    });
    side_by_side(under([OVER_TCP[0], OVER_TCP[1], Shared], [0, 256]), |(setup, variant)| {
        program.start(&Part { variant, ..Part::new(3, setup) }).expect_success();
    });
}

#[test]
fn a_rank_that_waits_sleeps() {
    let program = Program::new(|part, cues| {
        let world = part.join()?;
        say("running");
        match (part.rank, part.variant) {
            (0, 1) => return world.close(),
            (3, _) => cues.wait(),
            _ => drop(world.recv::<u8>(3, 0)?),
        }
        (part.variant..3).filter(|_| part.rank == 3).try_for_each(|r| world.send(r, 0, &[0_u8]))
    });
    let assert_asleep = |job: &job::Job<'_>, ranks: &[usize]| {
        let busy = || Vec::from_iter(ranks.iter().map(|&rank| job.busy_time(rank)));
        let (start, before) = (Instant::now(), busy());
        sleep(2 * SECOND);
        for ((rank, before), after) in ranks.iter().zip(before).zip(busy()) {
            assert!(after - before < start.elapsed() / 50, "rank {rank}: {:?}", after - before);
        }
    };
    // In a call, in a close that routes, for rank 0 to come, and for a joiner to come.
    side_by_side(under(SETUPS, 0..4), |(setup, case)| {
        let part = Part { variant: case, ..Part::new(4, setup) };
        if case < 2 {
            let mut job = program.start(&part);
            job.expect_from_all("running");
            assert_asleep(&job, &[0, 1, 2, 3]);
            job.cue(3);
            return job.expect_success();
        }
        let (mut job, (_silent, addr)) = (program.job(), mock::listener());
        let addr = if case == 2 { addr.to_string() } else { job.spawn_host(&part) };
        job.spawn(&part.of(1, addr), &[]);
        if case == 3 {
            job.expect(1, "admitted");
        }
        assert_asleep(&job, if case == 2 { &[1] } else { &[0, 1] });
    });
}

#[test]
fn no_thread_descriptor_or_mapping_outlives_a_world() {
    let program = Program::new(|part, _| {
        let held = || (count("/proc/self/task"), count("/proc/self/fd"));
        let (before, config) = (held(), config(part.setup));
        assert_works(form(4, &config));
        drive(form(4, &config), drop);
        drive(form(4, &config), |world| world.abort("enough"));
        let (addr, first) = host(3, &with_timeout(SECOND / 5));
        let others = [1, 7].map(|rank| guest(addr, &with_timeout(SECOND / 5).rank(rank)));
        assert!(others.into_iter().chain([first]).all(|rank| finish(rank).is_err()));
        assert_eq!((held().1, shared_mappings()), (before.1, vec![]));
        // The kernel lists a thread for a moment after it has been joined.
        let start = Instant::now();
        while held() != before && start.elapsed() < 2 * SECOND {
            sleep(Duration::from_millis(5));
        }
        assert_eq!(held(), before);
        Ok(())
    });
    side_by_side(SETUPS, |setup| {
        let mut job = program.job();
        job.spawn(&Part::new(1, setup), &[]);
        job.expect_success();
    });
}

#[test]
fn a_loopback_world_binds_only_loopback() {
    watched(|| {
        let (addr, first) = host(3, &config(Topology::Mesh));
        let joiner = guest(addr, &open().rank(1));
        let mut last = Mock::join(addr, Some(2));
        last.expect(mock::WELCOME);
        last.send(&[PORT, 0, 0]);
        let directory = last.expect(mock::DIRECTORY);
        let port = u16::from_le_bytes([directory[17], directory[18]]);
        let loopback = format!(" {:08X}:{port:04X} ", u32::from_ne_bytes([127, 0, 0, 1]));
        let listens_there = |line: &str| line.contains(&format!("{loopback}00000000:0000 0A"));
        // The table is no snapshot, so one reading can miss a socket while others come and go.
        let table = || fs::read_to_string("/proc/net/tcp").unwrap();
        assert!((0..10).any(|_| table().lines().any(listens_there)), "port {port}");
        drop(last);
        assert!(finish(first).is_err() && finish(joiner).is_err());
    });
}

#[test]
fn too_few_descriptors_are_a_prompt_error_with_the_need_and_the_limit() {
    let program = Program::new(|part, cues| {
        limit_descriptors(32);
        if part.rank == 0 {
            // Rank 0 stays only briefly to explain, so it waits until all the others are running.
            let listener = spmd_tcp::Listener::bind(&part.addr)?;
            say(format_args!("bound {}", listener.local_addr()));
            cues.wait();
            return listener.accept(part.size, &config(part.setup)).map(drop);
        }
        say("ready");
        spmd_tcp::join(&part.addr, &open()).map(drop)
    });
    for topology in TOPOLOGIES {
        let mut job = program.start(&Part::new(64, topology));
        job.expect_from_all("ready");
        let start = Instant::now();
        job.cue(0);
        for rank in 0..64 {
            let line = job.expect_error(rank, Io, None);
            let need = line.text.split(' ').skip_while(|&word| word != "needs").nth(1);
            assert!((75..85).contains(&need.unwrap().parse::<u32>().unwrap()), "{}", line.text);
            for words in ["limit is 32", "ulimit -n"] {
                assert!(line.text.contains(words), "{}", line.text);
            }
        }
        assert!(start.elapsed() < 8 * SECOND, "it took {:?}", start.elapsed());
        assert!(job.busy_time(0) < SECOND / 2, "rank 0 was busy for {:?}", job.busy_time(0));
    }
}

#[test]
fn descriptors_that_the_program_has_used_up_are_a_prompt_error_everywhere() {
    let program = Program::new(|part, cues| {
        let mut files = Vec::new();
        if part.rank > 0 {
            cues.wait();
        }
        if part.rank == part.variant {
            limit_descriptors(64);
            files.extend(std::iter::from_fn(|| File::open("/dev/null").ok()));
            files.truncate(files.len() - 5);
        }
        part.join()?.barrier()
    });
    let cases =
        [(Topology::Star, 0), (Topology::Mesh, 0), (Topology::Mesh, 1), (Topology::Auto, 5)];
    side_by_side(cases, |(topology, variant)| {
        let mut job = program.start(&Part { variant, ..Part::new(6, topology) });
        (1..6).for_each(|rank| drop(job.expect(rank, "ready")));
        let start = Instant::now();
        job.cue_all();
        for rank in 0..6 {
            let line = job.expect_error(rank, Io, None);
            assert!(line.text.contains(&format!("rank {variant} needs")), "{}", line.text);
        }
        assert!(start.elapsed() < 8 * SECOND, "it took {:?}", start.elapsed());
    });
}

#[test]
fn strangers_cannot_use_up_the_descriptors_of_rank_0() {
    let program = Program::new(|part, _| {
        limit_descriptors(24);
        exercise(&mut part.join()?)
    });
    let (mut job, part) = (program.job(), Part::new(4, Topology::Mesh));
    let addr = job.spawn_host(&part);
    let _crowd = Vec::from_iter((0..60).map(|_| Mock::dial(addr.parse().unwrap())));
    let start = Instant::now();
    (1..4).for_each(|rank| job.spawn(&part.of(rank, &addr), &[]));
    job.expect_success();
    assert!(start.elapsed() < 5 * SECOND, "it took {:?}", start.elapsed());
}

#[test]
fn strangers_that_stall_in_the_handshake_of_tls_delay_nobody_and_hold_little_memory() {
    const CROWD: usize = 60;
    let program = Program::new(|part, _| {
        let before = peak_memory();
        let mut world = part.join()?;
        assert!(
            peak_memory() - before < CROWD * (16 << 10) + 3 * MIB,
            "{before} to {}",
            peak_memory()
        );
        exercise(&mut world)
    });
    let (mut job, part) = (program.job(), Part::new(3, Tls(Topology::Mesh)));
    let addr = job.spawn_host(&part);
    // Records of 16 KiB with a greeting of 64 KiB, which never ends.
    let record = [&[22, 3, 1, 0x40, 0, 1, 0, 0xff, 0][..], &[0; (16 << 10) - 4]].concat().repeat(4);
    let stall = |number: usize| {
        let mut stranger = Mock::dial(addr.parse().unwrap());
        let _ = stranger.0.write_all(&record[..[0, 3, 4000, 60_000][number % 4]]);
        stranger
    };
    let (_crowd, start) = (Vec::from_iter((0..CROWD).map(stall)), Instant::now());
    (1..3).for_each(|rank| job.spawn(&part.of(rank, &addr), &[]));
    job.expect_success();
    assert!(start.elapsed() < 5 * SECOND, "it took {:?}", start.elapsed());
}
