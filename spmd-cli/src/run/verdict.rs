//! Works out from exits and reports which rank was the first cause of a failure.

use super::os::{Exit, Signal};
use super::reports::Report;

/// How the launcher ends.
#[derive(Debug, PartialEq)]
pub(super) struct Ending {
    pub(super) code: u8,
    pub(super) last_line: Option<String>,
    /// The signal that interrupted the job.
    pub(super) signal: Option<Signal>,
    /// Whether the ranks failed by themselves, so that starting them again may help.
    pub(super) is_fault_of_ranks: bool,
}

impl Ending {
    const SUCCESS: Self = Self { code: 0, last_line: None, signal: None, is_fault_of_ranks: false };

    /// The launcher could not do its own part.
    pub(super) fn error(code: u8, line: String) -> Self {
        Self { code, last_line: Some(line), ..Self::SUCCESS }
    }

    pub(super) fn interrupted(signal: Signal) -> Self {
        let line = format!("interrupted by {signal}");
        Self { signal: Some(signal), ..Self::error(signal.exit_code(), line) }
    }

    fn failure(code: u8, line: String) -> Self {
        Self { is_fault_of_ranks: true, ..Self::error(code, line) }
    }
}

/// What the ranks did by themselves, before the launcher ended any.
pub(super) struct Evidence {
    ranks: Vec<RankRecord>,
    first_failed_exit: Option<usize>,
    /// The most worlds that any rank has joined. A world forms for all ranks or for none.
    worlds_formed: u64,
}

#[derive(Clone, Default)]
struct RankRecord {
    exit: Option<Exit>,
    is_joining: bool,
    worlds_joined: u64,
    /// The rank that this one blames for the failure of its latest world.
    blames: Option<usize>,
    /// A description of that failure, if it lies between the ranks.
    collective_fault: Option<&'static str>,
}

impl Evidence {
    pub(super) fn new(size: usize) -> Self {
        Self { ranks: vec![RankRecord::default(); size], first_failed_exit: None, worlds_formed: 0 }
    }

    pub(super) fn exited(&mut self, rank: usize, exit: Exit) {
        self.ranks[rank].exit = Some(exit);
        if exit.failed() {
            self.first_failed_exit.get_or_insert(rank);
        }
    }

    pub(super) fn reported(&mut self, rank: usize, report: &Report) {
        let record = &mut self.ranks[rank];
        match *report {
            Report::Joining => record.is_joining = true,
            Report::Joined => {
                // A program that starts another world has got over the failure of the last.
                let (exit, worlds_joined) = (record.exit, record.worlds_joined + 1);
                *record = RankRecord { exit, worlds_joined, ..RankRecord::default() };
                self.worlds_formed = self.worlds_formed.max(worlds_joined);
            }
            Report::Blames(culprit) => record.blames = Some(culprit),
            Report::Sees { .. } => record.collective_fault = report.collective_fault(),
        }
    }

    /// Whether the job can no longer succeed.
    pub(super) fn doomed(&self) -> bool {
        self.first_failed_exit.is_some() || self.deserter().is_some()
    }

    /// Whether every rank that still runs is waiting for a world to form.
    pub(super) fn all_wait_to_join(&self) -> bool {
        self.ranks.iter().all(|record| record.exit.is_some() || self.waits_to_join(record))
    }

    pub(super) fn verdict(&self) -> Ending {
        let Some(mut witness) = self.first_failed_exit else {
            return self.deserter().map_or(Ending::SUCCESS, |rank| {
                Ending::failure(1, format!("rank {rank} exited without joining the other ranks"))
            });
        };
        // The loop follows the blame back to its start. `witness` is always a rank that failed.
        let mut followed = vec![false; self.ranks.len()];
        loop {
            followed[witness] = true;
            let record = &self.ranks[witness];
            let exit = record.exit.expect("a witness has exited");
            let Some(blamed) = record.blames.filter(|&rank| !followed[rank]) else {
                let fault = record.collective_fault.filter(|_| record.blames.is_none());
                let line = fault.map_or_else(|| format!("rank {witness} {exit}"), str::to_owned);
                return Ending::failure(exit.code(), line);
            };
            let deed = match self.ranks[blamed].exit {
                Some(exit) if exit.failed() => {
                    witness = blamed;
                    continue;
                }
                Some(_) => "caused the failure, though it exited with code 0",
                None => "caused the failure, and had to be ended",
            };
            return Ending::failure(exit.code(), format!("rank {blamed} {deed}"));
        }
    }

    /// A rank that is gone while others wait for a world to form. One that never came is preferred
    /// to one that came and gave up.
    fn deserter(&self) -> Option<usize> {
        if !self.ranks.iter().any(|record| self.waits_to_join(record)) {
            return None;
        }
        let gone = self.ranks.iter().enumerate().filter(|(_, record)| record.exit.is_some());
        gone.min_by_key(|(_, record)| record.is_joining).map(|(rank, _)| rank)
    }

    /// A rank that is still joining a world which others have joined is only slow, and not waiting.
    fn waits_to_join(&self, record: &RankRecord) -> bool {
        record.is_joining && record.worlds_joined == self.worlds_formed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdict on four ranks, given exits in their order and who blames whom.
    fn judge(exits: &[(usize, i32)], blames: &[(usize, usize)]) -> Ending {
        let mut evidence = Evidence::new(4);
        for &(rank, code) in exits {
            evidence.exited(rank, Exit::Code(code));
        }
        for &(rank, culprit) in blames {
            evidence.reported(rank, &Report::Blames(culprit));
        }
        evidence.verdict()
    }

    fn failure(code: u8, line: &str) -> Ending {
        Ending::failure(code, line.to_owned())
    }

    #[test]
    fn without_reports_the_first_failed_exit_is_the_cause() {
        assert_eq!(judge(&[(0, 0), (2, 7), (1, 1)], &[]), failure(7, "rank 2 exited with code 7"));
    }

    #[test]
    fn blame_is_followed_to_its_start() {
        let ending = judge(&[(0, 1), (1, 2), (3, 7)], &[(0, 1), (1, 3), (3, 3)]);
        assert_eq!(ending, failure(7, "rank 3 exited with code 7"));
    }

    #[test]
    fn ranks_that_blame_each_other_still_get_a_verdict() {
        let ending = judge(&[(0, 3), (1, 4)], &[(0, 1), (1, 0)]);
        assert_eq!(ending, failure(4, "rank 1 exited with code 4"));
    }

    #[test]
    fn a_culprit_with_no_failing_code_lends_its_name_and_the_witness_its_code() {
        assert_eq!(
            judge(&[(2, 0), (0, 5)], &[(0, 2)]),
            failure(5, "rank 2 caused the failure, though it exited with code 0")
        );
        assert_eq!(
            judge(&[(0, 5)], &[(0, 2)]),
            failure(5, "rank 2 caused the failure, and had to be ended")
        );
    }

    #[test]
    fn a_failure_that_every_rank_handles_is_a_success() {
        assert_eq!(judge(&[(0, 0), (1, 0), (2, 0), (3, 0)], &[(0, 1)]), Ending::SUCCESS);
    }

    #[test]
    fn a_new_world_forgets_the_blame_in_the_last() {
        let mut evidence = Evidence::new(2);
        evidence.reported(0, &Report::Blames(1));
        evidence.reported(0, &Report::Joined);
        evidence.exited(0, Exit::Code(3));
        assert_eq!(evidence.verdict(), failure(3, "rank 0 exited with code 3"));
    }

    #[test]
    fn a_clean_exit_dooms_the_job_only_while_others_wait_to_join() {
        let mut evidence = Evidence::new(4);
        evidence.exited(1, Exit::Code(0));
        assert!(!evidence.doomed());
        evidence.reported(3, &Report::Joining);
        assert!(evidence.doomed() && !evidence.all_wait_to_join());
    }

    #[test]
    fn a_rank_may_finish_while_another_still_joins_but_may_not_miss_the_next_world() {
        let mut evidence = Evidence::new(2);
        evidence.reported(0, &Report::Joining);
        evidence.reported(1, &Report::Joined);
        evidence.exited(1, Exit::Code(0));
        assert!(!evidence.doomed());
        evidence.reported(0, &Report::Joined);
        evidence.reported(0, &Report::Joining);
        assert!(evidence.all_wait_to_join());
        assert_eq!(evidence.verdict(), failure(1, "rank 1 exited without joining the other ranks"));
    }

    #[test]
    fn a_fault_between_the_ranks_names_none_of_them() {
        let mut evidence = Evidence::new(2);
        evidence.reported(1, &Report::Sees { kind: "Deadlock".into(), text: String::new() });
        evidence.exited(1, Exit::Code(3));
        assert_eq!(evidence.verdict(), failure(3, "the ranks are deadlocked"));
    }
}
