//! What reaches ranks on other hosts, and what comes back.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::cluster::Cluster;
use crate::support::{Running, SPMD, command, exit_of, finish};

#[test]
#[ignore = "needs root and sshd"]
fn arguments_and_variables_arrive_byte_for_byte_and_on_no_command_line() {
    let cluster = Cluster::new();
    let awkward = OsStr::from_bytes(b"-n 'a'  \"$(b)\" `c` \\ * ; !\n\xff");
    let hex: String = awkward.as_bytes().iter().map(|byte| format!("{byte:02x}")).collect();
    let text = r#"for value in "$0" "$MINE" "$SPMD_MINE"; do
            printf %s "$value" | od -An -v -tx1 | tr -d ' \n'; echo
        done
        echo "$# [$1] $GIVEN ${OTHER-unset} $RUST_BACKTRACE"; echo "$SPMD_SECRET"; cat"#;
    let mut launcher = cluster.script("--hosts a -x MINE -x GIVEN=a=b", text);
    launcher.arg(awkward).arg("").env("MINE", awkward).env("SPMD_MINE", awkward);
    launcher.env("OTHER", "x").env("RUST_BACKTRACE", "full").stdin(Stdio::piped());
    let launcher = Running::start(&mut launcher);
    assert_eq!([launcher.line(), launcher.line(), launcher.line()], [&*hex; 3]);
    assert_eq!(launcher.line(), "1 [] a=b unset full");
    let secret = launcher.line();
    let command_lines = finish(command("ps").args(["-Aww", "-o", "args"])).succeeded().stdout;
    assert!(secret.len() == 64 && !command_lines.contains(&secret));
    let mut of_ssh = command_lines.lines().filter(|line| line.starts_with("ssh ")).peekable();
    assert!(of_ssh.peek().is_some() && of_ssh.all(|line| !line.contains("$(b)")));
}

#[test]
#[ignore = "needs root and sshd"]
fn lines_come_out_whole_whatever_a_login_script_prints() {
    let cluster = Cluster::new();
    let noise = r#"printf 'Welcome \377@spmd'; echo "$BASH_EXECUTION_STRING"; echo quota >&2
        (exec 2>&-; while printf 'mail @'; do sleep 0.01; done) &"#;
    cluster.on("b", &format!("cat >/run/home/.bashrc <<'END'\n{noise}\nEND"));
    let text = r#"line=$(head -c 200000 /dev/zero | tr '\0' "$SPMD_RANK")
        for i in 1 2 3; do printf "$line"; sleep 0.02; echo .; done; printf "e$SPMD_RANK" >&2"#;
    for options in ["", "--copy"] {
        let run = finish(&mut cluster.script(&format!("--hosts a,b:2 --prefix {options}"), text));
        let line = |rank: usize| format!("[{rank}] {}.", rank.to_string().repeat(200_000));
        assert!(run.status.success(), "{}", run.stderr);
        assert!(run.sorted_lines() == [0, 0, 0, 1, 1, 1, 2, 2, 2].map(line), "lines were mixed");
        let mut errors: Vec<_> = run.stderr.split_inclusive('\n').collect();
        errors.sort_unstable();
        assert_eq!(errors, ["[0] e0\n", "[1] e1\n", "[2] e2\n"]);
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn input_goes_to_rank_0_and_raw_output_is_exact() {
    let cluster = Cluster::new();
    let through = r#""$0" run --hosts a:2,b --raw cat <"$0" | cmp - "$0""#;
    finish(cluster.enter("login").args(["sh", "-c", through, SPMD])).succeeded();
}

#[test]
#[ignore = "needs root and sshd"]
fn a_restarted_rank_0_reads_on() {
    let cluster = Cluster::new();
    let text = r#"read -r line || exit 0; echo "$SPMD_RESTART $line"; exit 3"#;
    let mut launcher = cluster.script("--hosts a,b --restarts 1 --respawn 1", text);
    let mut launcher = Running::start(launcher.stdin(Stdio::piped()));
    launcher.child.stdin.take().unwrap().write_all(b"one\ntwo\n").unwrap();
    assert_eq!(launcher.finish().succeeded().stdout, "0 one\n1 two\n");
}

#[test]
#[ignore = "needs root and sshd"]
fn output_that_nobody_takes_holds_up_only_the_ranks() {
    let cluster = Cluster::new();
    for is_closed in [true, false] {
        let mut launcher = cluster.run("--hosts a,b yes");
        let mut launcher = launcher.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        launcher.stdout.as_mut().unwrap().read_exact(&mut [0; 2]).unwrap();
        let signal = if is_closed {
            launcher.stdout = None;
            libc::SIGPIPE
        } else {
            kill_process(Pid::from_child(&launcher), Signal::TERM).unwrap();
            libc::SIGTERM
        };
        assert_eq!(exit_of(&mut launcher).code(), Some(128 + signal));
    }
}
