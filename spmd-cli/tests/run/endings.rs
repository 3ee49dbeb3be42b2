//! How a job under `spmd run` ends: by a failure, by a signal, or with the launcher's death.

use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::let_commands_be_interrupted;
use crate::support::{
    Running, SPMD, assert_gone_within_3_s, command, eventually, exit_of, finish, script, spmd_run,
    state,
};

/// Prints its own process id and that of a child. Neither ends when asked.
const STUBBORN: &str = "trap '' INT TERM HUP; sleep 600 & echo $$; echo $!; wait";

#[test]
fn a_failed_rank_gives_its_code_and_name_and_the_rest_are_ended() {
    let text = format!(r#"if [ "$SPMD_RANK" = 0 ]; then read -r _; exit 7; fi; {STUBBORN}"#);
    let mut launcher = Running::start(script(3, &text).stdin(Stdio::piped()));
    let pids = launcher.pids(4);
    drop(launcher.child.stdin.take());
    launcher.finish().failed_with(7, "spmd: rank 0 exited with code 7");
    assert_gone_within_3_s(&pids);
}

#[test]
fn the_others_get_a_moment_to_report_and_are_then_asked_to_end() {
    let text = r#"if [ "$SPMD_RANK" = 0 ]; then read -r _; exit 7; fi
        trap 'echo asked; exit 1' TERM; echo ready; sleep 0.3; echo reported; sleep 600 & wait"#;
    let mut launcher = Running::start(script(2, text).stdin(Stdio::piped()));
    assert_eq!(launcher.line(), "ready");
    drop(launcher.child.stdin.take());
    let run = launcher.finish().failed_with(7, "spmd: rank 0 exited with code 7");
    assert_eq!(run.stdout, "reported\nasked\n");
}

#[test]
fn a_rank_killed_by_a_signal_is_named_with_it() {
    finish(&mut script(3, r#"[ "$SPMD_RANK" != 2 ] || kill -s KILL $$"#))
        .failed_with(137, "spmd: rank 2 was killed by SIGKILL");
}

#[test]
fn a_rank_that_ends_well_leaves_the_others_all_their_time() {
    let run = finish(&mut script(2, r#"[ "$SPMD_RANK" = 0 ] || { sleep 3; echo done; }"#));
    assert_eq!((&*run.stdout, &*run.stderr, run.status.code()), ("done\n", "", Some(0)));
}

#[test]
fn a_killed_launcher_leaves_no_rank_nor_child_of_one() {
    let launcher = Running::start(&mut script(4, STUBBORN));
    let pids = launcher.pids(8);
    launcher.signal(Signal::KILL);
    assert_gone_within_3_s(&pids);
}

#[test]
#[cfg(target_os = "linux")]
fn a_killed_launcher_leaves_no_rank_that_made_its_own_process_group() {
    let launcher = Running::start(spmd_run(3).args(["timeout", "600", "sh", "-c", STUBBORN]));
    let pids = launcher.pids(6);
    launcher.signal(Signal::KILL);
    assert_gone_within_3_s(&pids);
}

#[test]
fn a_launcher_that_is_killed_after_an_interrupt_leaves_no_rank() {
    let_commands_be_interrupted();
    let text = "trap 'echo 0' INT; echo $$; while :; do sleep 600 & wait; done";
    let launcher = Running::start(&mut script(1, text));
    let pids = launcher.pids(1);
    launcher.signal(Signal::INT);
    assert_eq!(launcher.line(), "0");
    launcher.signal(Signal::KILL);
    assert_gone_within_3_s(&pids);
}

#[test]
fn an_interrupted_launcher_ends_ranks_that_ignore_it() {
    let_commands_be_interrupted();
    let launcher = Running::start(&mut script(3, STUBBORN));
    let pids = launcher.pids(6);
    launcher.signal(Signal::INT);
    let run = launcher.finish();
    assert_eq!(run.status.signal(), Some(libc::SIGINT), "{run}");
    assert_eq!(run.stderr, "spmd: interrupted by SIGINT\n");
    assert_gone_within_3_s(&pids);
}

#[test]
fn signals_reach_every_rank() {
    let text = "trap 'echo usr1' USR1; trap 'echo term; exit 0' TERM
        (trap '' USR1; echo ready; exec sleep 600) & while :; do wait; done";
    let launcher = Running::start(&mut script(2, text));
    assert_eq!([launcher.line(), launcher.line()], ["ready"; 2]);
    launcher.signal(Signal::USR1);
    assert_eq!([launcher.line(), launcher.line()], ["usr1"; 2]);
    launcher.signal(Signal::TERM);
    let run = launcher.finish().failed_with(143, "spmd: interrupted by SIGTERM");
    assert_eq!(run.stdout, "term\nterm\n");
}

#[test]
fn suspending_the_launcher_suspends_the_job() {
    let launcher = Running::start(&mut script(2, "echo $$; exec sleep 600"));
    let mut pids = launcher.pids(2);
    pids.push(launcher.child.id().try_into().unwrap());
    launcher.signal(Signal::TSTP);
    eventually("all stop", || pids.iter().all(|&pid| state(pid) == Some('T')));
    launcher.signal(Signal::CONT);
    eventually("all go on", || pids.iter().all(|&pid| state(pid).is_some_and(|s| s != 'T')));
}

#[test]
fn under_nohup_a_hang_up_ends_nothing() {
    let mut nohup = command("nohup");
    nohup.args([SPMD, "run", "-n", "1", "sh", "-c", "echo ready; kill -s HUP $$; cat"]);
    let mut launcher = Running::start(nohup.stdin(Stdio::piped()));
    assert_eq!(launcher.line(), "ready");
    launcher.signal(Signal::HUP);
    drop(launcher.child.stdin.take());
    launcher.finish().succeeded();
}

#[test]
fn what_a_rank_leaves_in_the_background_ends_with_the_job() {
    let launcher = Running::start(&mut script(2, "sleep 600 & echo $!"));
    let pids = launcher.pids(2);
    launcher.finish().succeeded();
    assert_gone_within_3_s(&pids);
}

#[test]
#[cfg(target_os = "linux")]
fn a_daemon_that_keeps_the_output_open_does_not_hold_the_launcher() {
    let text = "setsid sh -c 'echo $$; exec sleep 600' & read -r _; printf last";
    let mut launcher = Running::start(script(1, text).stdin(Stdio::piped()));
    let daemon = Pid::from_raw(launcher.pids(1)[0]).unwrap();
    drop(launcher.child.stdin.take());
    let run = launcher.finish();
    kill_process(daemon, Signal::KILL).unwrap();
    assert_eq!(run.succeeded().stdout, "last\n");
}

#[test]
fn a_launcher_whose_output_nobody_takes_can_still_be_ended() {
    let mut launcher =
        spmd_run(2).arg("yes").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    launcher.stdout.as_mut().unwrap().read_exact(&mut [0; 2]).unwrap();
    kill_process(Pid::from_child(&launcher), Signal::TERM).unwrap();
    assert_eq!(exit_of(&mut launcher).code(), Some(143));
}

#[test]
fn a_signal_that_was_ignored_stays_ignored() {
    // A script's `&` does this to a command, as `nohup` does with `SIGHUP`.
    let ignoring = r#"trap '' INT QUIT; exec "$0" run -n 1 --grace 0 sh -c "$1""#;
    let rank = "kill -s INT $$; echo ready; cat; sleep 0.2; echo done";
    let mut shell = command("sh");
    let mut launcher =
        Running::start(shell.args(["-c", ignoring, SPMD, rank]).stdin(Stdio::piped()));
    assert_eq!(launcher.line(), "ready");
    launcher.signal(Signal::INT);
    launcher.signal(Signal::QUIT);
    drop(launcher.child.stdin.take());
    assert_eq!(launcher.finish().succeeded().stdout, "done\n");
}

#[test]
fn a_longer_grace_period_lets_a_checkpoint_finish() {
    let text = "trap 'sleep 3; echo saved; exit' TERM; sleep 600 & echo ready; wait";
    let launcher = Running::start(spmd_run(1).args(["--grace", "1m", "sh", "-c", text]));
    assert_eq!(launcher.line(), "ready");
    launcher.signal(Signal::TERM);
    let run = launcher.finish().failed_with(143, "spmd: interrupted by SIGTERM");
    assert_eq!(run.stdout, "saved\n");
}

#[test]
fn a_second_signal_cuts_the_grace_period_short() {
    let_commands_be_interrupted();
    let launcher = Running::start(spmd_run(1).args(["--grace", "off", "sh", "-c", STUBBORN]));
    let pids = launcher.pids(2);
    launcher.signal(Signal::TERM);
    launcher.signal(Signal::HUP);
    assert!(!launcher.finish().status.success());
    assert_gone_within_3_s(&pids);
}
