//! How a job on several hosts ends, and that nothing of it is left.

use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::cluster::Cluster;
use crate::support::programs::{code_of, greet, program};
use crate::support::{Running, assert_gone_within_3_s, eventually, finish, state};

/// Prints its own process id and that of a child. Neither ends when asked.
const STUBBORN: &str = "trap '' INT TERM HUP; sleep 600 & echo $$; echo $!; wait";

#[test]
#[ignore = "needs root and sshd"]
fn the_first_cause_is_named_and_shown_once() {
    let failing = program(|| {
        let code = code_of(spmd::run(|world| match world.rank() {
            3 => Err("no input".into()),
            _ => Ok(world.barrier()?),
        }));
        if std::env::var("SPMD_RANK").unwrap() != "3" {
            return code;
        }
        thread::sleep(Duration::from_millis(200));
        7
    });
    let cluster = Cluster::new();
    let run = finish(cluster.run("--hosts a:2,b:2,localhost").args(failing))
        .failed_with(7, "spmd: rank 3 exited with code 7");
    assert_eq!(run.stderr.matches("no input").count(), 1, "{run}");
}

#[test]
#[ignore = "needs root and sshd"]
fn signals_reach_every_rank_and_a_suspension_may_outlast_the_liveness() {
    let cluster = Cluster::new();
    let text = "trap 'echo usr1' USR1; trap 'echo term; exit 0' TERM
        (trap '' USR1; echo $$; exec sleep 600) & while :; do wait; done";
    let launcher = Running::start(cluster.script("--hosts a,b", text).env("SPMD_LIVENESS", "2s"));
    let pids = launcher.pids(2);
    launcher.signal(Signal::TSTP);
    eventually("all stop", || pids.iter().all(|&pid| state(pid) == Some('T')));
    thread::sleep(Duration::from_millis(2500));
    launcher.signal(Signal::CONT);
    launcher.signal(Signal::USR1);
    assert_eq!([launcher.line(), launcher.line()], ["usr1"; 2]);
    launcher.signal(Signal::TERM);
    let run = launcher.finish().failed_with(143, "spmd: interrupted by SIGTERM");
    assert_eq!(run.stdout, "term\nterm\n");
}

#[test]
#[ignore = "needs root and sshd"]
fn a_killed_launcher_leaves_no_rank_and_no_copy() {
    let cluster = Cluster::new();
    let launcher = Running::start(&mut cluster.script("--hosts a:2,b --copy", STUBBORN));
    let pids = launcher.pids(6);
    assert_ne!(cluster.on("b", "ls /run/tmp/*/sh"), "");
    launcher.signal(Signal::KILL);
    assert_gone_within_3_s(&pids);
    cluster.await_no_copies();
}

#[test]
#[ignore = "needs root and sshd"]
fn a_cut_link_ends_both_sides_and_leaves_no_copy() {
    let cluster = Cluster::new();
    let mut launcher = cluster.script("--hosts a,b --copy --grace 0", STUBBORN);
    let launcher = Running::start(launcher.env("SPMD_LIVENESS", "2s"));
    let pids = launcher.pids(4);
    cluster.on("login", "ip link set b0 nomaster");
    let run = launcher.finish().failed_with(1, "spmd: rank 1 was lost with its host");
    assert!(run.stderr.starts_with("spmd: host b: no sign of life for 2s\n"), "{run}");
    assert_gone_within_3_s(&pids);
    cluster.await_no_copies();
}

#[test]
#[ignore = "needs root and sshd"]
fn a_host_whose_agent_is_killed_is_dialled_again() {
    let cluster = Cluster::new();
    let text = r#"[ "$SPMD_RANK" = 1 ] || exit 0; [ "$SPMD_RESTART" = 0 ] || exec echo again
        echo $PPID; echo $$; exec sleep 600"#;
    for option in ["--restarts", "--respawn"] {
        let mut launcher = cluster.script(&format!("--hosts a,b --copy {option} 1"), text);
        let launcher = Running::start(&mut launcher);
        let pids = launcher.pids(2);
        kill_process(Pid::from_raw(pids[0]).unwrap(), Signal::KILL).unwrap();
        let run = launcher.finish().succeeded();
        assert!(run.stdout == "again\n" && run.stderr.contains("rank 1 was lost with"), "{run}");
        assert_gone_within_3_s(&pids);
        cluster.await_no_copies();
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn the_last_rank_goes_on_when_one_on_another_host_is_seen_to_die() {
    let outliving = program(|| {
        code_of(spmd::run_with(spmd::Options::default().recoverable(true), |world| {
            if world.rank() == 0 {
                kill_process(rustix::process::getpid(), Signal::KILL)?;
            }
            world.barrier().unwrap_err();
            assert_eq!(world.recover()?, [0]);
            greet(world)
        }))
    });
    let cluster = Cluster::new();
    finish(cluster.run("--hosts a,b --keep-going").args(outliving)).greeted(&[1]);
}

#[test]
#[ignore = "needs root and sshd"]
fn a_job_outlasts_an_earlier_one_whatever_ssh_is_configured_to_share_or_run() {
    let cluster = Cluster::new();
    let settings = "Host *\nControlMaster auto\nControlPath /run/%h\nRemoteCommand false";
    cluster.on("login", &format!("echo '{settings}' >>/etc/ssh/ssh_config"));
    let [earlier, later] = [(); 2].map(|()| {
        let text = "trap 'exit 0' USR1; sleep 600 >/dev/null 2>&1 & echo ready; wait";
        let job = Running::start(&mut cluster.script("--hosts a", text));
        assert_eq!(job.line(), "ready");
        job
    });
    for job in [earlier, later] {
        job.signal(Signal::USR1);
        job.finish().succeeded();
    }
}
