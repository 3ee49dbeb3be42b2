//! Jobs of processes on loopback. Only Linux lets a test hold a port for them in this simple way.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};

use rustix::process::{Resource, Rlimit, Signal, getpid, getrlimit, kill_process, setrlimit};
use socket2::{Domain, Socket, Type};

use tempfile::NamedTempFile;

use super::*;

/// A job started by hand, on a port that no other test can be given.
pub(crate) struct Job {
    pub(crate) variables: String,
    _port: Socket,
}

impl Job {
    pub(crate) fn new(size: usize, host: &str) -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)).into()).unwrap();
        let port = socket.local_addr().unwrap().as_socket().unwrap().port();
        Self { variables: format!("SPMD_SIZE={size};SPMD_ADDR={host}:{port}"), _port: socket }
    }

    pub(crate) fn start(&self, rank: usize, more: &str) -> Process {
        start(&format!("{};SPMD_RANK={rank};{more}", self.variables))
    }
}

#[test]
fn ranks_started_by_hand_meet_in_every_topology() {
    program(greet);
    for (topology, host) in [("Auto", "127.0.0.1"), ("STAR", "LocalHost"), ("mesh", "localhost")] {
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
    fs::write(&file, " Open Sesame \r\n").unwrap();
    let job = Job::new(2, "localhost");
    let first = job.start(0, &format!("SPMD_SECRET_FILE={}", file.path().display()));
    assert_failed(job.start(1, "SPMD_SECRET=open sesame"), "secret");
    assert_greeted([first, job.start(1, "SPMD_SECRET=Open Sesame")], 2);
}

#[test]
fn under_a_name_rank_0_listens_everywhere_with_any_secret_or_none() {
    program(greet);
    // Rank 0 never looks the name up, and its joiner is told a loopback address.
    let job = Job::new(2, "not-yet-known.invalid");
    let port = job.variables.rsplit(':').next().unwrap();
    for key in ["", "SPMD_SECRET=key", "SPMD_ALLOW_UNAUTHENTICATED=Yes"] {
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

#[test]
fn kubeflow_flux_and_jsrun_make_one_world() {
    program(greet);
    let job = Job::new(3, "localhost");
    let port = job.variables.rsplit(':').next().unwrap();
    let pods = format!("PET_NNODES=3;PET_MASTER_ADDR=127.0.0.1;PET_MASTER_PORT={port}");
    let launchers = [
        format!("{pods};PET_NPROC_PER_NODE=auto;PET_NODE_RANK=#"),
        format!(
            "{pods};PET_NODE_RANK=#;RANK=#;WORLD_SIZE=6;MASTER_ADDR=127.0.0.1;MASTER_PORT={port}"
        ),
        format!("FLUX_JOB_ID={port};FLUX_JOB_NNODES=1;FLUX_JOB_SIZE=3;FLUX_TASK_RANK=#"),
        format!(
            "LSB_JOBID={port};JSM_NAMESPACE_SIZE=3;JSM_NAMESPACE_LOCAL_SIZE=3;JSM_NAMESPACE_RANK=#"
        ),
    ];
    for variables in launchers {
        assert_greeted(["2", "1", "0"].map(|rank| start(&variables.replace('#', rank))), 3);
    }
    assert_failed(start("JSM_NAMESPACE_RANK=0;JSM_NAMESPACE_SIZE=3"), "set SPMD_ADDR");
}

#[test]
fn the_number_of_descriptors_that_an_error_asks_for_is_enough() {
    program(greet);
    for (size, limit, settings) in [(6, 16, ""), (6, 13, "SPMD_SHM=off"), (12, 20, "")] {
        let run = |limit: u32| {
            let (job, prefix) = (Job::new(size, "localhost"), format!("prlimit --nofile={limit}"));
            let variables = format!("{};{settings}", job.variables);
            let start = |rank| start_under(&prefix, &format!("{variables};SPMD_RANK={rank}"));
            (Vec::from_iter((0..size).map(start)), job)
        };
        let (mut ranks, _job) = run(limit);
        let (success, output) = ranks.remove(0).finish();
        drop(ranks);
        // A rank that lacks descriptors for shared memory may do with TCP.
        if !success {
            let need = output.split(' ').skip_while(|&word| word != "needs").nth(1);
            let need = need.and_then(|need| need.parse().ok()).expect(&output);
            assert!(need > limit, "{output}");
            let (ranks, _job) = run(need);
            assert_greeted(ranks, size);
        }
    }
}

#[test]
fn an_error_in_the_close_that_run_makes_names_the_line_of_the_program() {
    as_program(|| {
        let unreceived = |world: &mut World<AnyTransport>| {
            if world.rank() == 1 {
                world.send(0, 0, &[0_u8])?;
            }
            Ok(world.barrier()?)
        };
        println!("expected {}:{}", file!(), line!() + 1);
        Ok(spmd::run_with(Options::default().strict(true), unreceived)?)
    });
    let job = Job::new(2, "localhost");
    let _sender = job.start(1, "");
    let on_threads = cfg!(feature = "mem").then(|| start("SPMD_SIZE=2"));
    for process in [job.start(0, "")].into_iter().chain(on_threads) {
        let (success, output) = process.finish();
        let line = output.lines().find_map(|line| line.strip_prefix("expected ")).unwrap();
        assert!(!success && output.matches(line).count() > 1, "{output}");
    }
}
