//! The text of a deadlock, a timeout and a warning.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::graph::{self, Edges, Reports};
use crate::error::{Error, ErrorKind, Result};
use crate::group::Groups;
use crate::proto::order::mismatch;
use crate::wire::Obstacle;

/// The most ranks that an error lists.
const LISTED: usize = 16;

/// The error for two of the reported collectives that differ, if there are such.
pub(super) fn check_agreement(reports: &Reports<'_>, groups: &Groups) -> Result<()> {
    let mut places = BTreeMap::new();
    for (&rank, report) in reports {
        for record in report.records() {
            let place = (record.signature.group, record.signature.sequence);
            let first = *places.entry(place).or_insert((rank, record));
            if !first.1.signature.agrees_with(&record.signature) {
                return Err(mismatch(first, (rank, record), groups));
            }
        }
    }
    Ok(())
}

pub(super) fn deadlock(reports: &Reports<'_>, edges: &Edges) -> Error {
    let core = graph::core(edges);
    let calls = list(reports, edges, &core);
    let of_core = || core.iter().map(|rank| (*rank, reports[rank]));
    if let Some((rank, leaver)) = of_core().find_map(|(rank, report)| Some((rank, report.leaver?)))
    {
        let message = format!(
            "rank {leaver} has left the world while rank {rank} waits for a message from any rank, \
             and the others can get no further:\n{calls}\
             check that rank {leaver} makes the matching call before it finishes"
        );
        return Error::blaming(leaver, ErrorKind::Left, message);
    }
    for (sender, report) in of_core() {
        if let Obstacle::Limit(dest, cap) = report.obstacle {
            let message = format!(
                "rank {sender} is held by the {cap} of rank {dest}, and the ranks can get no further:\n\
                 {calls}receive sooner, use send_recv or requests for an exchange, or raise the limit"
            );
            return Error::blaming(sender, ErrorKind::PendingCap, message);
        }
    }
    let advice =
        "make sure that every receive has its send, and that all ranks reach every collective";
    let message = format!("deadlock: these ranks wait only for each other:\n{calls}{advice}");
    Error::new(ErrorKind::Deadlock, message)
}

/// Reads as `rank 3 has not arrived: …`, and lists those that wait. A culprit that is not `absent`
/// is only the nearest of ranks that all wait.
pub(super) fn absence(reports: &Reports<'_>, culprit: usize, absent: bool) -> String {
    let state = match reports.get(&culprit) {
        _ if !absent => "is not getting its frames through".into(),
        None => "has not arrived: it is computing, stuck outside spmd, or cut off".into(),
        Some(report) if report.obstacle == Obstacle::Polling => {
            format!("has not arrived: it is polling in {}", report.call)
        }
        Some(report) => format!("has not arrived: it is busy in {}", report.call),
    };
    let waiting = reports.iter().filter(|&(&rank, _)| rank != culprit);
    let edges = waiting.map(|(&rank, report)| {
        (rank, report.waits_for.iter().map(|&peer| peer as usize).collect())
    });
    format!("rank {culprit} {state}\n{}", list(reports, &edges.collect(), &BTreeSet::new()))
}

/// One line for each rank: its call, and whom it waits for. Those of the core come first.
fn list(reports: &Reports<'_>, edges: &Edges, core: &BTreeSet<usize>) -> String {
    let (mut text, mut ranks) = (String::new(), Vec::from_iter(edges));
    ranks.sort_by_key(|(rank, _)| !core.contains(rank));
    for (rank, peers) in ranks.into_iter().take(LISTED) {
        let whom = match peers[..] {
            [peer] => format!("rank {peer}"),
            [a, b] => format!("ranks {a} and {b}"),
            ref many => format!("{} ranks", many.len()),
        };
        let _ = writeln!(text, "  rank {rank} waits for {whom} in {}", reports[rank].call);
    }
    if edges.len() > LISTED {
        let _ = writeln!(text, "  and {} more ranks", edges.len() - LISTED);
    }
    text
}
