//! Ranks with no settings, each a process with a home of its own: whose secret they use, and what
//! they do on a processor that the built-in cryptography cannot use.

use std::fs;
use std::path::Path;

use spmd_core::ErrorKind::{InvalidArgument, Rejected};
use spmd_tcp::{Config, Listener, Topology, join};

use crate::support::job::{Cues, Job, Part, Program, say};
use crate::support::*;

/// The variants of a part.
const OPEN: usize = 1;
const ENCRYPTED: usize = 2;

fn with_defaults(part: &Part, _: &Cues) -> spmd_core::Result<()> {
    let config = match part.variant {
        OPEN => open(),
        ENCRYPTED => Config::default().tls(true),
        _ => Config::default(),
    };
    if part.rank > 0 {
        return exercise(&mut join(&part.addr, &config.rank(part.rank))?);
    }
    let listener = Listener::bind(&part.addr)?;
    say(format_args!("bound {}", listener.local_addr()));
    exercise(&mut listener.accept(part.size, &config)?)
}

/// A command that runs its arguments with that home, and these other variables.
fn at_home(home: &Path, more: &[&str]) -> Vec<String> {
    let home = format!("HOME={}", home.display());
    ["env", "XDG_CONFIG_HOME=", &home].iter().chain(more).map(|&word| word.into()).collect()
}

fn start_root(job: &mut Job<'_>, part: &Part, prefix: &[String]) -> String {
    job.spawn(part, prefix);
    job.expect(0, "bound ").text.replace("bound ", "")
}

#[test]
fn ranks_with_one_home_meet_and_one_with_another_is_told_which_file_to_copy() {
    let program = Program::new(with_defaults);
    let (ours, theirs) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (mut job, part) = (program.job(), Part::new(3, Topology::Auto));
    let addr = start_root(&mut job, &part, &at_home(ours.path(), &[]));
    job.spawn(&part.of(1, &addr), &at_home(ours.path(), &[]));
    job.expect(0, "2 of 3");

    let [original, copy] = [&ours, &theirs].map(|home| home.path().join(".config/spmd/secret"));
    for (variant, words) in [(0, copy.to_str().unwrap()), (OPEN, "we have none")] {
        let mut outsider = program.job();
        outsider.spawn(&Part { variant, ..part.of(2, &addr) }, &at_home(theirs.path(), &[]));
        let text = outsider.expect_error(2, Rejected, None).text;
        assert!(text.contains(words) && text.contains("allow_unauthenticated"), "{text}");
    }
    fs::copy(original, copy).unwrap();
    job.spawn(&part.of(2, &addr), &at_home(theirs.path(), &[]));
    job.expect_success();
}

#[test]
fn a_rank_0_that_lets_anyone_join_is_trusted_only_by_joiners_of_its_own_user() {
    let program = Program::new(with_defaults);
    let (ours, theirs) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (mut job, part) = (program.job(), Part::new(3, Topology::Auto));
    let open = Part { variant: OPEN, ..part.clone() };
    let addr = start_root(&mut job, &open, &at_home(ours.path(), &[]));
    let mut outsider = program.job();
    outsider.spawn(&part.of(1, &addr), &at_home(theirs.path(), &[]));
    outsider.expect_error(1, Rejected, None);
    assert!(!ours.path().join(".config").exists());

    job.spawn(&part.of(1, &addr), &at_home(ours.path(), &[]));
    job.spawn(&open.of(2, &addr), &at_home(theirs.path(), &[]));
    job.expect_success();
    job.expect(2, "direct links to 2 ranks");
}

/// A build of graviola with debug assertions lets a variable hide an instruction from it.
#[test]
#[cfg(all(debug_assertions, any(target_arch = "x86_64", target_arch = "aarch64")))]
fn on_an_old_processor_loopback_works_and_tls_takes_the_feature() {
    let program = Program::new(with_defaults);
    let home = tempfile::tempdir().unwrap();
    let old = at_home(home.path(), &["GRAVIOLA_CPU_DISABLE_aes=1"]);
    for variant in [0, ENCRYPTED] {
        let (mut job, part) = (program.job(), Part { variant, ..Part::new(2, Topology::Auto) });
        let addr = start_root(&mut job, &part, &old);
        job.spawn(&part.of(1, addr), &old);
        if variant == 0 || cfg!(feature = "tls") {
            job.expect_success();
            continue;
        }
        for rank in 0..2 {
            let text = job.expect_error(rank, InvalidArgument, None).text;
            assert!(text.contains("feature `tls`") && text.contains("SPMD_TLS=off"), "{text}");
        }
    }
}
