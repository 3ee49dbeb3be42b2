//! The records of a job's ranks, on one clock.

use spmd_codec::{Reader, Writer};

use crate::clock::Offset;
use crate::summary::Profile;
use crate::timeline::Timeline;
use crate::{Nanos, ROOT, units};

/// The most bytes of a record besides its timeline. That is room for the totals of a few thousand lines.
const SUMMARY_BYTES: usize = 2 << 20;
/// The most missing ranks that a report lists.
const LISTED: usize = 8;

/// All that one rank has recorded.
#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) profile: Profile,
    /// The timeline is empty if the rank was not asked for a timeline.
    pub(crate) timeline: Timeline,
    /// When the recorder started, by its host's system clock.
    pub(crate) system_start: Nanos,
}

/// Rank 0's knowledge of the other ranks, while they run.
#[derive(Debug)]
pub(crate) struct Collector {
    offsets: Vec<Offset>,
    /// Each rank's record as far as it has come, or `None` if it has grown past the limit.
    parts: Vec<Option<Vec<u8>>>,
}

/// What a report is made from.
#[derive(Debug)]
pub(crate) struct Job {
    pub(crate) size: usize,
    /// In rank order, each with the nanoseconds from the job's start to the recorder's.
    pub(crate) ranks: Vec<(f64, Record)>,
    pub(crate) has_failed: bool,
}

impl Record {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Writer::default();
        self.profile.encode(&mut out);
        self.timeline.encode(out.put(self.system_start));
        out.into_bytes()
    }

    pub(crate) fn decode(bytes: &[u8], rank: usize, size: usize) -> Option<Self> {
        let input = &mut Reader::new(bytes);
        let profile = Profile::decode(input, rank, size)?;
        let system_start = input.get()?;
        let timeline = Timeline::decode(input, size, profile.lines.len())?;
        input.is_empty().then_some(Self { profile, timeline, system_start })
    }
}

impl Collector {
    pub(crate) fn new(size: usize) -> Self {
        Self { offsets: vec![Offset::new(0); size], parts: vec![Some(Vec::new()); size] }
    }

    pub(crate) fn has_measured_clocks(&self) -> bool {
        self.offsets[ROOT + 1..].iter().all(Offset::is_measured)
    }

    /// Takes a peer's time, and says whether to ask for it again.
    pub(crate) fn pong(&mut self, from: usize, theirs: Nanos, now: Nanos) -> bool {
        let offset = &mut self.offsets[from];
        offset.pong(theirs, now);
        !offset.is_measured()
    }

    pub(crate) fn part(&mut self, from: usize, bytes: &[u8]) {
        let limit = Timeline::max_bytes(self.parts.len()) + SUMMARY_BYTES;
        let record = &mut self.parts[from];
        record.take_if(|record| record.len() + bytes.len() > limit);
        if let Some(record) = record {
            record.extend_from_slice(bytes);
        }
    }

    /// A rank whose record is not whole is missing from the job.
    pub(crate) fn finish(self, own: Record, has_failed: bool) -> Job {
        let (size, system_start) = (self.parts.len(), own.system_start);
        let peer = |(rank, (bytes, offset)): (usize, (Option<Vec<u8>>, Offset))| {
            let record = Record::decode(&bytes?, rank, size)?;
            let by_system_clocks = i128::from(record.system_start) - i128::from(system_start);
            Some((offset.estimate(by_system_clocks as f64), record))
        };
        let peers = self.parts.into_iter().zip(self.offsets).enumerate().filter_map(peer);
        Job::new(size, std::iter::once((0.0, own)).chain(peers).collect(), has_failed)
    }
}

impl Job {
    pub(crate) fn new(size: usize, mut ranks: Vec<(f64, Record)>, has_failed: bool) -> Self {
        let first = ranks.iter().map(|&(start, _)| start).fold(f64::MAX, f64::min);
        for (start, record) in &mut ranks {
            *start -= first;
            record.timeline.settle();
        }
        Self { size, ranks, has_failed }
    }

    pub(crate) fn profiles(&self) -> Vec<&Profile> {
        self.ranks.iter().map(|(_, record)| &record.profile).collect()
    }

    pub(crate) fn title(&self) -> String {
        units::count(self.size as u64, "rank")
    }

    /// Sentences that name the ranks that are missing.
    pub(crate) fn missing(&self) -> Option<String> {
        let has =
            |rank: &usize| self.ranks.binary_search_by_key(rank, |r| r.1.profile.rank).is_ok();
        let missing = Vec::from_iter((0..self.size).filter(|rank| !has(rank)));
        let listed = Vec::from_iter(missing.iter().take(LISTED).map(usize::to_string)).join(", ");
        let more = if missing.len() > LISTED { ", …" } else { "" };
        let why = match self.has_failed {
            true => "The world failed, or was interrupted.",
            false => "They were lost, or did not have the setting.",
        };
        let count = units::count(missing.len() as u64, "rank");
        (!missing.is_empty()).then(|| format!("Left out: {count} ({listed}{more}). {why}"))
    }

    /// Sentences that say all that the timeline lacks.
    pub(crate) fn left_out(&self) -> Vec<String> {
        let (mut calls, mut waits, mut messages) = (0_u64, 0_u64, 0_u64);
        let (mut complete_until, mut longest) = (f64::MAX, 0);
        for (start, Record { timeline, .. }) in &self.ranks {
            calls = calls.saturating_add(timeline.calls.left_out);
            waits = waits.saturating_add(timeline.waits.left_out);
            messages = messages.saturating_add(timeline.messages_left_out);
            let until = timeline.calls.complete_until.min(timeline.waits.complete_until);
            complete_until = complete_until.min(start + until as f64);
            longest =
                longest.max(timeline.calls.longest_left_out.max(timeline.waits.longest_left_out));
        }
        let events = (calls > 0 || waits > 0).then(|| {
            format!(
                "Left out to bound memory: {} and {}, all after {} and none longer than {}.",
                units::count(calls, "call"),
                units::count(waits, "wait"),
                units::time(complete_until),
                units::time(longest as f64),
            )
        });
        let arrows = (messages > 0).then(|| {
            format!(
                "Left out to bound memory: the arrows of the last {messages} sends and receives."
            )
        });
        self.missing().into_iter().chain(events).chain(arrows).collect()
    }
}
