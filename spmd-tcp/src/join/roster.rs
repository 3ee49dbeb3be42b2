//! Rank 0's list of who has joined.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::event::Id;
use crate::handshake::{Attendance, Claim, Generation};

/// The most ranks that an error lists.
const LISTED: usize = 16;
/// How long the place of a joiner that has died is kept for one that is started again.
pub(super) const RESTART_TIME: Duration = Duration::from_secs(3);

pub(super) const REPLACED: &str =
    "the job has gone on without this process, and given its rank to another";

pub(super) struct Roster {
    size: usize,
    job: [u8; 32],
    named: BTreeMap<usize, Id>,
    /// In order of arrival. They get their ranks last, so that they take none that is asked for.
    unnamed: Vec<Id>,
    /// Ranks that were asked for, by joiners that went away again.
    gone: BTreeSet<usize>,
    arrivals: usize,
    /// The joiners that have died and have not been replaced, oldest first.
    deaths: Vec<Death>,
    generations: BTreeMap<Id, Generation>,
    /// The highest numbers that rank 0 or any joiner has come with.
    latest: Generation,
}

pub(super) struct Death {
    /// The rank that the joiner had asked for.
    pub(super) rank: Option<usize>,
    pub(super) time: Duration,
    /// Where the joiner was, and how its connection ended.
    pub(super) why: String,
}

impl Roster {
    pub(super) fn new(size: usize, job: [u8; 32], own: Generation) -> Self {
        Self {
            size,
            job,
            named: BTreeMap::new(),
            unnamed: Vec::new(),
            gone: BTreeSet::new(),
            arrivals: 0,
            deaths: Vec::new(),
            generations: BTreeMap::new(),
            latest: own,
        }
    }

    /// Learns from a claim which worlds the job has had. Removes and returns the joiners that turn
    /// out to have missed one.
    pub(super) fn learn_from(&mut self, claim: &Claim) -> Vec<Id> {
        let before = self.latest;
        if claim.job == self.job && claim.size == Some(self.size) {
            self.latest.welcomed = before.welcomed.max(claim.generation.welcomed);
            self.latest.joined = before.joined.max(claim.generation.joined);
        }
        if self.latest.joined == before.joined {
            return Vec::new();
        }
        let is_behind = |id: &Id| self.generations[id].is_behind(self.latest);
        let stale = Vec::from_iter(self.generations.keys().copied().filter(is_behind));
        for &id in &stale {
            self.remove(id);
        }
        stale
    }

    pub(super) fn latest(&self) -> Generation {
        self.latest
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
            _ if claim.generation.is_behind(self.latest) => return Err(REPLACED.into()),
            (Some(rank), _) if rank >= size => {
                return Err(format!("rank {rank} is out of range in a world of {size}"));
            }
            (Some(rank), _) if rank == 0 || self.named.contains_key(&rank) => {
                return Err(format!("rank {rank} is taken"));
            }
            (Some(rank), _) => drop(self.named.insert(rank, id)),
            (None, _) => self.unnamed.push(id),
        }
        // Nothing tells the replacement of a joiner that asked for no rank from any other joiner.
        self.deaths.retain(|death| death.rank.is_none() || death.rank != claim.rank);
        self.generations.insert(id, claim.generation);
        self.arrivals += 1;
        Ok(())
    }

    /// Frees a place, so that a joiner that is started again can have it. Returns the rank that
    /// had been asked for.
    pub(super) fn remove(&mut self, id: Id) -> Option<usize> {
        self.generations.remove(&id);
        self.unnamed.retain(|&other| other != id);
        let (&rank, _) = self.named.iter().find(|&(_, &other)| other == id)?;
        self.named.remove(&rank);
        self.gone.insert(rank);
        Some(rank)
    }

    /// As [`remove`](Self::remove), for a joiner that has gone without a word.
    pub(super) fn remove_dead(&mut self, id: Id, time: Duration, why: String) {
        let rank = self.remove(id);
        self.deaths.push(Death { rank, time, why });
    }

    /// A joiner that has died, and has not been replaced in time.
    pub(super) fn overdue(&self, now: Duration) -> Option<&Death> {
        self.deaths.first().filter(|death| now - death.time >= RESTART_TIME)
    }

    /// How many joiners have come, and how many have gone, together.
    pub(super) fn changes(&self) -> usize {
        2 * self.arrivals + 1 - self.present()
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

    pub(super) fn attendance(&self) -> Attendance {
        let free = (1..self.size).filter(|rank| !self.named.contains_key(rank));
        let mut missing: Vec<_> = free.skip(self.unnamed.len()).collect();
        // A rank that never came is the cause. One that came and went may just have given up first.
        missing.sort_by_key(|rank| self.gone.contains(rank));
        let name = |rank: &usize| match self.gone.contains(rank) {
            true => format!("rank {rank} (which came and went)"),
            false => format!("rank {rank}"),
        };
        let mut names = missing.iter().take(LISTED).map(name).collect::<Vec<_>>().join(", ");
        if missing.len() > LISTED {
            names += &format!(" and {} more", missing.len() - LISTED);
        }
        Attendance {
            arrivals: self.arrivals,
            has_survivors: self.latest.joined > 0,
            culprit: missing.first().copied().unwrap_or_default(),
            missing: format!(
                "{} of {} ranks have joined, and missing: {names}",
                self.present(),
                self.size
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(rank: Option<usize>) -> Claim {
        Claim { job: [0; 32], rank, size: None, dest: 0, generation: Generation::default() }
    }

    #[test]
    fn a_process_that_has_missed_a_world_gets_no_place_whenever_it_comes() {
        let mut roster = Roster::new(5, [0; 32], Generation::default());
        let mut come = |id, rank, welcomed, joined| {
            let generation = Generation { welcomed, joined };
            let claim = Claim { generation, size: Some(5), ..claim(Some(rank)) };
            (roster.learn_from(&claim), roster.add(id, &claim).is_ok())
        };
        assert_eq!(come(7, 1, 1, 1), (vec![], true));
        assert_eq!(come(8, 2, 0, 0), (vec![], true), "a new process");
        assert_eq!(come(9, 3, 2, 1), (vec![], true), "one that did not see world 2 formed");
        assert_eq!(come(10, 1, 2, 2), (vec![7], true));
        assert_eq!(come(11, 4, 1, 1), (vec![], false));
    }

    #[test]
    fn a_death_is_overdue_unless_that_rank_comes_again() {
        for (dead, next, overdue) in
            [(Some(1), Some(1), false), (Some(1), Some(2), true), (None, None, true)]
        {
            let mut roster = Roster::new(4, [0; 32], Generation::default());
            roster.add(7, &claim(dead)).unwrap();
            roster.remove_dead(7, Duration::ZERO, String::new());
            roster.add(8, &claim(next)).unwrap();
            assert!(roster.overdue(RESTART_TIME / 2).is_none());
            assert_eq!(
                roster.overdue(RESTART_TIME).map(|death| death.rank),
                overdue.then_some(dead)
            );
        }
    }

    #[test]
    fn a_rank_that_never_came_is_blamed_before_one_that_gave_up() {
        let mut roster = Roster::new(3, [0; 32], Generation::default());
        roster.add(7, &claim(Some(1))).unwrap();
        assert_eq!(roster.remove(7), Some(1));
        assert!(roster.overdue(Duration::MAX).is_none() && roster.attendance().culprit == 2);
    }
}
