//! Takes a rank's calls, waits and messages as they happen.

use std::panic::Location;
use std::time::{Instant, SystemTime};

use bytemuck::Zeroable;
use rustc_hash::FxHashMap;
use spmd_codec::site;

use crate::blame::Blame;
use crate::job::{Collector, Job, Record};
use crate::message::{Message, PART_BYTES};
use crate::output::{OutputError, Outputs};
use crate::summary::Profile;
use crate::timeline::{self, Span, Timeline};
use crate::{Nanos, ROOT};

/// How many messages may wait for their time of arrival, besides one from each rank.
const SPARE_UNTIMED: usize = 64;

/// One rank's record. It reads no clock, and does no I/O until its end.
#[derive(Debug)]
pub struct Recorder {
    outputs: Outputs,
    size: usize,
    started: Instant,
    record: Record,
    /// Finds a line without comparing texts. The key is the address of the call's location, and the
    /// address of its name, whose bits are inverted for the line of its waits. Equal texts can have
    /// different addresses, so several keys may lead to one line.
    lines: FxHashMap<(usize, usize), LineId>,
    /// The latest call.
    span: Span,
    /// Whether the program is still in that call.
    is_in_call: bool,
    /// The line that the program was last in, and when.
    last_call: Option<(u32, Nanos)>,
    blame: Blame,
    /// The rank that the current wait is for, once that is known.
    awaited: Option<usize>,
    /// Messages that need their time of arrival. They wait here until the clock is next read.
    untimed: Vec<(usize, Message)>,
    /// The other ranks' records. Only rank 0 has them, and only if it reports on the job.
    collector: Option<Collector>,
    is_aligning: bool,
    is_written: bool,
}

/// The calls of one name at one source line.
#[derive(Clone, Copy, Debug)]
pub struct LineId(u32);

/// What pairs a point-to-point send with its receive. A collective's messages have none, and the
/// timeline does not show them.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// The id of the message's group.
    pub group: u64,
    /// The message's tag.
    pub tag: u32,
}

/// A destination, and the payload of a `Profile` frame for it.
pub type Outgoing = (usize, Vec<u8>);

impl Recorder {
    /// Starts at `now`, which is given by both of the system's clocks.
    pub fn new(rank: usize, size: usize, outputs: Outputs, now: (Instant, SystemTime)) -> Self {
        let since_1970 = now.1.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let record = Record {
            profile: Profile { rank, ..Profile::default() },
            timeline: Timeline::new(size),
            system_start: since_1970.as_nanos() as Nanos,
        };
        Self {
            size,
            started: now.0,
            record,
            lines: FxHashMap::default(),
            span: Span::zeroed(),
            is_in_call: false,
            last_call: None,
            blame: Blame::new(rank, size),
            awaited: None,
            untimed: Vec::new(),
            collector: (rank == ROOT && outputs.is_for_job()).then(|| Collector::new(size)),
            is_aligning: outputs.trace.is_some(),
            is_written: false,
            outputs,
        }
    }

    /// What this rank is to report.
    pub(crate) fn outputs(&self) -> &Outputs {
        &self.outputs
    }

    /// The totals so far.
    pub fn profile(&self, now: Instant) -> Profile {
        Profile { elapsed: Some(self.nanos(now)), ..self.record.profile.clone() }
    }

    #[inline]
    fn nanos(&self, now: Instant) -> Nanos {
        now.saturating_duration_since(self.started).as_nanos() as Nanos
    }

    #[inline]
    fn timeline(&mut self) -> Option<&mut Timeline> {
        self.outputs.trace.is_some().then_some(&mut self.record.timeline)
    }
}

/// Calls, and what they move.
impl Recorder {
    /// The calls of this name at this location.
    #[inline]
    pub fn line(&mut self, name: &'static str, location: &'static Location<'static>) -> LineId {
        let key = (std::ptr::from_ref(location).addr(), name.as_ptr().addr());
        let profile = &mut self.record.profile;
        *self.lines.entry(key).or_insert_with(|| LineId(profile.line(name, site(location))))
    }

    /// The waits for the requests of one line.
    pub fn wait_line(
        &mut self,
        name: &'static str,
        location: &'static Location<'static>,
    ) -> LineId {
        let key = (std::ptr::from_ref(location).addr(), !name.as_ptr().addr());
        let profile = &mut self.record.profile;
        let add = || LineId(profile.line(&format!("wait for {name}"), site(location)));
        *self.lines.entry(key).or_insert_with(add)
    }

    /// The program has entered a call.
    #[inline]
    pub fn begin(&mut self, LineId(line): LineId, now: Instant) {
        let start = self.nanos(now);
        let (previous, stretch) = self
            .last_call
            .map_or((None, start), |(line, end)| (Some(line), start.saturating_sub(end)));
        self.record.profile.lines[line as usize].add_computing(stretch, previous);
        self.last_call = Some((line, start));
        (self.span, self.is_in_call) =
            (Span { start, end: start, bytes: 0, line: line.into() }, true);
    }

    /// The call that has begun does not count.
    pub fn cancel(&mut self) {
        self.is_in_call = false;
    }

    /// Ends the call, if one is under way, and not its wait.
    #[inline]
    pub fn end(&mut self, now: Instant) {
        if !std::mem::take(&mut self.is_in_call) {
            return;
        }
        let span = Span { end: self.nanos(now).max(self.span.start), ..self.span };
        let line = &mut self.record.profile.lines[span.line as usize];
        self.last_call = Some((span.line as u32, span.end));
        line.calls += 1;
        line.time += span.end - span.start;
        if let Some(timeline) = self.timeline() {
            timeline.push_call(span);
        }
    }

    /// A message has begun to go.
    #[inline]
    pub fn sent(&mut self, line: LineId, route: Option<Route>, dest: usize, bytes: usize) {
        self.record.profile.lines[line.0 as usize].sent_bytes += bytes as u64;
        if let Some(message) = self.moved(route, dest, bytes) {
            self.record.timeline.push_sent(message);
        }
    }

    /// A message has been received whole.
    #[inline]
    pub fn received(&mut self, line: LineId, route: Option<Route>, from: usize, bytes: usize) {
        self.record.profile.lines[line.0 as usize].received_bytes += bytes as u64;
        if let Some(message) = self.moved(route, from, bytes) {
            self.record.timeline.push_received(message);
        }
    }

    /// Every rank has just been in one call.
    #[inline]
    pub fn synchronised(&mut self) {
        self.blame.forget();
    }

    /// Counts a message for the latest call, and describes it if the timeline shows it.
    #[inline]
    fn moved(
        &mut self,
        route: Option<Route>,
        peer: usize,
        bytes: usize,
    ) -> Option<timeline::Message> {
        self.span.bytes += bytes as u64;
        let Route { group, tag } = route.filter(|_| self.outputs.trace.is_some())?;
        Some(timeline::Message { at: self.span.start, group, tag, peer: peer as u32 })
    }
}

/// Waits.
impl Recorder {
    /// Whether a wait has begun and not ended.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.blame.is_waiting()
    }

    /// The rank begins to wait, or waits on. `awaited` is the rank that it waits for, if there is
    /// just one. `mover` is the rank whose frame has moved an operation since this was last called.
    ///
    /// A wait for one rank goes on while others move requests, so that the delays which that rank
    /// sends at its end explain all of it.
    pub fn wait(&mut self, awaited: Option<usize>, mover: Option<usize>, now: Instant) {
        let is_over = match self.awaited {
            Some(peer) => mover == Some(peer) || awaited.is_some_and(|next| next != peer),
            None => mover.is_some(),
        };
        if is_over {
            self.end_wait(mover, now);
        }
        self.awaited = awaited.or(self.awaited.filter(|_| self.is_waiting()));
        self.blame.begin_wait(self.nanos(now));
    }

    /// A failure has ended the wait, which is put down to that rank.
    pub fn accuse(&mut self, culprit: usize) {
        self.awaited = Some(culprit);
    }

    /// `mover` is the rank whose frame has moved the call on.
    #[inline]
    pub fn end_wait(&mut self, mover: Option<usize>, now: Instant) {
        if self.is_waiting() {
            self.settle(mover, self.nanos(now));
        }
    }

    /// Whether [`delays_for`](Self::delays_for) may have something for `dest`.
    #[inline]
    pub fn has_delays_for(&self, dest: usize) -> bool {
        self.blame.has_news_for(dest)
    }

    /// The payload of a frame that goes ahead of the next one to `dest`, if there is any need.
    pub fn delays_for(&mut self, dest: usize, now: Instant) -> Option<Vec<u8>> {
        let delays = self.blame.tell(dest, self.nanos(now));
        (!delays.is_empty()).then(|| Message::Delays(delays).encode())
    }

    /// A request can wait while the program computes. That delays other ranks, but only the part
    /// inside a call counts as this rank's waiting.
    fn settle(&mut self, mover: Option<usize>, now: Nanos) {
        if self.has_untimed() {
            self.handle_untimed(now);
        }
        let Record { profile, timeline, .. } = &mut self.record;
        let peer = self.awaited.or(mover).filter(|&peer| peer != profile.rank);
        let Some(line) = profile.lines.get_mut(self.span.line as usize) else { return };
        let entered = if self.is_in_call { self.span.start } else { now };
        let Some(peer) = peer else {
            line.waiting += self.blame.abandon_wait(now).min(now.saturating_sub(entered));
            return;
        };
        self.blame.end_wait(peer, now, |mut wait| {
            wait.start = wait.start.max(entered);
            if wait.duration() > 0 {
                line.waiting += wait.duration();
                *line.waited_for.entry(wait.late as u32).or_default() += wait.duration();
                if self.outputs.trace.is_some() {
                    timeline.waits.push(wait);
                }
            }
        });
    }
}

/// What passes between recorders.
impl Recorder {
    /// Takes the payload of a `Profile` frame. `None` if it is nonsense.
    pub fn receive(&mut self, from: usize, bytes: &[u8]) -> Option<()> {
        let message = Message::decode(bytes, self.size)?;
        let is_wanted = match &message {
            Message::Delays(_) => self.is_waiting(),
            Message::Ping | Message::Pong(_) | Message::Aligned => self.is_aligning,
            Message::Part(bytes) => {
                if let Some(collector) = &mut self.collector {
                    collector.part(from, bytes);
                }
                false
            }
        };
        if is_wanted && self.untimed.len() < self.size + SPARE_UNTIMED {
            self.untimed.push((from, message));
        }
        Some(())
    }

    /// Whether [`catch_up`](Self::catch_up) has messages to handle.
    #[inline]
    pub fn has_untimed(&self) -> bool {
        !self.untimed.is_empty()
    }

    /// Gives the time to the messages that have come, and returns the answers to them.
    pub fn catch_up(&mut self, now: Instant) -> Vec<Outgoing> {
        self.handle_untimed(self.nanos(now))
    }

    /// The frames with which the clocks' alignment begins.
    pub fn begin_alignment(&self) -> Vec<Outgoing> {
        self.to_peers(Message::Ping)
    }

    /// Whether this rank still takes part in the alignment of the clocks.
    pub fn is_aligning(&self) -> bool {
        self.is_aligning && !self.collector.as_ref().is_some_and(Collector::has_measured_clocks)
    }

    /// The frames that let the other ranks start, whether or not their clocks have been measured.
    pub fn end_alignment(&mut self) -> Vec<Outgoing> {
        let frames = self.to_peers(Message::Aligned);
        self.is_aligning = false;
        frames
    }

    /// Whether this rank has to stay for the records of the others.
    pub fn is_collecting(&self) -> bool {
        self.collector.is_some()
    }

    /// The frames that bring this rank's record to rank 0, if it wants one.
    pub fn hand_in(&mut self, now: Instant) -> Vec<Outgoing> {
        if !self.outputs.is_for_job() || self.is_collecting() {
            return Vec::new();
        }
        self.record.profile.elapsed = Some(self.nanos(now));
        let part = |bytes: &[u8]| (ROOT, Message::Part(bytes.into()).encode());
        self.record.encode().chunks(PART_BYTES).map(part).collect()
    }

    /// Writes what this rank has to report, unless that has been done.
    pub(crate) fn write(&mut self, has_failed: bool, now: Instant) -> Result<(), OutputError> {
        if std::mem::replace(&mut self.is_written, true) {
            return Ok(());
        }
        let job = self.finish(has_failed, now);
        job.map_or(Ok(()), |job| self.outputs.write(self.record.profile.rank, &job))
    }

    /// What this rank has to report on: the job on rank 0, and elsewhere itself after a failure.
    /// It ended at `now`.
    pub(crate) fn finish(&mut self, has_failed: bool, now: Instant) -> Option<Job> {
        let timeline = std::mem::replace(&mut self.record.timeline, Timeline::new(self.size));
        let system_start = self.record.system_start;
        let own = Record { profile: self.profile(now), timeline, system_start };
        match self.collector.take() {
            Some(collector) => Some(collector.finish(own, has_failed)),
            None => has_failed.then(|| Job::new(self.size, vec![(0.0, own)], has_failed)),
        }
    }

    fn to_peers(&self, message: Message) -> Vec<Outgoing> {
        let peers = (ROOT + 1..self.size).filter(|_| self.is_collecting() && self.is_aligning);
        peers.map(|peer| (peer, message.encode())).collect()
    }

    fn handle_untimed(&mut self, now: Nanos) -> Vec<Outgoing> {
        let mut answers = Vec::new();
        for (from, message) in self.untimed.drain(..) {
            match (message, &mut self.collector) {
                (Message::Delays(delays), _) => self.blame.hear(from, &delays, now),
                (Message::Ping, None) => answers.push((from, Message::Pong(now).encode())),
                (Message::Aligned, None) => self.is_aligning = false,
                (Message::Pong(theirs), Some(collector)) => {
                    let wants_more = collector.pong(from, theirs, now);
                    if wants_more {
                        answers.push((from, Message::Ping.encode()));
                    }
                }
                _ => {}
            }
        }
        answers
    }
}
