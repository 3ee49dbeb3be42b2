//! Rank 0's list of who has joined.

use std::collections::{BTreeMap, BTreeSet};

use super::lobby::Id;
use crate::handshake::{Claim, Roll};

/// The most ranks that an error lists.
const LISTED: usize = 16;

pub(super) struct Roster {
    size: usize,
    job: [u8; 32],
    named: BTreeMap<usize, Id>,
    /// In order of arrival. They get their ranks last, so that they take none that is asked for.
    unnamed: Vec<Id>,
    /// Ranks that were asked for, by joiners that went away again.
    gone: BTreeSet<usize>,
    arrivals: usize,
}

impl Roster {
    pub(super) fn new(size: usize, job: [u8; 32]) -> Self {
        Self {
            size,
            job,
            named: BTreeMap::new(),
            unnamed: Vec::new(),
            gone: BTreeSet::new(),
            arrivals: 0,
        }
    }

    /// Gives the reason if the joiner is to be rejected.
    pub(super) fn add(&mut self, id: Id, claim: &Claim) -> Result<(), String> {
        let size = self.size;
        match (claim.rank, claim.size) {
            _ if claim.job != self.job || claim.dest != 0 => {
                return Err("the joiner belongs to another job, or to an earlier attempt".into());
            }
            (_, Some(expected)) if expected != size => {
                return Err(format!(
                    "the joiner expects a size of {expected}, but the world's is {size}"
                ));
            }
            (Some(rank), _) if rank >= size => {
                return Err(format!("rank {rank} is out of range in a world of {size}"));
            }
            (Some(rank), _) if rank == 0 || self.named.contains_key(&rank) => {
                return Err(format!("rank {rank} is taken"));
            }
            (Some(rank), _) => drop(self.named.insert(rank, id)),
            (None, _) => self.unnamed.push(id),
        }
        self.arrivals += 1;
        Ok(())
    }

    /// Frees a place, so that a joiner that is started again can have it.
    pub(super) fn remove(&mut self, id: Id) {
        self.unnamed.retain(|&other| other != id);
        self.gone
            .extend(self.named.iter().filter(|&(_, &other)| other == id).map(|(&rank, _)| rank));
        self.named.retain(|_, other| *other != id);
    }

    pub(super) fn present(&self) -> usize {
        1 + self.named.len() + self.unnamed.len()
    }

    /// The joiners' connections, in the order of their ranks.
    pub(super) fn in_rank_order(&self) -> Vec<Id> {
        let mut unnamed = self.unnamed.iter();
        (1..self.size)
            .filter_map(|rank| self.named.get(&rank).or_else(|| unnamed.next()))
            .copied()
            .collect()
    }

    pub(super) fn roll(&self) -> Roll {
        let free = (1..self.size).filter(|rank| !self.named.contains_key(rank));
        let mut missing: Vec<_> = free.skip(self.unnamed.len()).collect();
        // One that never came is the cause. One that came and went may just have given up first.
        missing.sort_by_key(|rank| self.gone.contains(rank));
        let name = |rank: &usize| match self.gone.contains(rank) {
            true => format!("rank {rank} (which came and went)"),
            false => format!("rank {rank}"),
        };
        let mut names = missing.iter().take(LISTED).map(name).collect::<Vec<_>>().join(", ");
        if missing.len() > LISTED {
            names += &format!(" and {} more", missing.len() - LISTED);
        }
        Roll {
            arrivals: self.arrivals,
            culprit: missing.first().copied().unwrap_or_default(),
            missing: format!(
                "{} of {} ranks have joined, and missing: {names}",
                self.present(),
                self.size
            ),
        }
    }
}
