//! What `spmd run` gives its ranks, and what it does with their output.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use crate::support::{Running, SPMD, command, eventually, exit_of, finish, script, spmd_run};

#[test]
fn lines_printed_in_pieces_come_out_whole_with_one_prefix() {
    let text = r#"for line in 1 2 3; do
        printf "rank $SPMD_RANK"; printf "e$SPMD_RANK" >&2; sleep 0.02
        printf " line"; sleep 0.02; printf " $line\n"
    done; printf "end $SPMD_RANK""#;
    let run = finish(spmd_run(4).args(["--prefix", "sh", "-c", text])).succeeded();
    for rank in 0..4 {
        let prefix = format!("[{rank}] ");
        let own: Vec<_> = run.stdout.lines().filter_map(|l| l.strip_prefix(&prefix)).collect();
        let line = |number| format!("rank {rank} line {number}");
        assert_eq!(own, [line(1), line(2), line(3), format!("end {rank}")], "{run}");
        assert!(run.stderr.contains(&format!("{prefix}e{rank}e{rank}e{rank}\n")), "{run}");
    }
    assert_eq!((run.stdout.lines().count(), run.stderr.lines().count()), (16, 4), "{run}");
    assert!(run.stdout.ends_with('\n'));
}

#[test]
fn long_lines_on_both_streams_do_not_mix_in_one_pipe() {
    let text = r#"line=$(head -c 200000 /dev/zero | tr '\0' "$SPMD_RANK")
        for i in 1 2 3 4 5; do echo "$line"; echo "$line" >&2; done"#;
    let both = r#""$0" run -n 4 sh -c "$1" 2>&1"#;
    let run = finish(command("sh").args(["-c", both, SPMD, text])).succeeded();
    let expected: Vec<_> = (0..40).map(|line| (line / 10).to_string().repeat(200_000)).collect();
    assert!(run.sorted_lines() == expected, "lines were mixed or lost");
}

#[test]
fn an_endless_line_is_passed_on_and_not_hoarded() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    let mut launcher = script(1, "head -c 20000000 /dev/zero; read -r _ || true");
    launcher.stdin(Stdio::piped()).stdout(File::create(&path).unwrap());
    let mut launcher = launcher.spawn().unwrap();
    eventually("most has arrived", || fs::metadata(&path).unwrap().len() > 15_000_000);
    drop(launcher.stdin.take());
    assert!(exit_of(&mut launcher).success());
    assert_eq!(fs::metadata(&path).unwrap().len(), 20_000_001);
}

#[test]
fn a_reader_that_starts_after_the_ranks_have_ended_loses_nothing() {
    // Each rank's output fits in its own pipe, but not all of it in the launcher's.
    let late = r#""$0" run -n 16 seq 3000 | { sleep 1; wc -l; }"#;
    let run = finish(command("sh").args(["-c", late, SPMD])).succeeded();
    assert_eq!(run.stdout.trim(), "48000");
}

#[test]
fn a_reader_that_goes_away_ends_the_job() {
    let mut launcher =
        spmd_run(2).arg("yes").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    launcher.stdout.take().unwrap().read_exact(&mut [0; 2]).unwrap();
    assert_eq!(exit_of(&mut launcher).code(), Some(128 + libc::SIGPIPE));
}

#[test]
#[cfg(target_os = "linux")]
fn output_that_cannot_be_written_is_a_failure() {
    let run = finish(command("sh").args(["-c", r#""$0" run -n 2 echo x >/dev/full"#, SPMD]));
    assert_eq!(run.status.code(), Some(1), "{run}");
    assert!(run.stderr.contains("cannot write the ranks' output: No space left"), "{run}");
}

#[test]
fn standard_input_goes_to_rank_0_alone() {
    let mut launcher =
        Running::start(script(3, r#"echo "$SPMD_RANK:$(cat)""#).stdin(Stdio::piped()));
    let mut others = [launcher.line(), launcher.line()];
    others.sort();
    assert_eq!(others, ["1:", "2:"]);
    launcher.child.stdin.take().unwrap().write_all(b"typed").unwrap();
    assert_eq!(launcher.finish().succeeded().stdout, "0:typed\n");
}

#[test]
fn arguments_arrive_untouched() {
    let arguments = ["--", "-n", "3", "--prefix", "--help", "", "a  b", "$HOME", "*", "'\"", "--"];
    let expected: String = arguments.iter().map(|argument| format!("<{argument}>")).collect();
    let run = finish(spmd_run(1).args(["printf", "<%s>"]).args(arguments)).succeeded();
    assert_eq!(run.stdout.trim_end(), expected);

    // As a cargo runner gets them: straight after the program.
    for first in ["--", "-n5", "--prefix", "-h"] {
        let run = finish(spmd_run(1).args(["/bin/echo", first, "x"])).succeeded();
        assert_eq!(run.stdout, format!("{first} x\n"));
    }

    let not_text = OsStr::from_bytes(b"\xff\xfe");
    let run = finish(script(1, r#"printf %s "$0" | od -An -tx1"#).arg(not_text)).succeeded();
    assert_eq!(run.stdout.split_whitespace().collect::<Vec<_>>(), ["ff", "fe"]);
}

#[test]
fn each_job_has_its_own_port_and_a_secret_that_no_command_line_shows() {
    let text = r#"echo "$SPMD_SIZE $SPMD_ADDR $SPMD_SECRET ${SPMD_SECRET_FILE-unset}"; cat"#;
    let start = || {
        let mut launcher = script(2, text);
        launcher.env("SPMD_SECRET", "stale").env("SPMD_SECRET_FILE", "stale");
        let launcher = Running::start(launcher.stdin(Stdio::piped()));
        let line = launcher.line();
        assert_eq!(line, launcher.line());
        let words: Vec<_> = line.split(' ').map(str::to_owned).collect();
        assert_eq!((&*words[0], words[2].len(), &*words[3]), ("2", 64, "unset"));
        assert!(words[1].starts_with("127.0.0.1:"));
        (launcher, words)
    };
    let ((_first_job, first), (_second_job, second)) = (start(), start());
    assert_ne!(first[1], second[1]);
    assert_ne!(first[2], second[2]);
    let command_lines = finish(command("ps").args(["-Aww", "-o", "args"])).succeeded().stdout;
    assert!(command_lines.contains("run -n 2") && !command_lines.contains(&first[2]));
}

#[test]
fn more_ranks_than_the_soft_descriptor_limit_allows_all_start() {
    let limited = r#"ulimit -Sn 64; exec "$0" run -n 128 sh -c 'echo $SPMD_RANK'"#;
    let run = finish(command("sh").args(["-c", limited, SPMD])).succeeded();
    let mut ranks: Vec<usize> = run.stdout.lines().map(|line| line.parse().unwrap()).collect();
    ranks.sort_unstable();
    assert_eq!(ranks, Vec::from_iter(0..128));
}

#[test]
fn a_mistake_on_the_command_line_is_one_clear_line() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("solver"), "").unwrap();
    let count = "expected a number of ranks from 1 to 4096";
    let cases: [(&[&str], i32, &str); 14] = [
        (&["-n", "0", "true"], 2, count),
        (&["-n", "-1", "true"], 2, count),
        (&["-n", "four", "true"], 2, count),
        (&["-n", "99999999999999999999", "true"], 2, count),
        (&["-n", "2", "--grace", "-1", "true"], 2, "expected a time such as"),
        (&["-n", "2", "--restarts", "-1", "true"], 2, "expected a whole number"),
        (&["-n", "2", "--raw", "--prefix", "true"], 2, "cannot be used with"),
        (&["-n"], 2, "-n <N>"),
        (&["true"], 2, "not provided: -n <N>"),
        (&["-n", "2"], 2, "not provided: <PROGRAM>"),
        (&["-n", "2", "./absent"], 127, "cannot start ./absent: no such file"),
        (&["-n", "2", "spmd-absent"], 127, "no such program on the PATH"),
        (&["-n", "2", "solver"], 127, "write ./solver"),
        (&["-n", "2", "./solver"], 126, "Permission denied"),
    ];
    for (arguments, code, words) in cases {
        let mut launcher = command(SPMD);
        launcher.arg("run").args(arguments).current_dir(&folder).env("PATH", "/usr/bin:/bin");
        let run = finish(&mut launcher);
        assert_eq!((run.status.code(), run.stderr.lines().count()), (Some(code), 1), "{run}");
        assert!(run.stderr.starts_with("spmd: ") && run.stderr.contains(words), "{run}");
    }
}

/// `script` of util-linux runs a command on a terminal of its own.
#[test]
#[cfg(target_os = "linux")]
fn on_a_terminal_a_prompt_shows_and_rank_0_reads_the_answer() {
    let folder = tempfile::tempdir().unwrap();
    let screen = folder.path().join("screen");
    let dialogue = r#""$LAUNCHER" run -n 1 sh -c 'printf "name? "; read -r name; echo "hi $name"'"#;
    let mut terminal = command("script");
    terminal.args(["-qec", dialogue, "/dev/null"]).env("LAUNCHER", SPMD).env("SHELL", "/bin/sh");
    terminal.stdin(Stdio::piped()).stdout(File::create(&screen).unwrap());
    let mut terminal = terminal.spawn().unwrap();
    eventually("the prompt shows", || fs::read_to_string(&screen).unwrap().contains("name? "));
    let mut keyboard = terminal.stdin.take().unwrap();
    keyboard.write_all(b"Ada\n").unwrap();
    assert!(exit_of(&mut terminal).success());
    assert!(fs::read_to_string(&screen).unwrap().contains("hi Ada"));
}

#[test]
fn the_other_stream_adds_no_byte_within_a_long_line() {
    let text = r#"for i in 1 2 3 4 5 6 7 8; do
        if [ "$SPMD_RANK" = 0 ]; then head -c 2097152 /dev/zero; else echo "$i" >&2; fi; sleep 0.02
    done"#;
    let run = finish(&mut script(2, text));
    assert!(run.status.success() && run.stderr.lines().count() == 8);
    assert_eq!(run.stdout.find('\n'), Some(16 << 20));
}

#[test]
fn a_progress_line_reaches_a_log_file_while_the_job_runs() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    let mut launcher = script(1, r"printf '\r10%%\r20%%'; read -r _; printf '\r100%%\n'");
    let launcher = launcher.stdin(Stdio::piped()).stdout(File::create(&log).unwrap());
    let mut launcher = launcher.spawn().unwrap();
    eventually("the line shows", || fs::read(&log).unwrap() == b"\r10%\r20%");
    drop(launcher.stdin.take());
    assert!(exit_of(&mut launcher).success());
    assert_eq!(fs::read(&log).unwrap(), b"\r10%\r20%\r100%\n");
}

#[test]
fn raw_output_is_exactly_what_the_ranks_wrote() {
    let text = r"printf 'a\0b'; printf e >&2";
    let run = finish(spmd_run(2).args(["--raw", "sh", "-c", text])).succeeded();
    assert_eq!((&*run.stdout, &*run.stderr), ("a\0ba\0b", "ee"));
}
