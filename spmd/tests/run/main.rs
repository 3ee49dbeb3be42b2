//! `spmd::run` in real processes, under each set of features.
//!
//! The environment belongs to the whole process, so each test starts itself again with its own.

#[cfg(all(feature = "tcp", target_os = "linux"))]
mod hosts;
#[cfg(all(feature = "tcp", target_os = "linux"))]
#[path = "../../../spmd-tcp/tests/tcp/support/network.rs"]
#[allow(dead_code, reason = "these tests use a part")]
mod network;
#[cfg(all(feature = "tcp", target_os = "linux"))]
mod processes;
mod support;

use std::time::{Duration, Instant};
use std::{fs, thread};

use spmd::{AnyTransport, BoxError, Options, World};
use support::*;

#[test]
fn alone_it_runs_a_rank_per_core_or_without_mem_one() {
    program(greet);
    let cores = thread::available_parallelism().unwrap().get();
    let size = if cfg!(feature = "mem") { cores } else { 1 };
    assert_greeted([start("")], size);
    assert_greeted([start("SLURM_PROCID=0;SLURM_NTASKS=7;SPMD_RANK=;SPMD_SIZE= ")], size);
}

#[test]
fn the_size_alone_is_a_number_of_threads() {
    program(greet);
    assert_greeted([start("SPMD_SIZE=1")], 1);
    if cfg!(feature = "mem") {
        assert_greeted([start("SPMD_SIZE= 5 ")], 5);
    } else {
        assert_failed(start("SPMD_SIZE=5"), "feature \"mem\"");
    }
}

#[test]
fn alone_an_owned_world_has_one_rank_and_refuses_threads() {
    as_program(|| greet(&mut spmd::init(Options::default())?));
    assert_greeted([start("")], 1);
    assert_greeted([start("SPMD_SIZE=1")], 1);
    assert_failed(start("SPMD_SIZE=3"), "spmd run -n 3");
}

#[test]
#[cfg(feature = "mem")]
fn on_threads_all_results_are_collected_and_a_failure_has_its_kind() {
    as_program(|| {
        let results = spmd::run_collect(Options::default(), |world| Ok(10 * world.rank()))?;
        assert_eq!(results, [(0, 0), (1, 10), (2, 20)]);

        let kind = |body: fn(&mut World<AnyTransport>) -> Result<(), BoxError>| {
            spmd::run(body).unwrap_err().kind()
        };
        let mismatch = kind(|world| Ok(world.broadcast(world.rank(), &mut [0])?));
        assert_eq!(mismatch, Some(spmd::ErrorKind::Mismatch));
        let wrapped = kind(|world| Err(Context(world.send(9, 0, &[0]).unwrap_err()).into()));
        assert_eq!(wrapped, Some(spmd::ErrorKind::InvalidArgument));
        let own =
            kind(|world| if world.rank() == 1 { Err("no input".into()) } else { greet(world) });
        assert_eq!(own, None);
        Ok(())
    });
    assert_greeted([start("SPMD_SIZE=3")], 0);

    #[derive(Debug, thiserror::Error)]
    #[error("cannot send the mesh")]
    struct Context(#[source] spmd::Error);
}

#[test]
fn a_launcher_that_shows_only_a_rank_is_an_error_that_says_what_to_set() {
    program(greet);
    for variable in ["PMIX_RANK", "PMI_RANK", "PALS_RANKID", "FLUX_TASK_RANK", "JSM_NAMESPACE_RANK"]
    {
        assert_failed(start(&format!("{variable}=1")), "SPMD_SIZE, and SPMD_ADDR");
    }
}

#[test]
fn nonsense_in_any_variable_is_an_error_that_names_it() {
    program(greet);
    let names = "SIZE RANK ADDR SECRET_FILE ALLOW_UNAUTHENTICATED TIMEOUT LIVENESS TOPOLOGY SHM TLS \
        WARN_AFTER STRICT";
    for name in names.split(' ') {
        assert_failed(start(&format!("SPMD_{name}=what")), &format!("SPMD_{name} is \"what\""));
    }
}

#[test]
#[cfg(feature = "mem")]
fn the_environment_overrides_the_timeout_and_keeps_the_other_options() {
    let options = Options::default().timeout(Some(10 * WATCHDOG)).max_message(4);
    program_with(options, |world| {
        assert_eq!(world.send(0, 0, &[0_u64]).unwrap_err().kind(), spmd::ErrorKind::TooLarge);
        if world.rank() == 0 {
            println!("{:?}", world.barrier().unwrap_err().kind());
            std::process::exit(1);
        }
        thread::sleep(WATCHDOG);
        Ok(())
    });
    assert_failed(start("SPMD_SIZE=2;SPMD_TIMEOUT=50ms"), "Timeout");
}

#[test]
#[cfg(feature = "mem")]
fn the_environment_turns_strict_mode_on_and_off() {
    let is_strict = std::env::var_os("TEST_STRICT").is_some();
    program_with(Options::default().strict(is_strict), |world| {
        if world.rank() == 0 {
            return Ok(world.barrier()?);
        }
        Ok(world.barrier()?)
    });
    assert_greeted([start("SPMD_SIZE=2"), start("SPMD_SIZE=2;TEST_STRICT=1;SPMD_STRICT=off")], 0);
    assert_failed(start("SPMD_SIZE=2;SPMD_STRICT=On"), "barrier");
    assert_failed(start("SPMD_SIZE=2;TEST_STRICT=1"), "barrier");
}

#[test]
#[cfg(feature = "mem")]
fn the_environment_brings_a_warning_forward() {
    program(|world| {
        if world.rank() == 1 {
            thread::sleep(WATCHDOG);
        }
        Ok(world.barrier()?)
    });
    let process = start("SPMD_SIZE=2;SPMD_WARN_AFTER=50ms");
    // The default would take twice this time.
    let deadline = Instant::now() + Duration::from_secs(30);
    while !fs::read_to_string(&process.output).unwrap().contains("rank 1") {
        assert!(Instant::now() < deadline, "no warning names the late rank");
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
#[cfg(feature = "mem")]
fn threads_transpose_blocks_that_pass_the_pending_limits() {
    program(transpose);
    assert_greeted([start("SPMD_SIZE=2")], 2);
}

#[test]
#[cfg(not(feature = "tcp"))]
fn without_tcp_a_launcher_is_an_error_that_names_the_feature() {
    program(greet);
    let launchers = [
        "SPMD_RANK=1;SPMD_SIZE=2;SPMD_ADDR=localhost:1",
        "TORCHELASTIC_RUN_ID=none;RANK=1;WORLD_SIZE=2",
        "OMPI_COMM_WORLD_RANK=1;OMPI_COMM_WORLD_SIZE=2",
        "PMI_RANK=1;PMI_SIZE=2",
        "SLURM_PROCID=1;SLURM_STEP_NUM_TASKS=2",
    ];
    for variables in launchers {
        assert_failed(start(variables), "feature \"tcp\"");
    }
}

#[test]
#[cfg(all(feature = "mem", target_os = "linux"))]
fn threads_that_a_launcher_has_bound_to_one_core_are_warned_of() {
    program(greet);
    let cores = spmd_host::allowed_cores();
    let bound = format!("taskset -c {}", cores[0]);
    let output = |variables| start_under(&bound, variables).finish().1;
    let cases = [
        ("OMPI_COMM_WORLD_RANK=0;OMPI_COMM_WORLD_SIZE=1;SPMD_SIZE=2", "--bind-to none"),
        ("SLURM_PROCID=0;SLURM_STEP_NUM_TASKS=1;SPMD_SIZE=3", "-c 3"),
    ];
    for (variables, advice) in cases {
        let output = output(variables);
        let warnings = output.matches(&format!("share the CPUs [{}]", cores[0])).count();
        assert!(cores.len() == 1 || (warnings == 1 && output.contains(advice)), "{output}");
    }
    for variables in ["SPMD_SIZE=2", "OMPI_COMM_WORLD_RANK=0;OMPI_COMM_WORLD_SIZE=1;SPMD_SIZE=1"] {
        assert!(!output(variables).contains("warning"));
    }
}

fn greet(world: &mut World<AnyTransport>) -> Result<(), BoxError> {
    let size = world.all_reduce_scalar(1_u64, spmd::op::Sum)?;
    println!("rank {} of {size}", world.rank());
    Ok(())
}

/// Two ranks trade the blocks off the diagonal of a matrix, each of which is larger than the 64 MiB
/// that a rank holds by default. Both send first, which blocking calls could not.
#[cfg(any(feature = "mem", all(feature = "tcp", target_os = "linux")))]
fn transpose(world: &mut World<AnyTransport>) -> Result<(), BoxError> {
    const ORDER: usize = 5800;
    const SIDE: usize = ORDER / 2;
    let (rank, other) = (world.rank(), 1 - world.rank());
    let entry = |row: usize, column: usize| (row * ORDER + column) as f64;
    let places = || (0..SIDE).flat_map(|i| (0..SIDE).map(move |j| (i, j)));
    let ours: Vec<_> = places().map(|(i, j)| entry(rank * SIDE + j, other * SIDE + i)).collect();
    assert!(size_of_val(&ours[..]) > 64 << 20);

    let theirs = world.overlap(|ops| {
        let sent = ops.send(other, 0, ours);
        let received = ops.recv::<f64>(other, 0);
        sent.wait()?;
        received.wait()
    })?;
    assert!(theirs.into_iter().eq(places().map(|(i, j)| entry(other * SIDE + j, rank * SIDE + i))));
    greet(world)
}
