//! One rank's calls, waits and messages in order of time, in bounded memory.

use bytemuck::{Pod, Zeroable};
use spmd_codec::{Reader, Writer};

use crate::Nanos;
use crate::blame::Wait;
use crate::histogram::{Bin, Histogram};

/// The most events of each kind that the ranks of a job keep together. Rank 0 can hold them all in
/// 32 MiB, and a viewer can load them.
const JOB_CAPACITY: usize = 300_000;
const RANK_CAPACITY: usize = JOB_CAPACITY / 4;
/// More than the picture has columns.
const MAX_BINS: usize = 2048;
const UNTIMED: Nanos = Nanos::MAX;

#[derive(Debug)]
pub(crate) struct Timeline {
    pub(crate) calls: Sample<Span>,
    pub(crate) waits: Sample<Wait>,
    /// The first messages, in the order in which they were sent and received.
    pub(crate) sent: Vec<Message>,
    pub(crate) received: Vec<Message>,
    pub(crate) messages_left_out: u64,
    capacity: usize,
}

/// One call.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Span {
    pub(crate) start: Nanos,
    pub(crate) end: Nanos,
    /// Sent and received.
    pub(crate) bytes: u64,
    /// An index into the rank's lines.
    pub(crate) line: u64,
}

/// One end of a point-to-point message.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Message {
    pub(crate) at: Nanos,
    pub(crate) group: u64,
    pub(crate) tag: u32,
    pub(crate) peer: u32,
}

pub(crate) trait Event: Pod {
    fn times(&self) -> [Nanos; 2];

    /// The rank that it is put down to, if it is a wait.
    fn late(&self) -> u64 {
        0
    }

    fn length(&self) -> Nanos {
        self.times()[1] - self.times()[0]
    }
}

/// Keeps every event while they fit. After that it keeps the first ones, and the longest of the rest.
#[derive(Debug)]
pub(crate) struct Sample<E> {
    pub(crate) events: Vec<E>,
    pub(crate) left_out: u64,
    /// No event that started before this time was left out.
    pub(crate) complete_until: Nanos,
    /// No event that was longer than this was left out.
    pub(crate) longest_left_out: Nanos,
    pub(crate) time_left_out: Histogram,
    capacity: usize,
}

impl Timeline {
    pub(crate) fn new(size: usize) -> Self {
        let capacity = capacity(size);
        let (calls, waits) = (Sample::new(capacity), Sample::new(capacity));
        Self {
            calls,
            waits,
            sent: Vec::new(),
            received: Vec::new(),
            messages_left_out: 0,
            capacity,
        }
    }

    /// The most bytes that [`Self::encode`] writes in a world of that size.
    pub(crate) fn max_bytes(size: usize) -> usize {
        let events = size_of::<Span>() + size_of::<Wait>() + 2 * size_of::<Message>();
        200 + capacity(size) * events + 2 * bins(capacity(size)) * size_of::<Bin>()
    }

    /// Adds a call. The messages that were received since the previous call get its end as their time.
    #[inline]
    pub(crate) fn push_call(&mut self, span: Span) {
        let received = self.received.iter_mut().rev().take_while(|message| message.at == UNTIMED);
        for message in received {
            // A viewer would take the very end for the start of the next call.
            message.at = span.end.saturating_sub(1).max(span.start);
        }
        self.calls.push(span);
    }

    #[inline]
    pub(crate) fn push_sent(&mut self, message: Message) {
        match self.sent.len() < self.capacity {
            true => self.sent.push(message),
            false => self.messages_left_out += 1,
        }
    }

    #[inline]
    pub(crate) fn push_received(&mut self, message: Message) {
        match self.received.len() < self.capacity {
            true => self.received.push(Message { at: UNTIMED, ..message }),
            false => self.messages_left_out += 1,
        }
    }

    pub(crate) fn encode(&self, out: &mut Writer) {
        self.calls.encode(out);
        self.waits.encode(out);
        out.list(&self.sent).list(&self.received).put(self.messages_left_out);
    }

    /// `lines` is the number of the rank's lines.
    pub(crate) fn decode(input: &mut Reader<'_>, size: usize, lines: usize) -> Option<Self> {
        let timeline = Self {
            calls: Sample::decode(input, size)?,
            waits: Sample::decode(input, size)?,
            sent: input.list()?,
            received: input.list()?,
            messages_left_out: input.get()?,
            capacity: 0,
        };
        let mut messages = timeline.sent.iter().chain(&timeline.received);
        let is_sound = messages.all(|message| (message.peer as usize) < size)
            && timeline.calls.events.iter().all(|span| (span.line as usize) < lines);
        is_sound.then_some(timeline)
    }

    /// Puts the events in order, and drops the messages whose calls may have been left out.
    pub(crate) fn settle(&mut self) {
        self.calls.events.sort_unstable_by_key(Event::times);
        self.waits.events.sort_unstable_by_key(Event::times);
        for messages in [&mut self.sent, &mut self.received] {
            let kept = messages.iter().take_while(|m| m.at < self.calls.complete_until).count();
            let dropped = (messages.len() - kept) as u64;
            self.messages_left_out = self.messages_left_out.saturating_add(dropped);
            messages.truncate(kept);
        }
    }
}

impl<E: Event> Sample<E> {
    fn new(capacity: usize) -> Self {
        Self {
            events: Vec::new(),
            left_out: 0,
            complete_until: Nanos::MAX,
            longest_left_out: 0,
            time_left_out: Histogram::new(bins(capacity)),
            capacity,
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, event: E) {
        if self.left_out > 0 && event.length() <= self.longest_left_out {
            return self.leave_out(event);
        }
        if self.events.len() == self.capacity {
            self.thin();
        }
        self.events.push(event);
    }

    /// Drops the shorter half of the later half.
    #[cold]
    fn thin(&mut self) {
        let later = &mut self.events[self.capacity / 2..];
        let kept = later.len() / 2;
        later.select_nth_unstable_by_key(kept, |event| std::cmp::Reverse(event.length()));
        for event in self.events.split_off(self.capacity / 2 + kept) {
            self.leave_out(event);
        }
    }

    #[inline]
    fn leave_out(&mut self, event: E) {
        let start = event.times()[0];
        self.left_out += 1;
        self.complete_until = self.complete_until.min(start);
        self.longest_left_out = self.longest_left_out.max(event.length());
        self.time_left_out.add(start, event.length(), event.late());
    }

    fn encode(&self, out: &mut Writer) {
        out.list(&self.events).put([self.left_out, self.complete_until, self.longest_left_out]);
        self.time_left_out.encode(out);
    }

    fn decode(input: &mut Reader<'_>, size: usize) -> Option<Self> {
        let is_sound = |event: &E| event.times().is_sorted() && event.late() < size as u64;
        let events = input.list().filter(|events| events.iter().all(is_sound))?;
        let [left_out, complete_until, longest_left_out] = input.get::<[u64; 3]>()?;
        let time_left_out = Histogram::decode(input, size)?;
        Some(Self {
            events,
            left_out,
            complete_until,
            longest_left_out,
            time_left_out,
            capacity: 0,
        })
    }
}

impl Event for Span {
    fn times(&self) -> [Nanos; 2] {
        [self.start, self.end]
    }
}

impl Event for Wait {
    fn late(&self) -> u64 {
        self.late
    }

    fn times(&self) -> [Nanos; 2] {
        [self.start, self.end]
    }
}

fn capacity(size: usize) -> usize {
    (JOB_CAPACITY / size).clamp(4, RANK_CAPACITY)
}

fn bins(capacity: usize) -> usize {
    (capacity / 8).clamp(2, MAX_BINS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_sample_keeps_its_start_and_every_long_event() {
        let mut sample = Sample::new(100);
        for number in 0..100_000 {
            let length = if number % 10_000 == 9_999 { 900 } else { number * 7 % 100 };
            sample.push(Wait { start: number * 1000, end: number * 1000 + length, late: 0 });
            assert!(sample.events.len() <= 100);
        }
        assert_eq!(sample.events.iter().filter(|event| event.length() == 900).count(), 10);
        assert_eq!(sample.left_out + sample.events.len() as u64, 100_000);
        assert!(sample.complete_until >= 50_000 && sample.longest_left_out < 100);
        let early = sample.events.iter().filter(|event| event.start < sample.complete_until);
        assert_eq!(early.count() as u64, sample.complete_until / 1000);
    }

    #[test]
    fn the_timelines_of_a_job_fit_in_32_mib() {
        for size in [1, 2, 4, 5, 64, 1024] {
            assert!(size * Timeline::max_bytes(size) <= 32 << 20, "{size}");
        }
    }
}
