//! The table of a rank or of a job: the costliest lines, and the ranks that others waited for.

use std::collections::BTreeMap;

use spmd_codec::escape;

use crate::summary::{Line, Profile};
use crate::units::{bytes, count, percent, time};

const LINES_SHOWN: usize = 15;
const RANKS_SHOWN: usize = 8;

/// One source line, summed over ranks. The sums are floats, so no peer's figures overflow them.
#[derive(Default)]
pub(crate) struct Total<'a> {
    pub(crate) call: &'a str,
    pub(crate) site: &'a str,
    calls: f64,
    sent_bytes: f64,
    received_bytes: f64,
    pub(crate) time: f64,
    waiting: f64,
    waited_for: BTreeMap<usize, f64>,
}

/// A rank that others waited for.
pub(crate) struct Late {
    pub(crate) rank: usize,
    pub(crate) waited: f64,
    /// The index of the line at which they waited longest for it.
    line: usize,
}

/// The sums over some ranks' profiles, the largest first.
pub(crate) struct Totals<'a> {
    pub(crate) lines: Vec<Total<'a>>,
    pub(crate) late: Vec<Late>,
}

impl<'a> Totals<'a> {
    pub(crate) fn of(profiles: &[&'a Profile]) -> Self {
        let mut by_site = BTreeMap::<_, Total<'_>>::new();
        // The call that closes the world has begun, but is never counted.
        for line in profiles.iter().flat_map(|it| &it.lines).filter(|line| line.calls > 0) {
            let total = by_site.entry((&line.site, &line.call)).or_default();
            (total.call, total.site) = (&line.call, &line.site);
            total.calls += line.calls as f64;
            total.sent_bytes += line.sent_bytes as f64;
            total.received_bytes += line.received_bytes as f64;
            total.time += line.time as f64;
            total.waiting += line.waiting as f64;
            for (&rank, &waited) in &line.waited_for {
                *total.waited_for.entry(rank as usize).or_default() += waited as f64;
            }
        }
        let mut lines = Vec::from_iter(by_site.into_values());
        lines.sort_by(|a, b| b.time.total_cmp(&a.time));

        let mut by_rank = BTreeMap::new();
        for (index, line) in lines.iter().enumerate() {
            for (&rank, &waited) in &line.waited_for {
                let late = by_rank.entry(rank).or_insert(Late { rank, waited: 0.0, line: index });
                late.waited += waited;
                if waited > lines[late.line].waited_for[&rank] {
                    late.line = index;
                }
            }
        }
        let mut late = Vec::from_iter(by_rank.into_values());
        late.sort_by(|a, b| b.waited.total_cmp(&a.waited));
        Self { lines, late }
    }

    /// A sentence that names the rank that others waited for longest, and where.
    pub(crate) fn verdict(&self) -> String {
        let Some(late) = self.late.first() else { return "Nobody waited for a rank.".into() };
        format!(
            "Most waiting was for rank {}: {} ({}), above all in {}.",
            late.rank,
            time(late.waited),
            percent(late.waited, self.waiting()),
            self.lines[late.line].name(),
        )
    }

    fn waiting(&self) -> f64 {
        self.lines.iter().map(|line| line.waiting).sum()
    }

    fn costliest_lines(&self) -> String {
        let header = ["Time", "Waiting", "Calls", "Sent", "Received", "Most for", "Line"];
        let row = |line: &Total<'_>| {
            let most = line.waited_for.iter().max_by(|a, b| a.1.total_cmp(b.1));
            let most =
                most.map(|(rank, &it)| format!("rank {rank} ({})", percent(it, line.waiting)));
            [
                time(line.time),
                time(line.waiting),
                format!("{:.0}", line.calls),
                bytes(line.sent_bytes),
                bytes(line.received_bytes),
                most.unwrap_or("-".into()),
                line.name(),
            ]
        };
        let (shown, rest) = self.lines.split_at(self.lines.len().min(LINES_SHOWN));
        let rest = remainder(rest.iter().map(|line| line.time), "more line");
        aligned(header, shown.iter().map(row)) + &rest
    }

    fn late_ranks(&self, profiles: &[&Profile]) -> String {
        let header = ["Rank", "Waited for", "Share", "It computed", "Others waited above all in"];
        let row = |late: &Late| {
            let profile = profiles.iter().find(|profile| profile.rank == late.rank);
            [
                late.rank.to_string(),
                time(late.waited),
                percent(late.waited, self.waiting()),
                profile.map_or("-".into(), |it| time((elapsed(it) - in_calls(it)).max(0.0))),
                self.lines[late.line].name(),
            ]
        };
        let (shown, rest) = self.late.split_at(self.late.len().min(RANKS_SHOWN));
        let rest = remainder(rest.iter().map(|late| late.waited), "more rank");
        aligned(header, shown.iter().map(row)) + &rest
    }
}

impl Total<'_> {
    /// As in `barrier at src/main.rs:7`.
    pub(crate) fn name(&self) -> String {
        escape(&format!("{} at {}", self.call, self.site))
    }
}

/// `whose` completes "profile of".
pub(crate) fn of(whose: &str, profiles: &[&Profile]) -> String {
    let totals = Totals::of(profiles);
    let sum = |part: fn(&Profile) -> f64| profiles.iter().map(|profile| part(profile)).sum();
    let longest = profiles.iter().map(|profile| elapsed(profile)).fold(0.0, f64::max);
    let mut text = format!(
        "spmd profile of {whose}, over {}: {} of the time in calls, {} waiting.\n",
        time(longest),
        percent(sum(in_calls), sum(elapsed)),
        percent(totals.waiting(), sum(elapsed)),
    );
    text += &(totals.verdict() + "\n");
    text += &totals.late.first().and_then(|late| slow_stretch(late, profiles)).unwrap_or_default();
    if !totals.lines.is_empty() {
        let summed = if profiles.len() > 1 { ", summed over the ranks" } else { "" };
        text += &format!("\nThe costliest lines{summed}:\n{}", totals.costliest_lines());
    }
    if !totals.late.is_empty() {
        text += &format!("\nThe ranks that were waited for:\n{}", totals.late_ranks(profiles));
    }
    text
}

/// A sentence that says between which calls a late rank computed most beyond what the others did,
/// if that explains a good part of the waiting for it.
fn slow_stretch(late: &Late, profiles: &[&Profile]) -> Option<String> {
    let slow = profiles.iter().find(|profile| profile.rank == late.rank)?;
    let mut others = BTreeMap::<_, f64>::new();
    for line in profiles.iter().filter(|it| it.rank != late.rank).flat_map(|it| &it.lines) {
        *others.entry((&line.site, &line.call)).or_default() += line.computed as f64;
    }
    let peers = (profiles.len() - 1).max(1) as f64;
    let usual = |line: &Line| others.get(&(&line.site, &line.call)).map_or(0.0, |sum| sum / peers);
    let excess = |line: &Line| line.computed as f64 - usual(line);
    let line = slow.lines.iter().max_by(|a, b| excess(a).total_cmp(&excess(b)))?;
    let name = |line: &Line| escape(&format!("{} at {}", line.call, line.site));
    let previous = line.predecessor.1.and_then(|index| slow.lines.get(index as usize));
    (4.0 * excess(line) * peers > late.waited).then(|| {
        format!(
            "It computed {} more than the others, between {} and {}.\n",
            time(excess(line)),
            previous.map_or("the start".into(), name),
            name(line),
        )
    })
}

fn elapsed(profile: &Profile) -> f64 {
    profile.elapsed.unwrap_or(0) as f64
}

fn in_calls(profile: &Profile) -> f64 {
    profile.lines.iter().fold(0.0, |sum, line| sum + line.time as f64)
}

fn remainder(times: impl ExactSizeIterator<Item = f64>, noun: &str) -> String {
    match times.len() {
        0 => String::new(),
        rows => format!("  and {}, with {}\n", count(rows as u64, noun), time(times.sum())),
    }
}

/// Figures to the right of their columns, and the last column, which is text, to the left.
fn aligned<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = Vec::from_iter(std::iter::once(header.map(String::from)).chain(rows));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let mut text = String::new();
    for row in &rows {
        for (column, cell) in row.iter().enumerate() {
            let width = width(column).filter(|_| column + 1 < N).unwrap_or(0);
            text += &format!("  {cell:>width$}");
        }
        text.push('\n');
    }
    text
}
