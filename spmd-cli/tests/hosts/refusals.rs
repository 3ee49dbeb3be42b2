//! Hosts that cannot take part.

use std::process::Command;

use crate::cluster::Cluster;
use crate::support::{SPMD, finish};

/// Checks for one line that names host `b`, and that no rank has printed.
#[track_caller]
fn assert_refused(launcher: &mut Command, code: i32, words: &str) {
    let run = finish(launcher);
    assert_eq!((run.status.code(), run.stderr.lines().count()), (Some(code), 1), "{run}");
    assert!(run.stderr.starts_with("spmd: host b: ") && run.stderr.contains(words), "{run}");
    assert_eq!(run.stdout, "");
}

#[test]
#[ignore = "needs root and sshd"]
fn a_host_that_wants_a_password_or_is_down_is_named() {
    let cluster = Cluster::new();
    let mut launcher = cluster.run("--hosts localhost,b --ssh");
    assert_refused(launcher.args(["ssh -o 'PubkeyAuthentication no'", "echo"]), 1, "denied");
    let mut launcher = cluster.run("--hosts localhost,b --ssh /absent echo");
    assert_refused(&mut launcher, 1, "cannot start /absent");
    cluster.on("login", "ip route add unreachable 192.0.2.2");
    assert_refused(&mut cluster.run("--hosts a,b echo"), 1, "No route to host");
}

#[test]
#[ignore = "needs root and sshd"]
fn a_host_that_lacks_the_program_is_named() {
    let cluster = Cluster::new();
    cluster.on("a", "ln -s /bin/sleep /run/solver");
    assert_refused(&mut cluster.run("--hosts a,b /run/solver 600"), 127, "/run/solver: no such");
}

#[test]
#[ignore = "needs root and sshd"]
fn a_host_with_no_launcher_or_another_version_is_named() {
    let cluster = Cluster::new();
    cluster.uninstall("b");
    assert_refused(&mut cluster.run("--hosts a,b echo"), 127, "add --copy");
    let versions = [
        ("echo error: unrecognized subcommand >&2; exit 2", "is another version or does not run"),
        ("echo @spmd-agent 9.0.0; exec cat", "is version 9.0.0, not"),
    ];
    for (script, words) in versions {
        cluster.on("b", &format!("printf '#!/bin/sh\n{script}' >{SPMD}; chmod +x {SPMD}"));
        assert_refused(&mut cluster.run("--hosts a,b echo"), 1, words);
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn a_host_that_cannot_run_a_copy_is_named() {
    let cluster = Cluster::new();
    cluster.on("b", "mount -t tmpfs -o size=64k tmpfs /run/tmp");
    assert_refused(&mut cluster.run("--hosts a,b --copy echo"), 1, "No space left");
    let uname = "/run/home/uname";
    cluster.on("b", &format!("printf '#!/bin/sh\necho Linux m68k' >{uname}; chmod +x {uname}"));
    cluster.on("b", "echo 'PATH=/run/home:$PATH' >/run/home/.bashrc");
    assert_refused(&mut cluster.run("--hosts a,b --copy echo"), 1, "it is Linux m68k, but");
    cluster.await_no_copies();
}
