//! Jobs with `SPMD_MPI`, under each MPI library.

mod beside_c;
mod endings;
mod refusals;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use spmd::Options;

use crate::mpi::MPIRUN_FLAGS;
use crate::support::programs::{code_of, greet, greet_around_a_child, program};
use crate::support::{Finished, command, finish};
use crate::{assert_solved, assert_solves, cg, provided, words};

struct Library {
    launcher: String,
    is_open_mpi: bool,
    mpicc: String,
    /// The value of `SPMD_MPI`.
    setting: String,
}

/// Open MPI, MPICH, and if there is one, MPICH's library with the standard ABI.
fn libraries() -> Vec<Library> {
    let library = |launcher, mpicc, setting| Library {
        launcher: provided(launcher),
        is_open_mpi: launcher == "MPIRUN",
        mpicc: provided(mpicc),
        setting,
    };
    let mut all = vec![
        library("MPIRUN", "MPICC_OPEN_MPI", "on".to_owned()),
        library("MPIEXEC", "MPICC_MPICH", "on".to_owned()),
    ];
    let standard = std::env::var("LIBMPI_STANDARD");
    all.extend(standard.map(|path| library("MPIEXEC", "MPICC_STANDARD", path)));
    all
}

impl Library {
    /// The launcher, for that many ranks on this host.
    fn job(&self, size: usize) -> Command {
        self.launcher(&format!("-n {size}"))
    }

    fn launcher(&self, arguments: &str) -> Command {
        let flags = if self.is_open_mpi { MPIRUN_FLAGS } else { "" };
        let mut launcher = words(&self.launcher, &format!("{flags} {arguments}"));
        // Two of Open MPI 4 that start at once race to make one session folder.
        let session = tempfile::tempdir_in("/run").unwrap().keep();
        launcher.env("SPMD_MPI", &self.setting).env("OMPI_MCA_orte_tmpdir_base", session);
        launcher
    }

    /// Compiles a file of the repository into `folder`.
    fn compile(&self, source: &str, flags: &[&str], folder: &Path) -> PathBuf {
        let (mut mpicc, output) = (command(&self.mpicc), folder.join("compiled"));
        // conda-forge's wrappers would look for conda-forge's compiler.
        mpicc.env("OMPI_CC", "cc").env("MPICH_CC", "cc").arg(crate::repository().join(source));
        // Nor do they all tell the program where its library is.
        if let Some(prefix) = self.mpicc.split_once("/bin/").map(|(prefix, _)| prefix) {
            mpicc.arg(format!("-Wl,-rpath,{prefix}/lib"));
        }
        finish(mpicc.args(flags).arg("-o").arg(&output)).succeeded();
        output
    }
}

/// Checks that it succeeded, and that neither MPI nor spmd had anything to say.
#[track_caller]
fn quiet(run: Finished) -> Finished {
    assert!(run.stderr.is_empty() && !run.stdout.contains("UCX"), "{run}");
    run.succeeded()
}

#[test]
#[ignore = "needs both MPIs: run .ci/launchers"]
fn cg_has_the_bits_that_threads_give() {
    for library in libraries() {
        assert_solved(quiet(finish(library.job(4).args(cg()))), 4);
    }
}

#[test]
#[ignore = "needs both MPIs and three hosts: run .ci/launchers"]
fn several_hosts_need_no_address_and_lose_no_message_that_has_to_wait() {
    let crowding = program(|| {
        code_of(spmd::run(|world| {
            let peers = [1, 2].map(|step| (world.rank() + step) % 3);
            for turn in 0..500 {
                peers.iter().try_for_each(|&peer| world.send(peer, 0, &[turn]))?;
            }
            for (peer, turn) in peers.into_iter().flat_map(|peer| (0..500).map(move |n| (peer, n)))
            {
                assert_eq!(world.recv::<i32>(peer, 0)?, [turn]);
            }
            greet(world)
        }))
    });
    for library in libraries() {
        let hosts = match library.is_open_mpi {
            true => "-H n01:2,n02 -n 3 -x SPMD_MPI",
            false => "-hosts n01:2,n02 -n 3",
        };
        // These hosts share their memory and their boot id, so UCX would take them for one.
        let job = || {
            let mut job = library.launcher(hosts);
            job.env("UCX_TLS", "tcp,self");
            job
        };
        assert_solves(&mut job(), 3);
        finish(job().args(&crowding)).greeted(&[3]);
    }
}

/// Except under Open MPI, receives stand ready for only eight peers.
#[test]
#[ignore = "needs both MPIs: run .ci/launchers"]
fn messages_keep_their_order_though_only_some_peers_have_receives_ready() {
    let gathering = program(|| {
        code_of(spmd::run(|world| {
            let message = |source, turn| vec![[source, turn]; [1, 2, 1000, 40_000][turn % 4]];
            for turn in 0..40 {
                if world.rank() > 0 {
                    world.send(0, 0, &message(world.rank(), turn))?;
                    continue;
                }
                for source in 1..world.size() {
                    assert!(world.recv::<[usize; 2]>(source, 0)? == message(source, turn));
                }
            }
            greet(world)
        }))
    });
    for library in libraries().iter().filter(|library| !library.is_open_mpi) {
        quiet(finish(library.job(11).args(&gathering))).greeted(&[11]);
    }
}

#[test]
#[ignore = "needs both MPIs: run .ci/launchers"]
fn the_transport_conforms() {
    let checking = program(|| {
        let connect = || spmd::mpi::connect(&Options::default()).unwrap();
        spmd_testkit::check_rank(connect).inspect_err(|it| eprintln!("{it}")).map_or(1, |()| 0)
    });
    for library in libraries() {
        let run = finish(library.job(3).args(&checking)).succeeded();
        assert!(!run.stderr.contains("left out these cases"), "{run}");
    }
}

#[test]
#[ignore = "needs both MPIs: run .ci/launchers"]
fn the_ranks_use_mpi_for_one_world_after_another() {
    let twice = program(|| {
        let body = |world: &mut spmd::World<_>| {
            assert!(!std::fs::read_to_string("/proc/self/maps")?.contains("/memfd:spmd"));
            spmd::mpi::communicator(world)?;
            let second = spmd::init(Options::default()).unwrap_err().to_string();
            assert!(second.contains("is still open"), "{second}");
            greet(world)
        };
        code_of(spmd::run(body).and_then(|()| spmd::run(body)))
    });
    for library in libraries() {
        quiet(finish(library.job(2).args(&twice))).greeted(&[2, 2]);
    }
}

#[test]
#[ignore = "needs both MPIs: run .ci/launchers"]
fn a_child_of_a_rank_runs_alone() {
    let parent = program(greet_around_a_child);
    for library in libraries() {
        finish(library.job(2).args(&parent)).greeted(&[2]);
    }
}

#[test]
#[ignore = "needs both MPIs: run .ci/launchers"]
fn a_rank_that_waits_or_computes_leaves_its_core_alone() {
    fn cpu_time() -> Duration {
        let nanos = |thread: std::io::Result<std::fs::DirEntry>| -> u64 {
            let text = std::fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap();
            text.split(' ').next().unwrap().parse().unwrap()
        };
        Duration::from_nanos(std::fs::read_dir("/proc/self/task").unwrap().map(nanos).sum())
    }
    let idling = program(|| {
        code_of(spmd::run(|world| {
            world.barrier()?;
            let (start, used) = (Instant::now(), cpu_time());
            if world.rank() == 0 {
                sleep(Duration::from_secs(3));
            }
            world.barrier()?;
            let share = (cpu_time() - used).div_duration_f64(start.elapsed());
            println!("idle rank {}: {:.2}% of a core", world.rank(), 100.0 * share);
            assert!(share < 0.02);
            Ok(())
        }))
    });
    for library in libraries() {
        print!("{}", finish(library.job(2).args(&idling)).succeeded().stdout);
    }
}

#[test]
#[ignore = "needs both MPIs and 2 GiB: run .ci/launchers"]
fn a_message_may_be_longer_than_an_int_counts() {
    const LEN: usize = (1 << 31) + 9;
    let sending = program(|| {
        code_of(spmd::run_with(Options::default().max_message(LEN as u64), |world| {
            // The sender's other pages are never written, so they take no memory.
            let (mut bytes, marks) = (vec![0_u8; LEN], (0..LEN).rev().step_by(1_000_003));
            if world.rank() == 0 {
                marks.for_each(|place| bytes[place] = place as u8 | 1);
                world.send(1, 0, &bytes)?;
            } else {
                world.recv_into(0, 0, &mut bytes)?;
                marks.for_each(|place| assert_eq!(bytes[place], place as u8 | 1));
            }
            greet(world)
        }))
    });
    for library in libraries() {
        quiet(finish(library.job(2).args(&sending))).greeted(&[2]);
    }
}
