//! The launcher's one loop: waits for the ranks, and ends them when the job has failed.

use std::io;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use super::os::Signal;
use super::start::Job;
use super::verdict::Evidence;
use super::{Ending, Event};

/// How long ranks get to end by themselves after a failure or a signal. The library brings a
/// failure to every waiting rank within this time.
const GRACE: Duration = Duration::from_secs(2);

/// From asking a rank to end to killing it. With [`GRACE`], a failed job is gone within 3 s.
const LAST_CALL: Duration = Duration::from_millis(500);

pub(super) fn supervise(job: Job) -> Ending {
    let mut supervisor = Supervisor {
        evidence: Evidence::new(job.size),
        running: job.size,
        readers: 2 * job.size + 1,
        ended_by_us: false,
        interrupts: Vec::new(),
        output_error: None,
        job,
    };
    supervisor.see_ranks_out();
    supervisor.drain();
    supervisor.ending()
}

struct Supervisor {
    job: Job,
    evidence: Evidence,
    running: usize,
    /// Readers of output and of reports that have not finished.
    readers: usize,
    /// From here on, what a rank does is our doing, and no evidence.
    ended_by_us: bool,
    /// The first two.
    interrupts: Vec<Signal>,
    output_error: Option<io::Error>,
}

impl Supervisor {
    fn see_ranks_out(&mut self) {
        let trouble = |s: &Self| s.evidence.doomed() || !s.interrupts.is_empty();
        // Trouble can pass: an exit may only have overtaken the report that explains it.
        while self.running > 0 {
            self.wait_until(None, |s| s.running == 0 || trouble(s));
            let over = |s: &Self| s.running == 0 || !trouble(s) || s.interrupts.len() > 1;
            self.wait_until(Some(GRACE), over);
            if self.running > 0 && trouble(self) {
                log::debug!("ending the {} ranks that are left", self.running);
                self.ended_by_us = true;
                self.job.ranks.terminate();
                self.wait_until(Some(LAST_CALL), |s| s.running == 0);
                break;
            }
        }
        // Also after a success, for whatever the ranks left running in the background.
        self.job.ranks.kill();
        // A process that is stuck in the kernel cannot be killed, and must not hold us.
        self.wait_until(Some(GRACE), |s| s.running == 0);
    }

    /// Waits for the output, however slowly it is taken, unless the user wants us gone.
    fn drain(&mut self) {
        self.job.output.finish();
        if self.job.reports.finish().is_err() {
            self.readers = self.readers.saturating_sub(1);
        }
        self.wait_until(None, |s| s.readers == 0 || !s.interrupts.is_empty());
        self.wait_until(Some(LAST_CALL), |s| s.readers == 0);
    }

    fn ending(self) -> Ending {
        let verdict = self.evidence.verdict();
        let ending = match (self.interrupts.first(), self.output_error) {
            (Some(&signal), _) => Ending {
                signal: Some(signal),
                ..Ending::failure(signal.exit_code(), format!("interrupted by {signal}"))
            },
            (None, Some(error)) => {
                Ending::failure(1, format!("cannot write the ranks' output: {error}"))
            }
            (None, None) => verdict,
        };
        // If nobody takes the output, one more line could block for ever.
        Ending { last_line: ending.last_line.filter(|_| self.readers == 0), ..ending }
    }

    fn wait_until(&mut self, limit: Option<Duration>, done: impl Fn(&Self) -> bool) {
        let deadline = limit.map(|limit| Instant::now() + limit);
        while !done(self) {
            let event = match deadline.map(|at| at.checked_duration_since(Instant::now())) {
                None => self.job.events.recv().map_err(RecvTimeoutError::from),
                Some(Some(left)) => self.job.events.recv_timeout(left),
                Some(None) => return,
            };
            let Ok(event) = event else { return };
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
                }
            }
            Event::Reported(rank, report) if !self.ended_by_us => {
                self.evidence.reported(rank, report);
            }
            Event::Interrupted(signal) if self.interrupts.len() < 2 => self.interrupts.push(signal),
            Event::Reported(..) | Event::Interrupted(_) => {}
            Event::Drained(result) => {
                self.readers = self.readers.saturating_sub(1);
                // As in `spmd run ... | head`: the ranks meet the closed pipe, and answer for it.
                if let Some(error) = result.err().filter(|e| e.kind() != io::ErrorKind::BrokenPipe)
                {
                    self.output_error.get_or_insert(error);
                }
            }
        }
    }
}
