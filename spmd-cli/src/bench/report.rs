//! What the user sees: progress, then a table or JSON.

use std::io::{self, IsTerminal, Write};

use super::case::Case;
use super::timing::{Batch, Timing};

/// The result of one case.
pub(crate) struct Row {
    pub(crate) case: Case,
    /// Operations in each timed batch.
    pub(crate) iterations: usize,
    /// How far into a page the buffer of a swept case was slowest, in bytes.
    pub(crate) offset: Option<usize>,
    pub(crate) timing: Timing,
}

impl Row {
    fn bytes_per_second(&self, ranks: usize) -> Option<f64> {
        let rate = self.case.payload_bytes(ranks) as f64 / self.timing.seconds();
        (ranks > 1 && rate.is_normal()).then_some(rate)
    }
}

pub(crate) fn table(ranks: usize, rows: &[Row]) -> String {
    let title = if ranks == 1 { "1 rank".to_owned() } else { format!("{ranks} ranks") };
    let placed = rows.iter().any(|row| row.timing.near_and_far().is_some());
    let time = |seconds: f64| scaled(seconds * 1e9, ["ns", "µs", "ms", "s "]);
    let width = if rows.iter().any(|row| row.offset.is_some()) { 23 } else { 18 };
    let line = |[name, latency, bandwidth, near, far]: [&str; 5]| {
        format!("{name:<width$}{latency:>11}{bandwidth:>14}{near:>11}{far:>11}")
            .trim_end()
            .to_owned()
            + "\n"
    };

    let [near, far] = if placed { ["near", "far"] } else { [""; 2] };
    let mut text = line([&title, "latency", "bandwidth", near, far]);
    for row in rows {
        let bandwidth = row
            .bytes_per_second(ranks)
            .map_or_else(String::new, |rate| scaled(rate, ["B/s ", "kB/s", "MB/s", "GB/s"]));
        let [near, far] = row.timing.near_and_far().map(|both| both.map(time)).unwrap_or_default();
        text +=
            &line([&row.case.to_string(), &time(row.timing.seconds()), &bandwidth, &near, &far]);
    }
    text += "\nLatency is the time of one operation: one way for ping-pong, 64 messages and a\n\
             reply for burst. Bandwidth counts the data that one rank contributes to it.\n";
    let offsets = Vec::from_iter(rows.iter().filter_map(|row| Some(row.offset?.to_string())));
    if !offsets.is_empty() {
        text += "The worst offsets of rank 1's buffer in a page, in bytes: ";
        text += &(offsets.join(", ") + ".\n");
    }
    if placed {
        text += "The ranks' cores moved during the run. Near is the latency while a cache line\n\
                 passed quickly between them, and far while it took over twice as long.\n";
    }
    text
}

/// Names are plain ASCII and the numbers finite, so nothing here needs escaping.
pub(crate) fn json(ranks: usize, rows: &[Row]) -> String {
    let object = |row: &Row| {
        let Row { case, iterations, offset, timing } = row;
        let offset = offset.map(|bytes| format!(r#","offset":{bytes}"#)).unwrap_or_default();
        let (seconds, rate) = (timing.seconds(), number(row.bytes_per_second(ranks)));
        let batches = json_batches(timing);
        format!(
            r#"{{"name":"{case}","iterations":{iterations},"seconds":{seconds:.4e},"bytes_per_second":{rate},"batches":[{batches}]{offset}}}"#
        )
    };
    let cases: Vec<String> = rows.iter().map(object).collect();
    format!("{{\"ranks\":{ranks},\"cases\":[{}]}}\n", cases.join(","))
}

pub(crate) fn json_batches(timing: &Timing) -> String {
    let batch = |&Batch { seconds, line }: &Batch| {
        let [before, after] = line.map(number);
        format!(r#"{{"seconds":{seconds:.4e},"line_seconds":[{before},{after}]}}"#)
    };
    timing.batches.iter().map(batch).collect::<Vec<_>>().join(",")
}

fn number(value: Option<f64>) -> String {
    value.map_or("null".to_owned(), |value| format!("{value:.4e}"))
}

/// Three significant digits, in the first of `units` (each 1,000 times the last) that fits.
fn scaled(mut value: f64, units: [&str; 4]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {}", units[unit])
}

/// Names the running case on standard error: on one line in a terminal, a line each in a log.
///
/// A closed standard error is no reason to stop measuring, so its errors are ignored.
pub(crate) struct Progress {
    total: usize,
    terminal: bool,
}

impl Progress {
    const ERASE_LINE: &str = "\r\x1b[K";

    pub(crate) fn new(total: usize) -> Self {
        Self { total, terminal: io::stderr().is_terminal() }
    }

    pub(crate) fn show(&self, done: usize, case: Case) {
        let (before, after) = if self.terminal { (Self::ERASE_LINE, "") } else { ("", "\n") };
        let line = format!("{before}[{}/{}] {case}{after}", done + 1, self.total);
        let _ = io::stderr().write_all(line.as_bytes());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.terminal {
            let _ = io::stderr().write_all(Self::ERASE_LINE.as_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::case::Operation;
    use super::*;

    fn rows() -> [Row; 2] {
        let once = |seconds, line| Timing { batches: vec![Batch { seconds, line }] };
        let (short, long) = (once(2.5e-7, [None; 2]), once(4.096e-6, [Some(3e-8), None]));
        [
            Row {
                case: Case::new(Operation::Barrier, 0),
                iterations: 9,
                offset: None,
                timing: short,
            },
            Row {
                case: Case::new(Operation::AllToAll, 4096),
                iterations: 3,
                offset: None,
                timing: long,
            },
        ]
    }

    #[test]
    fn the_json_fields_never_change() {
        let expected = concat!(
            r#"{"ranks":3,"cases":["#,
            r#"{"name":"barrier","iterations":9,"seconds":2.5000e-7,"bytes_per_second":null,"#,
            r#""batches":[{"seconds":2.5000e-7,"line_seconds":[null,null]}]},"#,
            r#"{"name":"all-to-all/4KiB","iterations":3,"seconds":4.0960e-6,"#,
            r#""bytes_per_second":2.0000e9,"#,
            r#""batches":[{"seconds":4.0960e-6,"line_seconds":[3.0000e-8,null]}]}]}"#,
            "\n",
        );
        assert_eq!(json(3, &rows()), expected);
    }

    #[test]
    fn the_table_lines_up() {
        let expected = "3 ranks               latency     bandwidth\n\
                        barrier                250 ns\n\
                        all-to-all/4KiB       4.10 µs     2.00 GB/s\n";
        assert!(table(3, &rows()).starts_with(expected), "{}", table(3, &rows()));
    }

    #[test]
    fn near_and_far_are_shown_where_both_were_seen() {
        let mut rows = rows();
        let batch = |(seconds, line)| Batch { seconds, line: [Some(line); 2] };
        rows[0].timing.batches = [(2.5e-7, 3e-8), (7e-7, 16e-8), (2.5e-7, 3e-8)].map(batch).into();
        let expected = "2 ranks               latency     bandwidth       near        far\n\
                        barrier                250 ns                   250 ns     700 ns\n\
                        all-to-all/4KiB       4.10 µs     1.00 GB/s\n";
        assert!(table(2, &rows).starts_with(expected), "{}", table(2, &rows));
    }

    #[test]
    fn rounding_up_moves_to_the_next_unit() {
        let units = ["a", "b", "c", "d"];
        assert_eq!(scaled(999.4, units), "999 a");
        assert_eq!(scaled(999.7, units), "1.00 b");
        assert_eq!(scaled(9_999.0, units), "10.0 b");
        assert_eq!(scaled(5e12, units), "5000 d");
    }
}
