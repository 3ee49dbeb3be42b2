//! Finds collectives on which ranks disagree.
//!
//! A receive refuses a frame whose signature is unlike its own call's. That leaves the ranks that
//! never receive from each other: they show up as a frame that no call takes, or in the calls that
//! a waiting or leaving rank reports.

use std::collections::VecDeque;

use super::{Engine, Request};
use crate::wire::{Header, Record, Signature, WHOLE_WORLD};
use crate::{Error, ErrorKind, Result};

const REMEMBERED: usize = 16;

/// The latest collectives that this rank finished without hearing from every other.
#[derive(Default)]
pub(super) struct History {
    /// Those that it tells others of.
    open: VecDeque<Request>,
    /// Those that all have got past since. A stray frame of one can still be on its way.
    settled: VecDeque<Request>,
}

impl History {
    /// Newest first.
    pub(super) fn records(&self, most: usize) -> Vec<Record> {
        self.open.iter().rev().take(most).map(Request::record).collect()
    }

    pub(super) fn all(&self) -> Vec<Record> {
        self.records(REMEMBERED)
    }

    /// Whether this rank is known to have finished the collective that holds that turn.
    pub(super) fn has_passed(&self, other: &Signature) -> bool {
        self.past().any(|past| reaches(&past.signature, other))
    }

    /// This rank's call in that turn, be it the current one.
    fn turn_of<'a>(&'a self, current: &'a Request, other: &Signature) -> Option<&'a Request> {
        let mut calls = self.past().chain([current]);
        calls.find(|call| call.signature.is_collective() && call.signature.same_turn(other))
    }

    fn past(&self) -> impl Iterator<Item = &Request> {
        self.settled.iter().chain(&self.open)
    }

    fn add(&mut self, request: &Request) {
        if !request.signature.is_unanimous() {
            return remember(&mut self.open, request);
        }
        self.open.retain(|past| {
            let settles = past.signature.group == request.signature.group;
            if settles {
                remember(&mut self.settled, past);
            }
            !settles
        });
    }
}

impl Engine {
    pub(super) fn finish_collective(&mut self, request: &Request) -> Result<()> {
        let ours = &request.signature;
        // Within the group, `ours` says all that the history would.
        let is_stray = |theirs: &Signature| match theirs.group == ours.group {
            true => reaches(ours, theirs),
            false => self.history.has_passed(theirs),
        };
        let mut held = self.mailbox.collectives();
        if let Some((source, header)) = held.find(|(_, header)| is_stray(&header.signature)) {
            return Err(self.mismatch_with(request, source, header));
        }
        self.history.add(request);
        Ok(())
    }

    /// Looks for a held frame of a collective that this rank made differently.
    pub(super) fn check_strays(&self, request: &Request) -> Result<()> {
        let ours = &request.signature;
        let is_stray = |theirs: &Signature| {
            let unlike = ours.same_turn(theirs) && !ours.agrees_with(theirs);
            self.history.has_passed(theirs)
                || ours.is_collective() && (unlike || ours.is_after(theirs))
        };
        match self.mailbox.collectives().find(|(_, header)| is_stray(&header.signature)) {
            Some((source, header)) => Err(self.mismatch_with(request, source, header)),
            None => Ok(()),
        }
    }

    pub(super) fn compare_records<'a>(
        &self,
        request: &Request,
        peer: usize,
        records: impl Iterator<Item = &'a Record>,
    ) -> Result<()> {
        for theirs in records {
            if let Some(ours) = self.history.turn_of(request, &theirs.signature)
                && !ours.signature.agrees_with(&theirs.signature)
            {
                return Err(mismatch((self.rank, &ours.record()), (peer, theirs)));
            }
        }
        Ok(())
    }

    /// Whether a disagreement is the reason that `leaver` is missed.
    pub(super) fn check_leavers(&self, request: &Request, leaver: usize) -> Result<()> {
        self.check_strays(request)?;
        for (rank, peer) in self.peers.known() {
            self.compare_records(request, rank, peer.last_calls.iter())?;
        }
        // Had it made this call on its way to a later one, it would not be missed.
        let last_calls = self.peers.get(leaver).map_or(&[][..], |peer| &peer.last_calls);
        match last_calls.iter().find(|record| record.signature.is_after(&request.signature)) {
            Some(later) if request.signature.is_collective() => {
                Err(mismatch((self.rank, &request.record()), (leaver, later)))
            }
            _ => Ok(()),
        }
    }

    #[cold]
    pub(super) fn mismatch_with(&self, request: &Request, source: usize, header: &Header) -> Error {
        let site = self
            .peers
            .get(source)
            .and_then(|peer| peer.sites.get(usize::from(header.site).checked_sub(1)?));
        let site = site.map_or("an unknown line", String::as_str).into();
        let theirs = &header.signature;
        let later = || self.history.past().find(|past| past.signature.is_after(theirs));
        let ours = self.history.turn_of(request, theirs).or_else(later).unwrap_or(request);
        mismatch(
            (self.rank, &ours.record()),
            (source, &Record { signature: header.signature, site }),
        )
    }
}

/// The error for two ranks' calls. If their turns differ, the later rank did something else in the
/// earlier turn, of which nothing more is known.
pub(super) fn mismatch(a: (usize, &Record), b: (usize, &Record)) -> Error {
    let turn = if a.1.signature.is_after(&b.1.signature) { b.1.signature } else { a.1.signature };
    let line = |(rank, Record { signature, site }): (usize, &Record)| match signature
        .same_turn(&turn)
    {
        true => format!("rank {rank} called {signature} at {site}"),
        false => format!("rank {rank} made another call, and later called {signature} at {site}"),
    };
    let (first, second) = if a.0 < b.0 { (a, b) } else { (b, a) };
    let message = format!(
        "collective {}{} differs between ranks:\n  {}\n  {}\n\
         every rank must make the same collective calls in the same order",
        turn.sequence,
        if turn.group == WHOLE_WORLD { "" } else { " of a group" },
        line(first),
        line(second),
    );
    Error::new(ErrorKind::Mismatch, message)
}

/// Whether a rank that has finished `ours` is past the turn of `other`.
fn reaches(ours: &Signature, other: &Signature) -> bool {
    ours.same_turn(other) || ours.is_after(other)
}

fn remember(calls: &mut VecDeque<Request>, request: &Request) {
    if calls.len() == REMEMBERED {
        calls.pop_front();
    }
    calls.push_back(*request);
}
