//! Reads the answers of an inquiry, and words the error.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::time::Duration;

use super::agreement::mismatch;
use super::credit::Cap;
use super::diagnosis::Inquiry;
use crate::wire::{Obstacle, Report};
use crate::{Error, ErrorKind};

/// The most ranks that an error lists.
const LISTED: usize = 16;
/// A rank whose call moved this recently is working, not waiting. It is well under the pause before
/// such a rank is asked again, since one that came late may take a few steps before it is stuck.
const WORKING: Duration = Duration::from_millis(50);

/// The error for ranks that can never get further, if every one of the inquiry has answered.
///
/// The reports were made at different times, and are a proof all the same. Suppose that some of
/// these ranks moved on after reporting, and take the first. It was woken by a frame from one that
/// it waits for. The tallies say that no frame was under way between the two, in either direction,
/// so that rank sent it after its own report and unprompted: it had moved on earlier still.
pub(super) fn deadlock(inquiry: &Inquiry) -> Option<Error> {
    let mut reports = BTreeMap::new();
    for (&rank, report) in &inquiry.reports {
        reports
            .insert(rank, report.as_ref().filter(|report| report.obstacle != Obstacle::Transport)?);
    }
    for (&rank, report) in &reports {
        for &peer in &report.waits_for {
            let (ours, theirs) =
                (report.tally(peer as usize), reports.get(&(peer as usize))?.tally(rank));
            if (ours.sent, ours.taken) != (theirs.taken, theirs.sent) {
                return None;
            }
        }
    }
    let knot = knot(&reports, inquiry.ranks[0]);
    Some(disagreement(&reports).or_else(|| pending_cap(&reports, &knot)).unwrap_or_else(|| {
        let advice =
            "make sure that every receive has its send, and that all ranks reach every collective";
        let message = format!(
            "deadlock: these ranks wait only for each other:\n{}{advice}",
            list(&reports, &knot)
        );
        Error::new(ErrorKind::Deadlock, message)
    }))
}

/// Blames the nearest rank that is not itself waiting.
pub(super) fn timeout(
    inquiry: &Inquiry,
    limit: Duration,
    has_left: impl Fn(usize) -> bool,
) -> Error {
    let report = |rank: usize| inquiry.reports.get(&rank)?.as_ref();
    let answered = inquiry.ranks.iter().filter_map(|&rank| Some((rank, report(rank)?)));
    let reports: BTreeMap<_, _> = answered.collect();
    if let Some(error) = disagreement(&reports) {
        return error;
    }
    let absent = absentee(inquiry, limit, &has_left);
    let nearest = || inquiry.ranks[1..].iter().copied().find(|&peer| !has_left(peer));
    let culprit = absent.or_else(nearest).unwrap_or(inquiry.ranks[0]);
    let state = match (absent, report(culprit)) {
        (None, _) => "is not getting its frames through".into(),
        (_, None) => "has not arrived: it is computing, stuck outside spmd, or cut off".into(),
        (_, Some(report)) => format!("has not arrived: it is busy in {}", report.call),
    };
    let waiting = reports.into_iter().filter(|&(rank, _)| rank != culprit).collect();
    let message = format!(
        "timed out after {limit:?}, because rank {culprit} {state}\n{}\
         if rank {culprit} is only slow, raise Options::timeout or SPMD_TIMEOUT",
        list(&waiting, &BTreeSet::new())
    );
    Error::blaming(culprit, ErrorKind::Timeout, message)
}

/// The nearest rank that is silent, or at work on something else.
pub(super) fn absentee(
    inquiry: &Inquiry,
    limit: Duration,
    has_left: impl Fn(usize) -> bool,
) -> Option<usize> {
    let report = |rank: usize| inquiry.reports.get(&rank)?.as_ref();
    let turn = |rank: usize| Some(report(rank)?.current.as_ref()?.signature);
    let ours = turn(inquiry.ranks[0]);
    inquiry.ranks[1..].iter().copied().filter(|&peer| !has_left(peer)).find(|&peer| {
        let with_us = turn(peer).zip(ours).is_some_and(|(theirs, ours)| theirs.same_turn(&ours));
        report(peer).is_none_or(|report| report.idle < WORKING.min(limit / 4) && !with_us)
    })
}

fn disagreement(reports: &BTreeMap<usize, &Report>) -> Option<Error> {
    let mut turns = BTreeMap::new();
    for (&rank, report) in reports {
        for record in report.records() {
            let turn = (record.signature.group, record.signature.sequence);
            let first = *turns.entry(turn).or_insert((rank, record));
            if !first.1.signature.agrees_with(&record.signature) {
                return Some(mismatch(first, (rank, record)));
            }
        }
    }
    None
}

/// Ranks that all wait for each other, directly or not, and for nobody else. The trouble began
/// among them, and any other rank is stuck only because they are.
fn knot(reports: &BTreeMap<usize, &Report>, mut rank: usize) -> BTreeSet<usize> {
    let (mut awaited, mut waiters) = (Edges::new(), Edges::new());
    for (&rank, report) in reports {
        for &peer in &report.waits_for {
            awaited.entry(rank).or_default().push(peer as usize);
            waiters.entry(peer as usize).or_default().push(rank);
        }
    }
    // Each round starts from a rank that reaches fewer others. Taking the farthest keeps them few.
    loop {
        let ((ahead, all), (_, behind)) = (reach(&awaited, rank), reach(&waiters, rank));
        match ahead.into_iter().rfind(|peer| !behind.contains(peer)) {
            Some(farther) => rank = farther,
            None => return all,
        }
    }
}

type Edges = BTreeMap<usize, Vec<usize>>;

/// The ranks that can be reached from one: nearest first, and as a set.
fn reach(edges: &Edges, start: usize) -> (Vec<usize>, BTreeSet<usize>) {
    let (mut order, mut seen, mut next) = (vec![start], BTreeSet::from([start]), 0);
    while let Some(rank) = order.get(next) {
        order.extend(edges.get(rank).into_iter().flatten().filter(|&&peer| seen.insert(peer)));
        next += 1;
    }
    (order, seen)
}

fn pending_cap(reports: &BTreeMap<usize, &Report>, knot: &BTreeSet<usize>) -> Option<Error> {
    let (sender, dest, cap) = knot.iter().find_map(|&rank| match reports.get(&rank)?.obstacle {
        Obstacle::MaxPending { dest, limit } => Some((rank, dest, Cap::Messages(limit))),
        Obstacle::MaxPendingBytes { dest, limit } => Some((rank, dest, Cap::Bytes(limit))),
        Obstacle::Peers | Obstacle::Transport => None,
    })?;
    let message = format!(
        "rank {sender} is held by the {cap} of rank {dest}, and the ranks can get no further:\n{}\
         receive sooner, use send_recv for an exchange, or raise the limit",
        list(reports, knot)
    );
    Some(Error::blaming(sender, ErrorKind::PendingCap, message))
}

/// One line for each rank: its call, and whom it waits for. Those of the knot come first.
fn list(reports: &BTreeMap<usize, &Report>, knot: &BTreeSet<usize>) -> String {
    let (mut text, mut ranks) = (String::new(), Vec::from_iter(reports));
    ranks.sort_by_key(|(rank, _)| !knot.contains(rank));
    for (rank, report) in ranks.into_iter().take(LISTED) {
        let whom = match report.waits_for[..] {
            [peer] => format!("rank {peer}"),
            [a, b] => format!("ranks {a} and {b}"),
            ref many => format!("{} ranks", many.len()),
        };
        let _ = writeln!(text, "  rank {rank} waits for {whom} in {}", report.call);
    }
    if reports.len() > LISTED {
        let _ = writeln!(text, "  and {} more ranks", reports.len() - LISTED);
    }
    text
}
