//! `spmd bench`, as a user runs it.
#![cfg(unix)]

mod support;

use support::{Finished, SPMD, command, finish, spmd_run};

fn on_threads(size: usize, args: &[&str]) -> Finished {
    finish(command(SPMD).env("SPMD_SIZE", size.to_string()).arg("bench").args(args))
}

fn names_in(json: &str) -> Vec<&str> {
    json.split(r#""name":""#).skip(1).map(|rest| rest.split_once('"').unwrap().0).collect()
}

#[test]
#[ignore = "keeps two cores busy for ten seconds"]
fn two_ranks_run_every_case() {
    let run = on_threads(2, &[]).succeeded();
    let rows: Vec<_> = run.stdout.lines().skip(1).take_while(|line| !line.is_empty()).collect();
    assert_eq!(rows.len(), 19, "{run}");
    assert!(rows.iter().all(|row| row.starts_with("barrier") || row.contains("B/s")), "{run}");
    assert_eq!(run.stderr.lines().count(), 19, "{run}");
    assert_eq!(run.stderr.lines().last(), Some("[19/19] all-to-all/4KiB@worst"), "{run}");
    assert!(run.stdout.contains("The worst offsets"), "{run}");
}

#[test]
fn processes_print_one_line_of_json_between_them() {
    let run = finish(spmd_run(3).args([SPMD, "bench", "--json", "4KiB", "barrier"])).succeeded();
    assert_eq!(run.stdout.lines().count(), 1, "{run}");
    assert!(run.stdout.starts_with(r#"{"ranks":3,"#), "{run}");
    let expected = ["barrier", "all-reduce/4KiB", "broadcast/4KiB", "all-to-all/4KiB"];
    assert_eq!(names_in(&run.stdout), expected);
}

#[test]
fn only_two_ranks_time_a_cache_line() {
    let run = on_threads(3, &["--json", "barrier"]).succeeded();
    assert_eq!(run.stdout.matches(r#""line_seconds":[null,null]"#).count(), 5, "{run}");
}

#[cfg(target_os = "linux")]
#[test]
fn two_processes_on_one_core_claim_no_placement() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let core = allowed.trim().split([',', '-']).next().unwrap();
    let words = ["-c", core, SPMD, "run", "-n", "2", SPMD, "bench", "--json", "barrier"];
    let run = finish(command("taskset").args(words)).succeeded();
    assert_eq!(run.stdout.matches(r#""line_seconds":[null,null]"#).count(), 5, "{run}");
}

#[test]
fn a_world_of_one_claims_no_bandwidth() {
    let run = on_threads(1, &["--json", "all-reduce/8B"]).succeeded();
    assert!(run.stdout.contains(r#""bytes_per_second":null"#), "{run}");
}

#[test]
fn a_case_that_cannot_run_is_refused_once() {
    let run = on_threads(3, &["burst"]);
    assert_eq!((run.status.code(), run.stdout.as_str()), (Some(1), ""), "{run}");
    assert_eq!(run.stderr.matches("burst/8B needs exactly 2 ranks").count(), 1, "{run}");
}

#[test]
fn an_unknown_case_is_refused_with_the_choices() {
    let run = on_threads(2, &["pong"]);
    assert_eq!(run.status.code(), Some(2), "{run}");
    assert!(run.stderr.contains("'pong'") && run.stderr.contains("ping-pong/8B"), "{run}");
}
