//! One rank's totals for each source line.

use std::fmt::{self, Display};
use std::time::Duration;

use rustc_hash::FxHashMap;
use spmd_codec::{MAX_SITE, Reader, Writer};

use crate::{Nanos, table};

/// The most late ranks of one line that are sent to rank 0, whose memory would otherwise grow with
/// the square of the world's size.
const LATE_RANKS: usize = 16;

/// Where one rank's time went: its calls by source line, and the ranks that it waited for.
///
/// It comes from `World::profile`, and displays as a table.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub(crate) rank: usize,
    /// The time since the world started. It is `None` if the profile is off.
    pub(crate) elapsed: Option<Nanos>,
    pub(crate) lines: Vec<Line>,
}

/// The calls of one name at one source line.
#[derive(Clone, Debug, Default)]
pub(crate) struct Line {
    pub(crate) call: String,
    pub(crate) site: String,
    pub(crate) calls: u64,
    pub(crate) sent_bytes: u64,
    pub(crate) received_bytes: u64,
    pub(crate) time: Nanos,
    /// The part of `time` in which nothing moved.
    pub(crate) waiting: Nanos,
    /// The time outside spmd that led up to these calls.
    pub(crate) computed: Nanos,
    /// The line after which most of that time began, by Boyer and Moore's majority vote: its lead,
    /// and its index. `None` stands for the start of the world.
    pub(crate) predecessor: (Nanos, Option<u32>),
    /// The waiting that is put down to each rank of the whole world.
    pub(crate) waited_for: FxHashMap<u32, Nanos>,
}

impl Line {
    /// The program has computed for that long, between the call at `previous` and one at this line.
    #[inline]
    pub(crate) fn add_computing(&mut self, time: Nanos, previous: Option<u32>) {
        self.computed += time;
        self.predecessor = match self.predecessor {
            (lead, leader) if leader == previous => (lead + time, leader),
            (lead, leader) if lead > time => (lead - time, leader),
            (lead, _) => (time - lead, previous),
        };
    }
}

impl Profile {
    /// How long this rank has waited because that rank of the whole world was late.
    ///
    /// A rank that was itself waiting, and then passed the data on, does not count as late.
    pub fn waited_for(&self, world_rank: usize) -> Duration {
        let of_line = |line: &Line| line.waited_for.get(&world_rank.try_into().ok()?).copied();
        Duration::from_nanos(self.lines.iter().filter_map(of_line).sum())
    }

    /// The index of a line, which is added if it is new.
    #[cold]
    pub(crate) fn line(&mut self, call: &str, site: String) -> u32 {
        let known = self.lines.iter().position(|line| line.site == site && line.call == call);
        known.unwrap_or_else(|| {
            self.lines.push(Line { call: call.into(), site, ..Line::default() });
            self.lines.len() - 1
        }) as u32
    }

    pub(crate) fn encode(&self, out: &mut Writer) {
        out.put(self.elapsed.unwrap_or(0)).put(self.lines.len() as u64);
        for line in &self.lines {
            let mut late =
                Vec::from_iter(line.waited_for.iter().map(|(&r, &time)| [time, r.into()]));
            late.sort_unstable_by(|a, b| b.cmp(a));
            late.truncate(LATE_RANKS);
            out.text(&line.call, MAX_SITE).text(&line.site, MAX_SITE);
            out.put([line.calls, line.sent_bytes, line.received_bytes, line.time, line.waiting]);
            out.put(line.computed).put(line.predecessor.1.unwrap_or(u32::MAX)).list(&late);
        }
    }

    pub(crate) fn decode(input: &mut Reader<'_>, rank: usize, size: usize) -> Option<Self> {
        let elapsed = Some(input.get()?);
        let line = |input: &mut Reader<'_>| {
            let (call, site) = (input.text(MAX_SITE)?, input.text(MAX_SITE)?);
            let [calls, sent_bytes, received_bytes, time, waiting] = input.get::<[u64; 5]>()?;
            let (computed, predecessor) = (input.get()?, (0, Some(input.get()?)));
            let late = |[time, rank]: [u64; 2]| (rank < size as u64).then_some((rank as u32, time));
            let waited_for = input.list()?.into_iter().map(late).collect::<Option<_>>()?;
            Some(Line {
                call,
                site,
                calls,
                sent_bytes,
                received_bytes,
                time,
                waiting,
                computed,
                predecessor,
                waited_for,
            })
        };
        let lines = (0..input.get::<u64>()?).map(|_| line(input)).collect::<Option<_>>()?;
        Some(Self { rank, elapsed, lines })
    }
}

impl Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.elapsed {
            Some(_) => f.write_str(table::of(&format!("rank {}", self.rank), &[self]).trim_end()),
            None => f.write_str("the profile is off; set Options::profile, or SPMD_PROFILE=on"),
        }
    }
}
