//! The launcher's one loop: waits for the ranks, and ends them when the job has failed.

use std::io;
use std::time::{Duration, Instant};

use super::args::Args;
use super::os::Signal;
use super::start::{Event, Job};
use super::verdict::{Ending, Evidence};

/// How long ranks that only wait for their world to form get to end by themselves, however long the
/// grace period is. They have nothing to save.
const JOINING_GRACE: Duration = Duration::from_secs(2);

/// The time from asking a rank to end to killing it. With the default grace period of 2 s, in which
/// the library brings a failure to every waiting rank, a failed job is gone within 3 s.
const KILL_DELAY: Duration = Duration::from_millis(500);

/// How long a killed rank is waited for. A process that is stuck in the kernel cannot be killed, and
/// must not hold the launcher.
const REAPING_LIMIT: Duration = Duration::from_secs(2);

/// Sees a job to its end.
pub(super) fn supervise(job: Job, args: &Args) -> Ending {
    let mut supervisor = Supervisor {
        evidence: Evidence::new(job.size, args.keep_going),
        running: job.size,
        relays: job.relays,
        ended_by_us: false,
        interrupts: Vec::new(),
        output_error: None,
        job,
    };
    supervisor.see_ranks_out(args.grace);
    supervisor.drain();
    supervisor.ending()
}

struct Supervisor {
    job: Job,
    evidence: Evidence,
    running: usize,
    /// How many relays of output have not finished.
    relays: usize,
    /// Whether the launcher has begun to end the ranks. What they do after that is no evidence.
    ended_by_us: bool,
    /// The first two signals that asked the launcher to end.
    interrupts: Vec<Signal>,
    output_error: Option<io::Error>,
}

impl Supervisor {
    /// After a failure or a signal, the ranks get `grace` to end by themselves.
    fn see_ranks_out(&mut self, grace: Duration) {
        let trouble = |s: &Self| s.evidence.doomed() || !s.interrupts.is_empty();
        let over = |s: &Self| s.running == 0 || !trouble(s) || s.interrupts.len() > 1;
        // Trouble can pass: a rank that seemed to wait for a deserter may report that it has joined.
        while self.running > 0 {
            self.wait_until(None, |s| s.running == 0 || trouble(s));
            let short = grace.min(JOINING_GRACE);
            self.wait_until(Some(short), over);
            self.wait_until(Some(grace - short), |s| over(s) || s.evidence.all_wait_to_join());
            if self.running > 0 && trouble(self) {
                log::debug!("ending the {} ranks that are left", self.running);
                self.ended_by_us = true;
                self.job.ranks.terminate();
                self.wait_until(Some(KILL_DELAY), |s| s.running == 0);
                break;
            }
        }
        // A job that has succeeded may have left processes running in the background too.
        self.job.ranks.kill();
        self.wait_until(Some(REAPING_LIMIT), |s| s.running == 0);
    }

    /// Waits for the output, however slowly it is taken, unless the user wants the launcher gone.
    fn drain(&mut self) {
        self.job.output.finish();
        self.wait_until(None, |s| s.relays == 0 || !s.interrupts.is_empty());
        self.wait_until(Some(KILL_DELAY), |s| s.relays == 0);
    }

    fn ending(self) -> Ending {
        let verdict = self.evidence.verdict();
        let ending = match (self.interrupts.first(), self.output_error) {
            (Some(&signal), _) => Ending::interrupted(signal),
            // As in `spmd run ... | head`, the ranks have met the closed pipe, and answer for it.
            (None, Some(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
                Ending { is_fault_of_ranks: false, ..verdict }
            }
            (None, Some(error)) => {
                Ending::error(1, format!("cannot write the ranks' output: {error}"))
            }
            (None, None) => verdict,
        };
        // If nobody takes the output, one more line could block for ever.
        Ending { last_line: ending.last_line.filter(|_| self.relays == 0), ..ending }
    }

    fn wait_until(&mut self, limit: Option<Duration>, done: impl Fn(&Self) -> bool) {
        let start = Instant::now();
        while !done(self) {
            let event = match limit.map(|limit| limit.checked_sub(start.elapsed())) {
                None => self.job.events.recv().ok(),
                Some(left) => left.and_then(|left| self.job.events.recv_timeout(left).ok()),
            };
            let Some(event) = event else { return };
            self.note(event);
        }
    }

    fn note(&mut self, event: Event) {
        match event {
            Event::Exited(rank, exit) => {
                log::debug!("rank {rank} {exit}");
                self.running -= 1;
                if !self.ended_by_us {
                    self.evidence.exited(rank, exit);
                    if self.interrupts.is_empty() && self.evidence.goes_on_without(rank) {
                        let line = format!("rank {rank} {exit}; the others go on");
                        self.relays += usize::from(self.job.announce(line).is_ok());
                    }
                }
            }
            Event::Reported(rank, report) if !self.ended_by_us => {
                self.evidence.reported(rank, &report);
            }
            Event::Interrupted(signal) if self.interrupts.len() < 2 => self.interrupts.push(signal),
            Event::Reported(..) | Event::Interrupted(_) => {}
            Event::Drained(result) => {
                self.relays -= 1;
                let is_broken_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
                if result.is_err() && self.output_error.as_ref().is_none_or(is_broken_pipe) {
                    self.output_error = result.err();
                }
            }
        }
    }
}
