//! The launcher's one loop: waits for the ranks, and ends them when the job has failed.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use super::args::Args;
use super::inbox::Event;
use super::job::Job;
use super::os::{Exit, Signal};
use super::protocol::{News, Order, Report};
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

/// How long a rank that the others have lost gets to show that it lives, before it is killed so that
/// it can be replaced.
const SILENCE_LIMIT: Duration = Duration::from_secs(2);

/// Starts the ranks of an attempt, and sees them to their end.
pub(super) fn supervise(job: &mut Job, args: &Args) -> Ending {
    let mut supervisor = Supervisor {
        evidence: Evidence::new(job.size(), args.keep_going),
        running: BTreeSet::new(),
        streams: vec![0; job.size()],
        writers: 0,
        ended_by_us: false,
        interrupts: Vec::new(),
        output_error: None,
        refusal: None,
        silence_ends: None,
        job,
        args,
    };
    for rank in 0..supervisor.job.size() {
        supervisor.spawn(rank);
    }
    supervisor.see_ranks_out();
    supervisor.drain();
    supervisor.ending()
}

struct Supervisor<'a> {
    job: &'a mut Job,
    args: &'a Args,
    evidence: Evidence,
    running: BTreeSet<usize>,
    /// How many streams of each rank are not drained.
    streams: Vec<usize>,
    /// The sum of those, and the launcher's own lines that are not written.
    writers: usize,
    /// Whether the launcher has begun to end the ranks. What they do after that is no evidence.
    ended_by_us: bool,
    /// The first two signals that asked the launcher to end.
    interrupts: Vec<Signal>,
    output_error: Option<io::Error>,
    /// Why a rank could not be started.
    refusal: Option<Ending>,
    /// When the ranks that are still silent are to be killed.
    silence_ends: Option<Instant>,
}

impl Supervisor<'_> {
    /// After a failure or a signal, the ranks get the grace period to end by themselves.
    fn see_ranks_out(&mut self) {
        let idle = |s: &Self| s.running.is_empty();
        let done = |s: &Self| idle(s) || s.refusal.is_some();
        let trouble = |s: &Self| s.evidence.doomed() || !s.interrupts.is_empty();
        let over = |s: &Self| done(s) || !trouble(s) || s.interrupts.len() > 1;
        let (grace, short) = (self.args.grace, self.args.grace.min(JOINING_GRACE));
        // Trouble can pass: a rank that seemed to wait for a deserter may report that it has joined.
        while !done(self) {
            self.wait_until(None, |s| done(s) || trouble(s));
            self.wait_until(Some(short), over);
            self.wait_until(Some(grace - short), |s| over(s) || s.evidence.all_wait_to_join());
            if !done(self) && trouble(self) {
                log::debug!("ending the {} ranks that are left", self.running.len());
                if self.args.respawn == 0
                    && self.interrupts.is_empty()
                    && self.evidence.any_waits_to_rejoin()
                {
                    let advice = "ranks wait for a new process, but none starts without --respawn";
                    self.announce(advice.into());
                }
                self.ended_by_us = true;
                self.job.order_all(&Order::Terminate);
                self.wait_until(Some(KILL_DELAY), idle);
                break;
            }
        }
        // A job that has succeeded may have left processes running in the background too.
        self.ended_by_us = true;
        self.job.order_all(&Order::Kill);
        self.wait_until(Some(REAPING_LIMIT), idle);
    }

    /// Waits for the output, however slowly it is taken, unless the user wants the launcher gone.
    fn drain(&mut self) {
        self.job.order_all(&Order::Drain);
        self.wait_until(None, |s| s.writers == 0 || !s.interrupts.is_empty());
        self.wait_until(Some(KILL_DELAY), |s| s.writers == 0);
    }

    fn ending(self) -> Ending {
        let verdict = self.refusal.unwrap_or_else(|| self.evidence.verdict());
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
        Ending { last_line: ending.last_line.filter(|_| self.writers == 0), ..ending }
    }

    fn wait_until(&mut self, limit: Option<Duration>, done: impl Fn(&Self) -> bool) {
        let deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
        let has_passed = |time: Option<Instant>| time.is_some_and(|time| time <= Instant::now());
        while !done(self) && !has_passed(deadline) {
            match self.job.next_event(deadline.into_iter().chain(self.silence_ends).min()) {
                Some(event) => self.note(event),
                None if has_passed(self.silence_ends) => self.kill_the_silent(),
                None => {}
            }
        }
    }

    fn note(&mut self, event: Event) {
        match event {
            Event::News { host, news, .. } => self.note_news(host, news),
            Event::Lost { host, why, .. } => self.note_loss(host, &why),
            Event::Signal(signal) if signal.asks_to_end() && self.interrupts.len() < 2 => {
                self.interrupts.push(signal);
            }
            Event::Signal(_) => {}
            Event::OutputFailed(error) => {
                let is_broken_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
                if self.output_error.as_ref().is_none_or(is_broken_pipe) {
                    self.output_error = Some(error);
                }
            }
            Event::Announced => self.writers -= 1,
        }
    }

    fn note_news(&mut self, host: usize, news: News) {
        match news {
            News::Exited(rank, exit) if self.running.remove(&rank) => self.note_exit(rank, exit),
            News::Reported(rank, report) if !self.ended_by_us => self.note_report(rank, report),
            News::Drained(rank) => self.close_streams(rank, 1),
            News::NotStarted { rank, code, why } => {
                self.running.remove(&rank);
                self.close_streams(rank, 2);
                self.refusal.get_or_insert(Ending::error(code, self.job.about(host, why)));
            }
            News::Unable(why) => {
                self.refusal.get_or_insert(self.job.unable(host, &why));
                self.ended_by_us = true;
                self.note_loss(host, &why);
            }
            News::Exited(..) | News::Reported(..) | News::Ready(_) | News::Reserved { .. } => {}
        }
    }

    fn note_loss(&mut self, host: usize, why: &str) {
        let ranks = self.job.ranks_of(host);
        if self.refusal.is_none() && ranks.clone().any(|rank| self.streams[rank] > 0) {
            self.announce(self.job.about(host, why));
        }
        for rank in ranks {
            let has_unwritten_output = self.streams[rank] > 0;
            self.close_streams(rank, usize::MAX);
            if self.running.remove(&rank) {
                self.note_exit(rank, Exit::Unseen);
            } else if has_unwritten_output && !self.evidence.is_failure() {
                self.output_error.get_or_insert(io::Error::other("its host was lost"));
            }
        }
    }

    fn note_exit(&mut self, rank: usize, exit: Exit) {
        log::debug!("rank {rank} {exit}");
        if self.ended_by_us {
            return;
        }
        let is_ending = !self.interrupts.is_empty() || self.refusal.is_some();
        if exit.failed()
            && !is_ending
            && self.output_error.is_none()
            && self.evidence.awaits_replacement(rank)
            && let Some(number) = self.job.take_respawn(self.args.respawn)
        {
            self.announce(format!("rank {rank} {exit}; respawn {number} of {}", self.args.respawn));
            self.evidence.replaced(rank);
            return self.spawn(rank);
        }
        self.evidence.exited(rank, exit);
        if !is_ending && self.evidence.goes_on_without(rank) {
            self.announce(format!("rank {rank} {exit}; the others go on"));
        }
    }

    fn note_report(&mut self, rank: usize, report: Report) {
        self.evidence.reported(rank, &report);
        match report {
            Report::Asks(dead) if self.evidence.confirms_deaths(rank, &dead) => {
                self.job.order_host_of(rank, Order::Confirm { rank, dead });
            }
            Report::Sees { .. } if self.args.respawn > 0 => {
                self.silence_ends = Some(Instant::now() + SILENCE_LIMIT);
            }
            _ => {}
        }
    }

    fn kill_the_silent(&mut self) {
        self.silence_ends = None;
        for rank in self.evidence.silent() {
            self.job.order_host_of(rank, Order::KillRank(rank));
        }
    }

    fn spawn(&mut self, rank: usize) {
        self.running.insert(rank);
        self.streams[rank] += 2;
        self.writers += 2;
        self.job.spawn(rank);
    }

    fn close_streams(&mut self, rank: usize, most: usize) {
        let count = self.streams[rank].min(most);
        self.streams[rank] -= count;
        self.writers -= count;
    }

    fn announce(&mut self, line: String) {
        self.writers += usize::from(self.job.announce(line).is_ok());
    }
}
