//! What ranks cost in threads and in processor time.

use std::thread;
use std::time::{Duration, Instant};

use cpu_time::ThreadTime;
use spmd_core::Options;
use spmd_core::op::Sum;
use spmd_mem::{launch, launch_with};

use crate::alone;

#[test]
fn a_waiting_rank_takes_under_two_percent_of_a_core() {
    alone(|| {
        let shares = launch_with(6, Options::default().max_pending_bytes(1), |world| {
            let group = world.split(u64::from((1..=3).contains(&world.rank())), 0)?;
            let (wall, cpu) = (Instant::now(), ThreadTime::now());
            match world.rank() {
                0 => {
                    thread::sleep(Duration::from_secs(1));
                    world.send(1, 0, &[0u8])?;
                    world.send(2, 0, &[0u8])?;
                    world.recv::<u8>(3, 0)?;
                    world.within(&group, |group| group.barrier())?;
                }
                1 => drop(world.recv::<u8>(0, 0)?),
                2 => drop(world.recv_any::<u8>(0)?),
                3 => world.send(0, 0, &[0u8; 2])?,
                _ => world.within(&group, |group| group.barrier())?,
            }
            Ok(cpu.elapsed().as_secs_f64() / wall.elapsed().as_secs_f64())
        });
        let shares = shares.unwrap();
        assert!(shares.iter().all(|&share| share < 0.02), "{shares:?}");
    });
}

#[test]
fn twenty_crowded_worlds_run_side_by_side() {
    let crowd = |id: usize| {
        launch(16, |world| {
            for turn in 0..1000 {
                world.barrier()?;
                if turn % 100 == 0 {
                    assert_eq!(world.all_reduce_scalar(id + turn, Sum)?, 16 * (id + turn));
                }
            }
            Ok(())
        })
    };
    alone(|| {
        thread::scope(|scope| {
            for id in 0..20 {
                scope.spawn(move || crowd(id).unwrap());
            }
        });
    });
}

#[cfg(target_os = "linux")]
#[test]
fn no_thread_or_descriptor_outlives_a_launch() {
    // A thread that a rank started would inherit its name.
    let ranks = || {
        let name = |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("comm")).ok();
        let names = std::fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(name);
        names.filter(|name| name.starts_with("rank ") || name.starts_with("spmd")).count()
    };
    let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    alone(|| {
        let before = descriptors();
        for panics in [false, true] {
            let outcome = launch(5, |world| {
                world.overlap(|ops| ops.barrier().wait())?;
                assert!(ranks() >= 5 && !(panics && world.rank() == 2));
                Ok(world.barrier()?)
            });
            assert_eq!(outcome.is_err(), panics);
            // The kernel lists a thread for a moment after it has been joined.
            let start = Instant::now();
            while ranks() > 0 {
                assert!(start.elapsed() < Duration::from_secs(10), "{} threads are left", ranks());
                thread::sleep(Duration::from_millis(1));
            }
        }
        assert_eq!(descriptors(), before);
    });
}
