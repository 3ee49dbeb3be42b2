//! Shared memory where it breaks in the field: in containers, under limits, and with peers that
//! stop in the middle of a write.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, setrlimit};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use spmd_core::ErrorKind::Protocol;
use spmd_core::Result;

use crate::support::job::{Cues, Job, Part, Program, say, shared_mappings};
use crate::support::*;

/// Short and long messages between all ranks, in no more shared memory than is promised.
fn talk(part: &Part, _: &Cues) -> Result<()> {
    let (mut world, rank, size) = (part.join()?, part.rank, part.size);
    let limit = (4 << 20) + (size as u64 - 1) * (16 << 10);
    assert!(shared_mappings().iter().all(|range| range.end - range.start <= limit));
    exercise(&mut world)?;
    let (len, before) = (24 * MIB / size, (rank + size - 1) % size);
    let mut received = vec![0; len];
    world.send_recv((rank + 1) % size, before, 0, &pattern(len, rank), &mut received)?;
    assert!(received == pattern(len, before));
    world.close()
}

fn expect_all_to_share(mut job: Job<'_>, size: usize) {
    job.expect_success();
    job.expect_from_all(&format!("shares memory with {} ranks", size - 1));
}

#[test]
fn one_core_is_enough() {
    let program = Program::new(talk);
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let mut words = status.split(['\t', '\n', ',', '-']);
    let core = words.find(|&word| word == "Cpus_allowed_list:").and(words.next()).unwrap();
    expect_all_to_share(program.start_under(&Part::new(4, Shared), &["taskset", "-c", core]), 4);
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn a_tiny_dev_shm_is_neither_needed_nor_touched() {
    let program = Program::new(|part, cues| {
        talk(part, cues)?;
        assert_eq!(fs::read_dir("/dev/shm")?.count(), 0);
        Ok(())
    });
    let script = r#"mount -t tmpfs -o size=64k none /dev/shm && exec "$@""#;
    let prefix = ["unshare", "--mount", "sh", "-c", script, "sh"];
    expect_all_to_share(program.start_under(&Part::new(3, Shared), &prefix), 3);
}

#[test]
#[ignore = "needs root, or the right to make user namespaces"]
fn ranks_in_user_and_pid_namespaces_of_their_own_share_memory() {
    let program = Program::new(talk);
    let prefix = ["unshare", "--map-root-user", "--pid", "--kill-child", "--uts", "--ipc"];
    expect_all_to_share(program.start_under(&Part::new(3, Shared), &prefix), 3);
}

#[test]
#[ignore = "needs root, to mount a file"]
fn containers_with_boot_ids_of_their_own_share_memory_and_are_one_host() {
    let program = Program::new(|part, _| {
        let world = part.join()?;
        let boot_id = fs::read("/proc/sys/kernel/random/boot_id")?;
        let all = world.all_gather(&boot_id)?;
        assert_eq!(all.iter().filter(|&other| *other == boot_id).count(), 1);
        assert_eq!(world.split_host()?.size(), 3);
        let cores = std::thread::available_parallelism()?.get();
        assert!(world.cores_per_rank()? <= (cores / 3).max(1));
        world.close()
    });
    let script = r#"mount -t tmpfs none /dev/shm && cd /proc/sys/kernel/random &&
        cat uuid >/dev/shm/id && mount --bind /dev/shm/id boot_id && exec "$@""#;
    let prefix = ["unshare", "--mount", "sh", "-c", script, "sh"];
    expect_all_to_share(program.start_under(&Part::new(3, Shared), &prefix), 3);
}

/// Each rank may map 100 MB more than it has at its start, and takes 60 MB once it has joined.
#[test]
fn under_a_limit_on_memory_a_few_ranks_share_and_many_use_tcp() {
    let program = Program::new(|part, _| {
        let pages = fs::read_to_string("/proc/self/statm")?;
        let pages: u64 = pages.split(' ').next().unwrap().parse().unwrap();
        let limit = Some(pages * rustix::param::page_size() as u64 + 100_000_000);
        setrlimit(Resource::As, Rlimit { current: limit, maximum: limit }).unwrap();
        let world = part.join()?;
        let _taken = std::hint::black_box(Vec::<u8>::with_capacity(60_000_000));
        world.barrier()?;
        world.close()
    });
    // Otherwise glibc reserves 64 MiB for each thread that allocates, while the limit allows it.
    let prefix = ["env", "MALLOC_ARENA_MAX=1"];
    expect_all_to_share(program.start_under(&Part::new(3, Shared), &prefix), 3);
    let mut job = program.start_under(&Part::new(16, Shared), &prefix);
    job.expect_success();
    job.expect_from_all("more than a quarter of the");
}

#[test]
#[ignore = "takes 1 GiB of memory"]
fn a_host_can_have_128_ranks() {
    expect_all_to_share(Program::new(talk).start(&Part::new(128, Shared)), 128);
}

fn refuse_memfd() {
    let (rules, refusal) =
        ([(libc::SYS_memfd_create, vec![])], SeccompAction::Errno(libc::EPERM as u32));
    let machine = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules.into(), SeccompAction::Allow, refusal, machine).unwrap();
    seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
}

#[test]
fn a_rank_that_gets_no_memory_says_why_and_uses_tcp_while_the_others_share() {
    let program = Program::new(|part, cues| {
        let small = Rlimit { current: Some(64 << 10), maximum: Some(64 << 10) };
        match part.variant.checked_sub(part.rank) {
            Some(0) => refuse_memfd(),
            Some(10) => setrlimit(Resource::Fsize, small).unwrap(),
            _ => {}
        }
        talk(part, cues)
    });
    side_by_side(
        [(0, "not permitted"), (2, "not permitted"), (13, "ulimit -f")],
        |(variant, why)| {
            let (mut job, refused) =
                (program.start(&Part { variant, ..Part::new(4, Shared) }), variant % 10);
            job.expect_success();
            assert!(job.expect(refused, "WARN").text.contains(why), "{}", job.transcript());
            for rank in 0..4 {
                job.expect(
                    rank,
                    &format!("shares memory with {} ranks", if rank == refused { 0 } else { 2 }),
                );
            }
        },
    );
}

/// Rank 1 does nothing but write, so that is where a signal finds it.
#[test]
fn a_rank_that_is_killed_or_frozen_in_a_write_is_lost_and_no_torn_message_is_received() {
    let program = Program::new(|part, _| {
        let (world, len) = (part.join()?, [8, 3000, 3 * MIB][part.variant]);
        let (messages, mut received) = ([pattern(len, 0), pattern(len, 1)], vec![0; len]);
        world.barrier()?;
        say("running");
        messages.iter().cycle().try_for_each(|message| {
            if part.rank == 1 {
                return world.send(0, 0, message);
            }
            world.recv_into(1, 0, &mut received)?;
            assert!(received == *message);
            Ok(())
        })
    });
    side_by_side(under([Signal::KILL, Signal::STOP], 0..3), |(signal, variant)| {
        let mut job =
            program.start(&Part { variant, liveness: 2 * SECOND, ..Part::new(2, Shared) });
        job.expect_from_all("running");
        job.expect_from_all("shares memory with 1 ranks");
        sleep(Duration::from_millis(30));
        job.signal(1, signal);
        job.expect_loss_of(1);
    });
}

#[test]
fn nonsense_in_shared_memory_is_a_protocol_error() {
    let program = Program::new(|part, cues| {
        let world = part.join()?;
        world.barrier()?;
        cues.wait();
        // This stands for a stray write. The rings are at the start of each mapping.
        let memory = File::options().write(true).open("/proc/self/mem")?;
        for mapping in shared_mappings() {
            memory.write_all_at(&[part.variant as u8; 16 << 10], mapping.start)?;
        }
        world.recv::<u8>(1, 0).map(drop)
    });
    side_by_side([0x01, 0x55, 0xff], |variant| {
        let mut job = program.start(&Part { variant, ..Part::new(2, Shared) });
        job.expect_from_all("ready");
        job.signal(1, Signal::STOP);
        job.cue(0);
        job.expect_error(0, Protocol, Some(1));
    });
}
