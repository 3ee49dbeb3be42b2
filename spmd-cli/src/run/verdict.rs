//! Works out from exits and reports which rank was the first cause of a failure.

use std::fmt;

use super::Ending;
use super::os::Signal;
use super::reports::Report;

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Exit {
    Code(i32),
    #[cfg_attr(not(unix), expect(dead_code, reason = "only Unix has signals"))]
    Signal(Signal),
}

/// What the ranks did by themselves, before the launcher ended any.
pub(super) struct Evidence {
    exits: Vec<Option<Exit>>,
    blames: Vec<Option<usize>>,
    first_exit: Option<usize>,
    first_failed_exit: Option<usize>,
    joining: bool,
    joined: bool,
}

impl Evidence {
    pub(super) fn new(size: usize) -> Self {
        Self {
            exits: vec![None; size],
            blames: vec![None; size],
            first_exit: None,
            first_failed_exit: None,
            joining: false,
            joined: false,
        }
    }

    pub(super) fn exited(&mut self, rank: usize, exit: Exit) {
        self.exits[rank] = Some(exit);
        self.first_exit.get_or_insert(rank);
        if exit.failed() {
            self.first_failed_exit.get_or_insert(rank);
        }
    }

    pub(super) fn reported(&mut self, rank: usize, report: Report) {
        match report {
            Report::Joining => self.joining = true,
            Report::Joined => {
                self.joined = true;
                // A program that starts another world has got over the failure of the last.
                self.blames[rank] = None;
            }
            Report::Blames(culprit) => self.blames[rank] = Some(culprit),
        }
    }

    /// Whether the job can no longer succeed.
    pub(super) fn doomed(&self) -> bool {
        self.first_failed_exit.is_some() || self.deserter().is_some()
    }

    pub(super) fn verdict(&self) -> Ending {
        let Some(mut witness) = self.first_failed_exit else {
            return self.deserter().map_or(Ending::SUCCESS, |rank| {
                Ending::failure(1, format!("rank {rank} exited without joining the other ranks"))
            });
        };
        // Follow the blame back. `witness` is always a rank that failed.
        let mut followed = vec![false; self.exits.len()];
        loop {
            followed[witness] = true;
            let exit = self.exits[witness].expect("a witness has exited");
            let Some(blamed) = self.blames[witness].filter(|&rank| !followed[rank]) else {
                return Ending::failure(exit.code(), format!("rank {witness} {exit}"));
            };
            let deed = match self.exits[blamed] {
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

    /// A rank that is gone while the others wait for the world to form.
    fn deserter(&self) -> Option<usize> {
        self.first_exit.filter(|_| self.joining && !self.joined)
    }
}

impl Exit {
    fn failed(self) -> bool {
        self != Self::Code(0)
    }

    /// The launcher's own code for this failure, as a shell would give it.
    fn code(self) -> u8 {
        match self {
            // Windows has codes of 32 bits, and cutting one short could make it 0.
            Self::Code(code) => u8::try_from(code).unwrap_or(1),
            Self::Signal(signal) => signal.exit_code(),
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => write!(f, "was killed by {signal}"),
        }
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
            evidence.reported(rank, Report::Blames(culprit));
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
        evidence.reported(0, Report::Blames(1));
        evidence.reported(0, Report::Joined);
        evidence.exited(0, Exit::Code(3));
        assert_eq!(evidence.verdict(), failure(3, "rank 0 exited with code 3"));
    }

    #[test]
    fn a_clean_exit_dooms_the_job_only_while_others_wait_to_join() {
        let mut evidence = Evidence::new(2);
        evidence.exited(1, Exit::Code(0));
        assert!(!evidence.doomed());
        evidence.reported(0, Report::Joining);
        assert!(evidence.doomed());
        // An exit can overtake the report that came before it.
        evidence.reported(1, Report::Joined);
        assert!(!evidence.doomed());
    }

    #[test]
    fn a_wide_code_is_never_cut_to_success() {
        assert_eq!(Exit::Code(256).code(), 1);
    }
}
