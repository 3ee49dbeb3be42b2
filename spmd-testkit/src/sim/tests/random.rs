//! Seeded random programs. A healthy one must finish with the serial answers, and a flawed one must
//! end on every rank, in time, with the right kind of error and the right culprit.
//!
//! `SPMD_SEEDS=5000` runs that many seeds in each test, and `SPMD_SEEDS=17..18` a range.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use spmd_core::{ErrorKind, LaunchError};

use super::flaw::{Family, Flaw, FlawKind};
use super::program::{Program, below, pick};
use super::run::{Ending, Run};
use super::watchdog;
use crate::Simulation;

const LIVENESS: Duration = Duration::from_secs(3);
/// How long a failure may take to spread, and a deadlock to be found.
const SPREAD: Duration = Duration::from_secs(2);
const DEADLOCK: Duration = Duration::from_secs(3);

#[test]
fn healthy_programs_give_the_serial_answers() {
    each_seed(300, |seed| check(&draw(seed, None)));
}

#[test]
fn a_run_repeats_to_the_nanosecond() {
    each_seed(30, |seed| {
        let run = draw(seed, [None, Some(Family::Loss), Some(Family::Mismatch)][seed as usize % 3]);
        let (first, second) = (run.go().0, run.go().0);
        if first == second { Ok(()) } else { Err(format!("{first:#?}\nbut then {second:#?}")) }
    });
}

#[test]
fn killed_frozen_and_cut_off_ranks_are_lost() {
    each_seed(100, |seed| check(&draw(seed, Some(Family::Loss))));
}

#[test]
fn a_rank_that_fails_or_leaves_is_named() {
    each_seed(100, |seed| check(&draw(seed, Some(Family::Exit))));
}

#[test]
fn a_timeout_names_the_absent_rank() {
    each_seed(100, |seed| check(&draw(seed, Some(Family::Absence))));
}

#[test]
fn unlike_collectives_are_a_mismatch() {
    each_seed(200, |seed| check(&draw(seed, Some(Family::Mismatch))));
}

#[test]
fn deadlocks_are_found() {
    each_seed(100, |seed| check(&draw(seed, Some(Family::Deadlock))));
}

#[test]
fn a_sender_that_is_held_for_good_is_named() {
    each_seed(60, |seed| check(&draw(seed, Some(Family::PendingCap))));
}

pub(super) fn each_seed(usual: u64, test: fn(u64) -> Result<(), String>) {
    let failed = seeds(usual).filter_map(|seed| {
        let problem = watchdog(&format!("seed {seed}"), move || test(seed)).err()?;
        Some((seed, problem))
    });
    let (seeds, problems): (Vec<_>, Vec<_>) = failed.take(10).unzip();
    if let Some(seed) = seeds.first() {
        panic!("seeds {seeds:?} fail. With SPMD_SEEDS={seed}..{}: {}", seed + 1, problems[0]);
    }
}

fn seeds(usual: u64) -> Range<u64> {
    let Ok(text) = std::env::var("SPMD_SEEDS") else { return 0..usual };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    let number = |text: &str| text.parse().expect("SPMD_SEEDS is a count, or first..end");
    number(first)..number(end)
}

fn draw(seed: u64, family: Option<Family>) -> Run {
    let rng = &mut Rng::with_seed(seed ^ family.map_or(0, |family| (family as u64 + 1) << 56));
    let sizes = [1, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5, 5, 5, 6, 6, 7, 8, 9, 11];
    let size =
        if rng.u8(..50) == 0 { 19 } else { pick(rng, &sizes[usize::from(family.is_some())..]) };
    let mut program = Program::random(rng, size, Duration::from_secs(6));
    let flaw = family.map(|family| Flaw::random(rng, family, &mut program));
    let mut simulation = Simulation::new(seed, size).liveness(LIVENESS);
    // No rank blocks outside its calls, so however busy the machine is, none is to be set aside.
    simulation.grace = Duration::from_secs(3600);
    // A simulated host has one core, so 4 ranks or more on one of them are a crowd.
    let hosts = pick(rng, &[0, 0, 1, 2, 2, 3]);
    let (block, scattered) = (size.div_ceil(hosts.max(1)), rng.bool());
    let host = |rank| if scattered { below(rng, hosts) } else { rank / block } as u64;
    simulation.hosts = (0..size).filter(|_| hosts > 0).map(host).collect();
    let computing: Duration = program.steps.iter().filter_map(|step| Some(step.slow?.1)).sum();
    let mut timeout = Some(computing + Duration::from_secs(5));
    match flaw.as_ref().map(|flaw| (&flaw.kind, &flaw.ranks[..])) {
        Some((&FlawKind::Killed(at), ranks)) => simulation = simulation.kill(ranks[0], at),
        Some((&FlawKind::Frozen(at), ranks)) => simulation = simulation.freeze(ranks[0], at),
        Some((&FlawKind::Cut(at), ranks)) => simulation = simulation.cut(ranks[0], ranks[1], at),
        Some((&FlawKind::Absent(limit), _)) => timeout = Some(limit),
        // Frames that are as slow as an inquiry make a healthy program look stuck.
        None if rng.u8(..4) == 0 => (simulation.latency, timeout) = (Duration::from_secs(2), None),
        _ => timeout = timeout.filter(|_| rng.bool()),
    }
    // One rank with a timeout is enough, as long as it is not the one that is absent.
    let strict = (0..size).find(|rank| flaw.as_ref().is_none_or(|flaw| flaw.ranks[0] != *rank));
    let has_timeout = |rank| program.uniform || Some(rank) == strict || rng.bool();
    let timeouts = (0..size).map(has_timeout).map(|has| timeout.filter(|_| has)).collect();
    Run { simulation, program, flaw, timeouts }
}

fn check(run: &Run) -> Result<(), String> {
    let (endings, errors) = run.go();
    let verdict = match &run.flaw {
        _ if endings.iter().any(|ending| !ending.wrong_steps.is_empty()) => {
            Err("a wrong answer".into())
        }
        Some(flaw) => {
            check_errors(run, flaw, &endings, &errors).and_then(|()| check_times(flaw, &endings))
        }
        None => errors.first().map_or(Ok(()), |error| Err(format!("it failed: {error}"))),
    };
    verdict.map_err(|problem| {
        let Run { program, flaw, timeouts, .. } = run;
        let mut lines = vec![problem, format!("{flaw:?}"), format!("timeouts {timeouts:?}")];
        lines.push(format!("{:?} in groups {:?}", program.limits, &program.scopes[1..]));
        lines.extend(program.steps.iter().enumerate().map(|(at, step)| format!("{at}: {step:?}")));
        lines.extend(endings.iter().enumerate().map(|(rank, end)| format!("rank {rank}: {end:?}")));
        lines.join("\n")
    })
}

fn check_errors(
    run: &Run,
    flaw: &Flaw,
    endings: &[Ending],
    errors: &[LaunchError],
) -> Result<(), String> {
    let (kind, suspects) = flaw.verdict();
    let is_right =
        |culprit: Option<usize>| culprit.map_or(suspects.is_empty(), |c| suspects.contains(&c));
    for (rank, ending) in endings.iter().enumerate() {
        let is_exit = matches!(kind, ErrorKind::Failed | ErrorKind::Left) && flaw.ranks == [rank];
        match ending.error {
            None if is_exit || flaw.hurried => {}
            Some((found, culprit, _)) if found == kind && is_right(culprit) => {}
            _ => return Err(format!("rank {rank} should end in {kind:?}, blaming {suspects:?}")),
        }
        if let FlawKind::Differs(other) = &flaw.kind {
            let own =
                if flaw.ranks.contains(&rank) { other } else { &run.program.steps[flaw.step] };
            let in_group = run.program.scopes[flaw.scope][rank].contains(&flaw.ranks[0]);
            if in_group && own.kind.is_unanimous() && ending.finished_steps > flaw.step {
                return Err(format!("rank {rank} finished a collective that others did not make"));
            }
        }
    }
    match errors.iter().find(|error| !is_right(error.culprit())) {
        Some(error) => Err(format!("a launch blames {:?}: {error}", error.culprit())),
        None => Ok(()),
    }
}

fn check_times(flaw: &Flaw, endings: &[Ending]) -> Result<(), String> {
    let failed = || endings.iter().enumerate().filter(|(_, ending)| ending.error.is_some());
    let Some(first) = failed().map(|(_, ending)| ending.ended).min() else { return Ok(()) };
    let reached = |&rank: &usize| endings[rank].reached_flaw.unwrap_or(first);
    let onset = flaw.ranks.iter().map(reached).max().unwrap_or(first);
    let in_calls = endings.iter().map(|ending| ending.computed_until).max().unwrap_or_default();
    let (earliest, latest) = match flaw.kind {
        FlawKind::Killed(at) => (at, at + SPREAD),
        FlawKind::Frozen(at) | FlawKind::Cut(at) => (at + LIVENESS, at + LIVENESS + SPREAD),
        FlawKind::Panics | FlawKind::Aborts | FlawKind::ReturnsError => (onset, onset + SPREAD),
        FlawKind::Absent(limit) => {
            let others = (0..endings.len()).filter(|rank| !flaw.ranks.contains(rank));
            let all_wait = others.map(|rank| endings[rank].computed_until).fold(onset, Ord::max);
            (limit, all_wait + limit + SPREAD)
        }
        // These ranks are stuck whatever the others do.
        FlawKind::WaitsInRing => (onset, onset + DEADLOCK),
        _ => (Duration::ZERO, onset.max(in_calls) + DEADLOCK),
    };
    // A rank that is cut off from the one that notices must wait for that one's next call.
    let latest =
        if let FlawKind::Cut(_) = flaw.kind { latest.max(in_calls + SPREAD) } else { latest };
    for (rank, ending) in failed() {
        let due =
            latest.min(first + SPREAD).max(ending.computed_until + Duration::from_millis(100));
        if !(earliest..=due).contains(&ending.ended) {
            return Err(format!("rank {rank} should end between {earliest:?} and {due:?}"));
        }
    }
    Ok(())
}
