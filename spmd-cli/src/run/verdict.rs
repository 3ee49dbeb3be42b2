//! Works out from exits and reports which rank was the first cause of a failure.

use super::os::{Exit, Signal};
use super::protocol::Report;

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
    /// The ranks that have exited with a failure or been given up, in the order in which that became
    /// known. The others can recover, and fail again, before the exit of a dead rank is seen.
    casualties: Vec<usize>,
    /// Whether the job may succeed without the ranks that the others have given up.
    keep_going: bool,
    /// The most worlds that any rank has joined. A world forms for all ranks or for none.
    worlds_formed: u64,
}

#[derive(Clone, Default)]
struct RankRecord {
    exit: Option<Exit>,
    is_joining: bool,
    worlds_joined: u64,
    is_in_world: bool,
    /// Whether other ranks have recovered without this one.
    is_given_up: bool,
    /// The rank that this one blames for the failure of its latest world.
    blames: Option<usize>,
    /// A description of that failure, if it lies between the ranks.
    collective_fault: Option<&'static str>,
    /// A rank that has lost touch with this one, which has not reported anything since.
    missed_by: Option<usize>,
}

impl Evidence {
    pub(super) fn new(size: usize, keep_going: bool) -> Self {
        let ranks = vec![RankRecord::default(); size];
        Self { ranks, casualties: Vec::new(), keep_going, worlds_formed: 0 }
    }

    pub(super) fn exited(&mut self, rank: usize, exit: Exit) {
        self.ranks[rank].exit = Some(exit);
        if exit.failed() {
            self.casualties.push(rank);
        }
    }

    /// Forgets a rank's process, whose place a new one takes.
    pub(super) fn replaced(&mut self, rank: usize) {
        self.ranks[rank] = RankRecord { worlds_joined: self.worlds_formed, ..Default::default() };
        self.casualties.retain(|&other| other != rank);
    }

    pub(super) fn reported(&mut self, rank: usize, report: &Report) {
        let record = &mut self.ranks[rank];
        record.missed_by = None;
        match *report {
            Report::Joining => record.is_joining = true,
            Report::Joined => {
                // A program that starts another world has got over the failure of the last.
                (record.blames, record.collective_fault) = (None, None);
                (record.is_joining, record.is_in_world) = (false, true);
                if std::mem::take(&mut record.is_given_up) {
                    self.casualties.retain(|&other| other != rank);
                }
                // A rank misses a world if rank 0 dies in the last step of forming it.
                record.worlds_joined = self.worlds_formed.max(record.worlds_joined + 1);
                self.worlds_formed = record.worlds_joined;
                // News from two hosts can cross, so that an old loss seems to be the new process's.
                for other in &mut self.ranks {
                    other.missed_by.take_if(|witness| *witness == rank);
                }
            }
            Report::Closed => record.is_in_world = false,
            Report::Recovered(ref gone) => {
                record.blames = None;
                for &rank in gone {
                    if !std::mem::replace(&mut self.ranks[rank].is_given_up, true) {
                        self.casualties.push(rank);
                    }
                }
            }
            Report::Blames(culprit) => record.blames = Some(culprit),
            Report::Sees { ref kind, .. } => {
                record.collective_fault = report.collective_fault();
                if let Some(culprit) = record.blames.filter(|_| kind == "Lost")
                    && let missed = &mut self.ranks[culprit]
                    && missed.is_in_world
                    && !(missed.is_joining || missed.blames.is_some())
                {
                    missed.missed_by = Some(rank);
                }
            }
            Report::Asks(_) => {}
        }
    }

    /// The ranks that still run though another has lost touch with them, as when they are frozen.
    pub(super) fn silent(&self) -> impl Iterator<Item = usize> {
        let is_silent = |record: &RankRecord| record.exit.is_none() && record.missed_by.is_some();
        (0..self.ranks.len()).filter(move |&rank| is_silent(&self.ranks[rank]))
    }

    /// Whether `asker` may go on in the knowledge that these ranks are not going on elsewhere.
    pub(super) fn confirms_deaths(&self, asker: usize, ranks: &[usize]) -> bool {
        let was_seen_to_exit =
            |&rank: &usize| self.ranks[rank].exit.is_some_and(|exit| exit != Exit::Unseen);
        !self.ranks[asker].is_given_up && ranks.iter().all(was_seen_to_exit)
    }

    /// Whether there is no point in waiting for the ranks that still run.
    pub(super) fn doomed(&self) -> bool {
        (!self.keep_going && self.is_failure())
            || self.deserter().is_some()
            || self.only_stragglers_run()
    }

    pub(super) fn is_failure(&self) -> bool {
        self.failed().next().is_some()
    }

    /// Whether a new process for this rank could still be of use.
    pub(super) fn awaits_replacement(&self, rank: usize) -> bool {
        !self.ranks[rank].is_given_up && (self.keep_going || !self.is_failure())
    }

    /// Whether a rank has failed by itself, and the job goes on without it.
    pub(super) fn goes_on_without(&self, rank: usize) -> bool {
        let RankRecord { exit, blames, collective_fault, .. } = self.ranks[rank];
        let by_itself = blames.map_or(collective_fault.is_none(), |culprit| culprit == rank);
        exit.is_some_and(Exit::failed) && by_itself && (self.is_excused(rank) || !self.doomed())
    }

    /// Whether every rank that still runs is waiting for a world to form.
    pub(super) fn all_wait_to_join(&self) -> bool {
        self.ranks.iter().all(|record| record.exit.is_some() || self.waits_to_join(record))
    }

    /// Whether a rank that has lost another waits for a world to form again.
    pub(super) fn any_waits_to_rejoin(&self) -> bool {
        let waits = |record: &RankRecord| record.exit.is_none() && self.waits_to_join(record);
        self.worlds_formed > 0 && self.ranks.iter().any(|it| waits(it) && it.blames.is_some())
    }

    pub(super) fn verdict(&self) -> Ending {
        let Some(mut witness) = self.failed().find(|&rank| !self.is_excused(rank)) else {
            return self.verdict_without_witness();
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

    fn verdict_without_witness(&self) -> Ending {
        if let Some(rank) = self.deserter() {
            return Ending::failure(
                1,
                format!("rank {rank} exited without joining the other ranks"),
            );
        }
        let ended_well = |&rank: &usize| self.ranks[rank].exit.is_some_and(|exit| !exit.failed());
        let lost: Vec<_> = (0..self.ranks.len()).filter(|rank| !ended_well(rank)).collect();
        if let Some(rank) = lost.iter().find(|&&rank| !self.is_excused(rank)) {
            return Ending::failure(
                1,
                format!("rank {rank} caused the failure, and had to be ended"),
            );
        }
        let list = lost.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
        let plural = if lost.len() > 1 { "s" } else { "" };
        let last_line =
            (!lost.is_empty()).then(|| format!("the job finished without rank{plural} {list}"));
        Ending { last_line, ..Ending::SUCCESS }
    }

    /// The ranks that have exited with a failure, the earliest first.
    fn failed(&self) -> impl Iterator<Item = usize> {
        let has_failed = |&rank: &usize| self.ranks[rank].exit.is_some_and(Exit::failed);
        self.casualties.iter().copied().filter(has_failed)
    }

    fn is_excused(&self, rank: usize) -> bool {
        self.keep_going && self.ranks[rank].is_given_up
    }

    /// Whether the ranks that still run are all frozen or stuck in a world that the others have left
    /// behind. A rank that has closed its world may have work of its own to finish.
    fn only_stragglers_run(&self) -> bool {
        let witnesses = self.ranks.iter().filter(|r| r.exit.is_some() && !r.is_given_up);
        let is_blamed = |rank| self.keep_going && witnesses.clone().any(|r| r.blames == Some(rank));
        let mut running = self.ranks.iter().enumerate().filter(|(_, r)| r.exit.is_none());
        running.all(|(rank, record)| record.is_in_world && (record.is_given_up || is_blamed(rank)))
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
        let mut evidence = Evidence::new(4, false);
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
        let mut evidence = Evidence::new(2, false);
        evidence.reported(0, &Report::Blames(1));
        evidence.reported(0, &Report::Joined);
        evidence.exited(0, Exit::Code(3));
        assert_eq!(evidence.verdict(), failure(3, "rank 0 exited with code 3"));
    }

    #[test]
    fn a_clean_exit_dooms_the_job_only_while_others_wait_to_join() {
        let mut evidence = Evidence::new(4, false);
        evidence.exited(1, Exit::Code(0));
        assert!(!evidence.doomed());
        evidence.reported(3, &Report::Joining);
        assert!(evidence.doomed() && !evidence.all_wait_to_join());
    }

    #[test]
    fn a_rank_may_finish_while_another_still_joins_but_may_not_miss_the_next_world() {
        let mut evidence = Evidence::new(2, false);
        evidence.reported(0, &Report::Joining);
        evidence.reported(1, &Report::Joined);
        evidence.exited(1, Exit::Code(0));
        assert!(!evidence.doomed());
        evidence.reported(0, &Report::Joined);
        evidence.reported(0, &Report::Joining);
        assert!(evidence.all_wait_to_join());
        assert_eq!(evidence.verdict(), failure(1, "rank 1 exited without joining the other ranks"));
    }

    /// Three ranks that have joined under `--keep-going`, of which rank 0 has lost rank 2.
    fn having_lost_rank_2() -> Evidence {
        let mut evidence = Evidence::new(3, true);
        (0..3).for_each(|rank| evidence.reported(rank, &Report::Joined));
        evidence.reported(0, &Report::Blames(2));
        evidence
    }

    #[test]
    fn a_death_is_excused_only_by_a_recovery_whose_survivors_all_succeed() {
        let finished = Ending::error(0, "the job finished without rank 2".into());
        let cases = [
            (true, 0, finished),
            (true, 3, failure(3, "rank 0 exited with code 3")),
            (false, 0, failure(7, "rank 2 exited with code 7")),
        ];
        for (recovers, code, expected) in cases {
            let mut evidence = having_lost_rank_2();
            evidence.exited(2, Exit::Code(7));
            assert!(evidence.goes_on_without(2));
            if recovers {
                evidence.reported(0, &Report::Recovered(vec![2]));
            }
            evidence.exited(0, Exit::Code(code));
            assert!(!evidence.doomed());
            evidence.exited(1, Exit::Code(0));
            assert_eq!(evidence.verdict(), expected);
        }
    }

    #[test]
    fn a_rank_that_was_given_up_failed_first_though_its_exit_is_seen_last() {
        let mut evidence = Evidence::new(3, false);
        evidence.reported(0, &Report::Recovered(vec![2]));
        evidence.exited(0, Exit::Code(3));
        evidence.exited(2, Exit::Code(7));
        assert_eq!(evidence.verdict(), failure(7, "rank 2 exited with code 7"));
    }

    #[test]
    fn a_death_is_announced_though_the_survivors_have_finished_before_it_is_seen() {
        let mut evidence = having_lost_rank_2();
        evidence.reported(0, &Report::Recovered(vec![2]));
        (0..2).for_each(|rank| evidence.exited(rank, Exit::Code(0)));
        evidence.exited(2, Exit::Code(7));
        assert!(evidence.goes_on_without(2));
    }

    #[test]
    fn a_frozen_rank_is_ended_after_the_others_and_one_that_has_closed_is_not() {
        let mut evidence = having_lost_rank_2();
        evidence.exited(0, Exit::Code(0));
        assert!(!evidence.doomed());
        evidence.exited(1, Exit::Code(0));
        assert!(evidence.doomed());
        assert_eq!(evidence.verdict().code, 1);
        evidence.reported(2, &Report::Closed);
        assert!(!evidence.doomed());
    }

    #[test]
    fn a_rank_that_was_given_up_cannot_have_a_survivor_ended() {
        let mut evidence = having_lost_rank_2();
        evidence.reported(0, &Report::Recovered(vec![2]));
        evidence.reported(2, &Report::Blames(0));
        evidence.exited(2, Exit::Code(1));
        evidence.exited(1, Exit::Code(0));
        assert!(!evidence.doomed());
    }

    #[test]
    fn a_fault_between_the_ranks_names_none_of_them() {
        let mut evidence = Evidence::new(2, false);
        evidence.reported(1, &Report::Sees { kind: "Deadlock".into(), text: String::new() });
        evidence.exited(1, Exit::Code(3));
        assert_eq!(evidence.verdict(), failure(3, "the ranks are deadlocked"));
    }
}
