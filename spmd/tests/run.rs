//! `spmd::run` in real processes, under each set of features.
//!
//! The environment belongs to the whole process, so each test starts itself again with its own.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use spmd::{AnyTransport, BoxError, Options, World};
use tempfile::NamedTempFile;

const WATCHDOG: Duration = Duration::from_secs(120);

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

/// Only Linux lets a test hold a port for another process in this simple way.
#[cfg(all(feature = "tcp", target_os = "linux"))]
mod processes {
    use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};

    use rustix::process::{Resource, Rlimit, Signal, getpid, getrlimit, kill_process, setrlimit};
    use socket2::{Domain, Socket, Type};

    use super::*;

    /// A job started by hand, on a port that no other test can be given.
    struct Job {
        variables: String,
        _port: Socket,
    }

    impl Job {
        fn new(size: usize, host: &str) -> Self {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            socket.set_reuse_address(true).unwrap();
            socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)).into()).unwrap();
            let port = socket.local_addr().unwrap().as_socket().unwrap().port();
            Self { variables: format!("SPMD_SIZE={size};SPMD_ADDR={host}:{port}"), _port: socket }
        }

        fn start(&self, rank: usize, more: &str) -> Process {
            start(&format!("{};SPMD_RANK={rank};{more}", self.variables))
        }
    }

    #[test]
    fn ranks_started_by_hand_meet_in_every_topology() {
        program(greet);
        for (topology, host) in
            [("Auto", "127.0.0.1"), ("STAR", "LocalHost"), ("mesh", "localhost")]
        {
            let job = Job::new(3, host);
            let more = format!("SPMD_TOPOLOGY={topology};SPMD_LIVENESS=off;SPMD_TIMEOUT=10m");
            assert_greeted([2, 1, 0].map(|rank| job.start(rank, &more)), 3);
        }
    }

    #[test]
    fn a_launcher_that_shows_only_a_rank_needs_the_size_and_the_address() {
        program(greet);
        let job = Job::new(3, "localhost");
        assert_greeted([0, 1, 2].map(|r| start(&format!("{};PMIX_RANK={r}", job.variables))), 3);
    }

    #[test]
    fn pytorchs_four_variables_make_one_world() {
        program(greet);
        let job = Job::new(3, "localhost");
        let port = job.variables.rsplit(':').next().unwrap();
        let variables = format!("WORLD_SIZE=3;MASTER_ADDR=127.0.0.1;MASTER_PORT={port}");
        assert_greeted([2, 1, 0].map(|rank| start(&format!("{variables};RANK={rank}"))), 3);
    }

    #[test]
    fn a_job_whose_first_port_is_taken_by_another_job_or_a_service_forms_on_the_next() {
        program(greet);
        let rank = |rank, port: &str| {
            start(&format!("RANK={rank};WORLD_SIZE=2;MASTER_ADDR=127.0.0.1;MASTER_PORT={port}"))
        };
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = silent.local_addr().unwrap().port().to_string();
        assert_greeted([rank(1, &port), rank(0, &port)], 2);

        let other = Job::new(3, "127.0.0.1");
        let (root, port) = (other.start(0, ""), other.variables.rsplit(':').next().unwrap());
        let deadline = Instant::now() + WATCHDOG;
        while TcpStream::connect(format!("127.0.0.1:{port}")).is_err() {
            assert!(Instant::now() < deadline, "the other job does not listen");
            thread::sleep(Duration::from_millis(5));
        }
        assert_greeted([rank(1, port), rank(0, port)], 2);
        assert_greeted([root, other.start(1, ""), other.start(2, "")], 3);
    }

    #[test]
    fn a_low_soft_limit_on_descriptors_is_raised() {
        as_program(|| {
            let limit = Rlimit { current: Some(8), ..getrlimit(Resource::Nofile) };
            setrlimit(Resource::Nofile, limit)?;
            Ok(spmd::run(greet)?)
        });
        let job = Job::new(8, "localhost");
        assert_greeted((0..8).map(|rank| job.start(rank, "")).collect::<Vec<_>>(), 8);
    }

    #[test]
    fn processes_transpose_blocks_that_pass_the_pending_limits() {
        program(transpose);
        let job = Job::new(2, "localhost");
        assert_greeted([0, 1].map(|rank| job.start(rank, "")), 2);
    }

    #[test]
    fn the_topology_decides_how_many_links_a_rank_has() {
        program(|world| {
            let files =
                fs::read_dir("/proc/self/fd")?.filter_map(|fd| fd.ok()?.path().read_link().ok());
            let sockets = files.filter(|file| file.to_string_lossy().starts_with("socket:"));
            println!("sockets {}", sockets.count());
            Ok(world.barrier()?)
        });
        let sockets_of_rank_3 = |topology| {
            let job = Job::new(4, "localhost");
            let ranks = [0, 1, 2, 3].map(|rank| job.start(rank, topology));
            let [.., (_, output)] = ranks.map(Process::finish);
            let count = output.lines().find_map(|line| line.strip_prefix("sockets "));
            count.expect(&output).parse::<usize>().unwrap()
        };
        assert_eq!(
            sockets_of_rank_3("SPMD_TOPOLOGY=mesh;SPMD_SHM=off"),
            sockets_of_rank_3("SPMD_TOPOLOGY=star") + 2
        );
    }

    #[test]
    #[cfg(feature = "tls")]
    fn a_rank_with_tls_joins_only_another_with_tls() {
        program(greet);
        let job = Job::new(2, "localhost");
        let start =
            |rank, tls| job.start(rank, &format!("SPMD_SECRET=sixteen bytes...;SPMD_TLS={tls}"));
        let first = start(0, "on");
        assert_failed(start(1, "off"), "it uses TLS");
        assert_greeted([first, start(1, "on")], 2);
    }

    #[test]
    fn a_secret_in_a_file_equals_one_in_a_variable_and_another_is_refused() {
        program(greet);
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, "Open Sesame\r\n").unwrap();
        let job = Job::new(2, "localhost");
        let first = job.start(0, &format!("SPMD_SECRET_FILE={}", file.path().display()));
        assert_failed(job.start(1, "SPMD_SECRET=open sesame"), "secret");
        assert_greeted([first, job.start(1, "SPMD_SECRET=Open Sesame")], 2);
    }

    #[test]
    fn under_a_name_rank_0_listens_everywhere_so_it_needs_a_secret_or_leave() {
        program(greet);
        // Rank 0 never looks the name up, and its joiner is told a loopback address.
        let job = Job::new(2, "not-yet-known.invalid");
        assert_failed(job.start(0, ""), "SPMD_SECRET");
        let port = job.variables.rsplit(':').next().unwrap();
        for key in ["SPMD_SECRET=key", "SPMD_ALLOW_UNAUTHENTICATED=Yes"] {
            let joiner = job.start(1, &format!("SPMD_ADDR=127.0.0.2:{port};{key}"));
            assert_greeted([job.start(0, key), joiner], 2);
        }
    }

    #[test]
    fn the_liveness_finds_a_frozen_rank() {
        program(|world| {
            world.barrier()?;
            if world.rank() == 1 {
                kill_process(getpid(), Signal::STOP)?;
            }
            // Without the variable this would be a timeout, well before the default liveness.
            world.set_timeout(Some(Duration::from_secs(30)))?;
            Err(format!("{:?}", world.recv::<u8>(1, 0).unwrap_err().kind()).into())
        });
        let job = Job::new(2, "localhost");
        let _frozen = job.start(1, "");
        assert_failed(job.start(0, "SPMD_LIVENESS=1s"), "Lost");
    }

    #[test]
    fn a_failed_start_says_where_it_looked_and_why() {
        program(greet);
        let job = Job::new(2, "localhost");
        for rank in [0, 1] {
            let (success, output) = job.start(rank, "SPMD_TIMEOUT=0.1").finish();
            assert!(!success && output.contains(&format!("this is rank {rank} of 2")), "{output}");
            assert!(output.contains("address is localhost:") && output.contains("from SPMD_ADDR"));
        }
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = taken.local_addr().unwrap().to_string();
        assert_failed(job.start(0, &format!("SPMD_ADDR={address}")), &address);
    }

    #[test]
    fn torchruns_ranks_are_told_apart_by_their_run_and_not_by_their_restarts() {
        program(greet);
        let job = Job::new(2, "localhost");
        // Each agent counts restarts for itself.
        let torchrun = |rank, run| {
            start(&format!(
                "{};TORCHELASTIC_RUN_ID={run};RANK={rank};WORLD_SIZE=2;\
                 TORCHELASTIC_RESTART_COUNT={rank}",
                job.variables
            ))
        };
        let first = torchrun(0, "ours");
        assert_failed(torchrun(1, "theirs"), "job");
        assert_greeted([first, torchrun(1, "ours")], 2);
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

/// In a process that [`start`] made, runs `body` and exits. In the test itself, does nothing.
fn program(body: fn(&mut World<AnyTransport>) -> Result<(), BoxError>) {
    program_with(Options::default(), body);
}

fn program_with(options: Options, body: fn(&mut World<AnyTransport>) -> Result<(), BoxError>) {
    as_program(|| Ok(spmd::run_with(options, body)?));
}

fn as_program(main: impl FnOnce() -> Result<(), BoxError>) {
    if std::env::var_os("TEST_AS_PROGRAM").is_some() {
        let result = main().inspect_err(|error| println!("{error:?}"));
        std::process::exit(i32::from(result.is_err()));
    }
}

/// Starts the current test again with `NAME=value;...`, and no launcher's variables but those.
fn start(variables: &str) -> Process {
    let output = NamedTempFile::new().unwrap();
    let append = || File::options().append(true).open(&output).unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture", "--quiet"]);
    let families = ["SPMD_", "OMPI_", "PMI", "SLURM_", "TORCHELASTIC_"];
    for (name, _) in std::env::vars_os() {
        if families.iter().any(|family| name.to_string_lossy().starts_with(family)) {
            command.env_remove(name);
        }
    }
    command
        .env("TEST_AS_PROGRAM", "1")
        .envs(variables.split(';').filter_map(|v| v.split_once('=')));
    let child = command.stdin(Stdio::null()).stdout(append()).stderr(append()).spawn().unwrap();
    Process { child, output }
}

struct Process {
    child: Child,
    output: NamedTempFile,
}

impl Process {
    /// Whether it succeeded, and what it wrote.
    fn finish(mut self) -> (bool, String) {
        let deadline = Instant::now() + WATCHDOG;
        let output = || fs::read_to_string(&self.output).unwrap();
        loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                return (status.success(), output());
            }
            assert!(Instant::now() < deadline, "still running, after:\n{}", output());
            thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
fn assert_greeted(processes: impl IntoIterator<Item = Process>, size: usize) {
    let mut lines = Vec::new();
    for process in processes {
        let (success, output) = process.finish();
        assert!(success, "{output}");
        lines.extend(output.lines().filter(|line| line.starts_with("rank ")).map(str::to_owned));
    }
    let mut expected: Vec<_> = (0..size).map(|rank| format!("rank {rank} of {size}")).collect();
    lines.sort();
    expected.sort();
    assert_eq!(lines, expected);
}

#[track_caller]
fn assert_failed(process: Process, words: &str) {
    let (success, output) = process.finish();
    assert!(!success && output.contains(words), "no failure with {words:?} in:\n{output}");
}
