//! `SPMD_PROFILE` and `SPMD_TRACE`, as a user meets them.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use spmd::op::Sum;
use spmd::{AnyTransport, BoxError, Options, World};
use tinyjson::JsonValue;

use crate::support::programs::{code_of, greet, program};
use crate::support::{Running, command, finish, spmd_run};

fn rank_2_is_late(world: &mut World<AnyTransport>) -> Result<(), BoxError> {
    let (rank, size) = (world.rank(), world.size());
    if rank == 2 {
        sleep(Duration::from_millis(500));
    }
    world.all_reduce_scalar(1.0, Sum)?;
    world.send((rank + 1) % size, 0, &[rank])?;
    world.recv::<usize>((rank + size - 1) % size, 0)?;
    Ok(())
}

/// Four ranks as threads, in shared memory, and through rank 0 on TCP.
fn on_every_backend(program: &[String]) -> [Command; 3] {
    let mut commands = [command(&program[0]), spmd_run(4), spmd_run(4)];
    commands[0].args(&program[1..]).env("SPMD_SIZE", "4");
    commands[1].args(program);
    commands[2].args(program).env("SPMD_TOPOLOGY", "star");
    commands
}

fn events(file: &Path, phase: &str) -> Vec<JsonValue> {
    let trace: JsonValue = fs::read_to_string(file).unwrap().parse().unwrap();
    let events: &Vec<JsonValue> = trace["traceEvents"].get().unwrap();
    events.iter().filter(|event| string(&event["ph"]) == phase).cloned().collect()
}

fn string(value: &JsonValue) -> &str {
    value.get::<String>().unwrap()
}

#[test]
fn one_table_and_one_timeline_show_the_late_rank() {
    let late = program(|| code_of(spmd::run(rank_2_is_late)));
    for mut job in on_every_backend(&late) {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("My Job.JSON");
        let table =
            finish(job.env("SPMD_PROFILE", " On").env("SPMD_TRACE", &file)).succeeded().stderr;
        assert_eq!(table.matches("spmd profile of 4 ranks").count(), 1, "{table}");
        let verdict =
            table.lines().find(|line| line.contains("waiting was for rank 2")).expect(&table);
        assert!(verdict.contains(concat!("all_reduce at ", file!())), "{table}");
        assert!(
            table.contains("more than the others, between the start and all_reduce"),
            "{table}"
        );
        let row = table.lines().find(|line| line.starts_with(' ') && line.contains("all_reduce"));
        assert_eq!(row.unwrap().matches(" 64 B").count(), 2, "{table}");

        let calls = events(&file, "X");
        let sums =
            Vec::from_iter(calls.iter().filter(|call| string(&call["name"]) == "all_reduce"));
        let time = |call: &JsonValue, field: &str| *call[field].get::<f64>().unwrap();
        assert_eq!(
            (calls.len(), Vec::from_iter(sums.iter().map(|c| time(c, "pid")))),
            (12, vec![0.0, 1.0, 2.0, 3.0])
        );
        assert!(
            sums.iter().all(|call| time(call, "ts") + time(call, "dur") >= time(sums[2], "ts"))
        );
        assert_eq!([events(&file, "s").len(), events(&file, "f").len()], [4, 4]);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}

#[test]
fn a_rank_whose_request_passes_data_on_while_it_computes_is_not_late() {
    let profiles = spmd::mem::launch_with(
        4,
        Options::default().profile(true).timeout(Some(Duration::from_secs(30))),
        |world| {
            let rank = world.rank();
            // On a busy machine another rank can be late by a third of a second.
            sleep(Duration::from_millis(if rank == 3 { 2000 } else { 0 }));
            world.overlap(|ops| {
                ops.all_reduce_scalar(1, Sum);
                sleep(Duration::from_millis(if rank == 0 { 0 } else { 2400 }));
                Ok(())
            })?;
            Ok(world.profile())
        },
    );
    let profile = &profiles.unwrap()[0];
    assert!(profile.waited_for(3) > profile.waited_for(1) + profile.waited_for(2), "{profile}");
}

#[test]
fn a_bad_file_is_an_error_before_the_body_runs() {
    let hello = program(|| code_of(spmd::run(greet)));
    let folder = tempfile::tempdir().unwrap();
    for (name, says) in [("job.txt", "must end in .json"), ("missing/job.svg", "cannot write")] {
        for mut job in on_every_backend(&hello) {
            let job = finish(job.env("SPMD_TRACE", folder.path().join(name)));
            assert!(!job.status.success() && !job.stdout.contains("rank"), "{}", job.stdout);
            assert!(
                job.stderr.contains(says) && job.stderr.contains("SPMD_TRACE"),
                "{}",
                job.stderr
            );
        }
    }
}

#[test]
fn after_a_failure_each_rank_writes_what_it_has() {
    let failing = program(|| {
        code_of(spmd::run(|world| {
            world.barrier()?;
            if world.rank() == 1 { Err("no input".into()) } else { Ok(world.barrier()?) }
        }))
    });
    for mut job in on_every_backend(&failing) {
        let folder = tempfile::tempdir().unwrap();
        assert!(!finish(job.env("SPMD_TRACE", folder.path().join("job.json"))).status.success());
        for rank in 0..4 {
            let file = folder.path().join(format!("job.rank{rank}.json"));
            assert_eq!(events(&file, "X")[0]["pid"], JsonValue::Number(rank.into()));
            assert!(string(&events(&file, "i")[0]["name"]).contains("The world failed"));
        }
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 4);
    }
}

#[test]
fn an_interrupted_job_writes_its_timeline_so_far() {
    let stuck = program(|| {
        code_of(spmd::run_with(Options::default().warn_after(None), |world| {
            world.barrier()?;
            match world.rank() {
                2 => sleep(Duration::MAX),
                // The timeline shows that the others are stuck, once they have had time to get there.
                3 => {
                    sleep(Duration::from_millis(300));
                    println!("ready 0");
                    sleep(Duration::MAX);
                }
                _ => drop(world.recv::<u8>(2, 0)?),
            }
            Ok(())
        }))
    });
    crate::let_commands_be_interrupted();
    let signals = [Signal::INT, Signal::INT, Signal::TERM];
    for (mut job, signal) in on_every_backend(&stuck).into_iter().zip(signals) {
        let folder = tempfile::tempdir().unwrap();
        let job = Running::start(job.env("SPMD_TRACE", folder.path().join("job.json")));
        job.labelled("ready ", 1);
        job.signal(signal);
        let job = job.finish();
        let code = job.status.signal().or(job.status.code().map(|code| code - 128));
        assert!(code == Some(signal.as_raw()) && !job.stderr.contains("Error"), "{job}");
        for rank in 0..4 {
            let calls = events(&folder.path().join(format!("job.rank{rank}.json")), "X");
            let has = |name| calls.iter().any(|call| string(&call["name"]) == name);
            assert_eq!((has("barrier"), has("recv")), (true, rank < 2), "rank {rank}");
        }
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 4);
    }
}

#[test]
fn a_traced_program_that_handles_a_signal_keeps_it() {
    let handling = program(|| {
        code_of(spmd::run(|world| {
            // This handler calls the one that it replaces.
            let is_asked = Arc::new(AtomicBool::new(false));
            signal_hook::flag::register(libc::SIGTERM, is_asked.clone())?;
            signal_hook::low_level::raise(libc::SIGTERM)?;
            assert!(is_asked.load(SeqCst));
            sleep(Duration::from_millis(100));
            greet(world)
        }))
    });
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("job.json");
    finish(spmd_run(2).args(handling).env("SPMD_TRACE", &file)).greeted(&[2]);
    assert!(!events(&file, "X").is_empty());
}

#[test]
fn rank_0_still_leaves_first_and_names_a_rank_that_has_no_profile() {
    let leaving = program(|| {
        let world = spmd::init(Options::default().print_profile(crate::own_rank() != 2)).unwrap();
        if world.rank() > 0 {
            assert_eq!(world.probe(Some(0), None).unwrap_err().kind(), spmd::ErrorKind::Left);
        }
        0
    });
    let table = finish(spmd_run(3).args(leaving)).succeeded().stderr;
    assert!(table.contains("probe at") && table.contains("Left out: 1 rank (2)"), "{table}");
}
