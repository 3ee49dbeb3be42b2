//! Draws a timeline: a row for each rank, with time running to the right.
//!
//! Each column of pixels shows what shares of its time the rank computed, moved data and waited. So
//! the size of the picture does not depend on the number of calls. Red marks a rank that computes
//! while another waits for it, and the bars on the right add that waiting up.

use std::io::{self, Write};

use spmd_codec::escape;

use crate::job::{Job, Record};
use crate::table::Totals;
use crate::timeline::{Event, Sample};
use crate::units;

const COLUMNS: usize = 720;
const LEFT: usize = 76;
const TOP: usize = 104;
const BARS_LEFT: usize = LEFT + COLUMNS + 16;
const BAR_WIDTH: f64 = 80.0;
const WIDTH: usize = BARS_LEFT + 150;
const TEXT_HEIGHT: usize = 16;
const LINES_SHOWN: usize = 5;

// These differ in lightness too, so that they stay apart for colour-blind readers.
const COMPUTING: &str = "#9ecae1";
const LATE: &str = "#cb181d";
const WAITING: &str = "#fee8b0";
const MOVING: &str = "#08519c";
const LEGEND: [(&str, &str); 4] = [
    (COMPUTING, "computing"),
    (LATE, "computing, and waited for"),
    (WAITING, "waiting"),
    (MOVING, "moving data"),
];

/// For each column, a share of its time.
type Shares = Vec<f32>;

/// A stretch of a rank's time, of which a share was spent in calls or in waiting.
struct Stretch {
    times: [f64; 2],
    share: f64,
    /// The rank that was waited for, and the share that is put down to it.
    late: (usize, f64),
}

struct Picture<'a> {
    job: &'a Job,
    out: &'a mut dyn Write,
    /// Nanoseconds from the first start to the last end.
    duration: f64,
    row_height: usize,
}

pub(crate) fn write(job: &Job, out: &mut dyn Write) -> io::Result<()> {
    let end = |(start, record): &(f64, Record)| start + record.profile.elapsed.unwrap_or(0) as f64;
    let duration = job.ranks.iter().map(end).fold(1.0, f64::max);
    let row_height = (800 / job.ranks.len()).clamp(3, 32);
    Picture { job, out, duration, row_height }.draw()
}

impl Picture<'_> {
    fn draw(&mut self) -> io::Result<()> {
        let job = self.job;
        let totals = Totals::of(&job.profiles());
        let lines = totals.lines.iter().take(LINES_SHOWN);
        let lines = lines.map(|line| format!("{} in {}", units::time(line.time), line.name()));
        let heading = "The costliest lines, summed over the ranks:".to_owned();
        let notes = Vec::from_iter([heading].into_iter().chain(lines).chain(job.left_out()));
        let bottom = TOP + self.row_height * job.ranks.len();
        let height = bottom + 40 + TEXT_HEIGHT * notes.len();

        writeln!(
            self.out,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">"#
        )?;
        self.rect(0.0, 0, WIDTH as f64, height, "white")?;
        let title = format!("Timeline of {}, over {}", job.title(), units::time(self.duration));
        self.text(12, 24, r#"font-size="15" font-weight="bold""#, &title)?;
        self.text(12, 46, "", &totals.verdict())?;
        let mut x = LEFT;
        for (colour, meaning) in LEGEND {
            self.rect(x as f64, 66, 12.0, 12, colour)?;
            self.text(x + 17, 76, "", meaning)?;
            x += 40 + 7 * meaning.len();
        }
        self.text(BARS_LEFT, TOP - 8, "", "Others waited for it")?;
        self.rows(&totals)?;
        self.axis(bottom)?;
        for (index, note) in notes.iter().enumerate() {
            self.text(12, bottom + 44 + TEXT_HEIGHT * index, "", note)?;
        }
        writeln!(self.out, "</svg>")
    }

    fn rows(&mut self, totals: &Totals<'_>) -> io::Result<()> {
        let (job, waited_for) = (self.job, self.waited_for());
        let height = self.row_height - self.row_height.div_ceil(8);
        let rows_per_label = 12_usize.div_ceil(self.row_height);
        let latest = totals.late.first().map(|late| late.rank);
        let latest_row = job.ranks.iter().position(|it| Some(it.1.profile.rank) == latest);

        for (row, (start, Record { profile, timeline, .. })) in job.ranks.iter().enumerate() {
            let (rank, y) = (profile.rank, TOP + self.row_height * row);
            let x = LEFT as f64 + self.column(*start);
            self.rect(x, y, self.column(profile.elapsed.unwrap_or(0) as f64), height, COMPUTING)?;
            let in_calls =
                self.shares(*start, stretches(&timeline.calls).map(|it| (it.times, it.share)));
            let waiting =
                self.shares(*start, stretches(&timeline.waits).map(|it| (it.times, it.share)));
            // The layers all rise from the bottom of the row, so the highest is drawn first.
            let late = in_calls.iter().zip(&waited_for[rank]).map(|(call, late)| call + late);
            self.layer(y + height, height, &Vec::from_iter(late), LATE)?;
            self.layer(y + height, height, &in_calls, MOVING)?;
            self.layer(y + height, height, &waiting, WAITING)?;

            let is_latest = latest_row == Some(row);
            let has_room = latest_row.is_none_or(|latest| latest.abs_diff(row) >= rows_per_label);
            let is_labelled = is_latest || row % rows_per_label == 0 && has_room;
            let style = if is_latest { r#"font-weight="bold""# } else { r#"font-size="11""# };
            let baseline = y + height / 2 + 4;
            if is_labelled {
                let style = format!(r#"text-anchor="end" {style}"#);
                self.text(LEFT - 6, baseline, &style, &format!("rank {rank}"))?;
            }
            if let Some(late) = totals.late.iter().find(|late| late.rank == rank) {
                let width = BAR_WIDTH * late.waited / totals.late[0].waited.max(1.0);
                self.rect(BARS_LEFT as f64, y, width, height, LATE)?;
                if is_labelled {
                    let x = BARS_LEFT + width as usize + 6;
                    self.text(x, baseline, style, &units::time(late.waited))?;
                }
            }
        }
        Ok(())
    }

    /// By rank, the largest share of each column in which any one other rank waited for it.
    fn waited_for(&self) -> Vec<Shares> {
        let mut most = vec![Shares::new(); self.job.size];
        for (start, record) in &self.job.ranks {
            let mut waits = Vec::from_iter(stretches(&record.timeline.waits));
            waits.sort_by_key(|wait| wait.late.0);
            for waits in waits.chunk_by(|a, b| a.late.0 == b.late.0) {
                let shares =
                    self.shares(*start, waits.iter().map(|wait| (wait.times, wait.late.1)));
                let most = &mut most[waits[0].late.0];
                most.resize(COLUMNS, 0.0);
                for (most, share) in most.iter_mut().zip(shares) {
                    *most = most.max(share);
                }
            }
        }
        most
    }

    fn shares(&self, start: f64, stretches: impl Iterator<Item = ([f64; 2], f64)>) -> Shares {
        let mut shares = vec![0.0; COLUMNS];
        for (times, weight) in stretches {
            let [from, to] = times.map(|time| self.column(start + time));
            let touched =
                shares.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize);
            for (column, share) in touched {
                *share += (weight * (to.min(column as f64 + 1.0) - from.max(column as f64))) as f32;
            }
        }
        shares
    }

    fn column(&self, time: f64) -> f64 {
        time / self.duration * COLUMNS as f64
    }

    /// Fills each column from `bottom` up to its share of `height`.
    fn layer(
        &mut self,
        bottom: usize,
        height: usize,
        shares: &[f32],
        fill: &str,
    ) -> io::Result<()> {
        let levels = shares.iter().map(|share| (share.min(1.0) * height as f32).round() as usize);
        write!(self.out, r#"<path fill="{fill}" d="M{LEFT} {bottom}"#)?;
        for run in Vec::from_iter(levels).chunk_by(|a, b| a == b) {
            write!(self.out, "V{}h{}", bottom - run[0], run.len())?;
        }
        writeln!(self.out, r#"V{bottom}z"/>"#)
    }

    fn axis(&mut self, y: usize) -> io::Result<()> {
        let decade = 10_f64.powf((self.duration / 8.0).log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|factor| factor * decade);
        let step =
            steps.into_iter().find(|step| self.duration / step <= 8.0).unwrap_or(10.0 * decade);
        for tick in 0..=(self.duration / step) as usize {
            let time = tick as f64 * step;
            let (x, label) = (LEFT + self.column(time).round() as usize, units::time(time));
            self.rect(x as f64, y, 1.0, 4, "black")?;
            self.text(x, y + 17, r#"text-anchor="middle""#, if tick == 0 { "0" } else { &label })?;
        }
        Ok(())
    }

    fn rect(&mut self, x: f64, y: usize, width: f64, height: usize, fill: &str) -> io::Result<()> {
        writeln!(
            self.out,
            r#"<rect x="{x:.1}" y="{y}" width="{width:.1}" height="{height}" fill="{fill}"/>"#
        )
    }

    fn text(&mut self, x: usize, y: usize, style: &str, text: &str) -> io::Result<()> {
        // XML has no way to write these two, or most of the control characters.
        let text = escape(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        writeln!(self.out, r#"<text x="{x}" y="{y}" {style}>{text}</text>"#)
    }
}

/// The events that were kept, and the time of those that were not.
fn stretches<E: Event>(sample: &Sample<E>) -> impl Iterator<Item = Stretch> {
    let kept = sample.events.iter().map(|event| Stretch {
        times: event.times().map(|time| time as f64),
        share: 1.0,
        late: (event.late() as usize, 1.0),
    });
    kept.chain(sample.time_left_out.bins().map(|(times, bin)| {
        let [share, lead] = [bin.time, bin.lead].map(|time| time as f64 / (times[1] - times[0]));
        Stretch { times, share, late: (bin.late as usize, lead) }
    }))
}
