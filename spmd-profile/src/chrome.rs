//! Writes a timeline in Chrome's trace event format, which Perfetto opens.
//!
//! A rank is a process. Its calls are complete events (`X`) on one thread, and its waits are pairs
//! of `B` and `E` on another. A message is a flow, from `s` in its send to `f` in its receive. Times
//! are in microseconds.

use std::cmp::Ordering;
use std::io::{self, Write};

use crate::Nanos;
use crate::job::{Job, Record};
use crate::timeline::Message;

/// One end of a message: the rank's place in the job, and the index in its list.
type End = (u32, u32);

pub(crate) fn write(job: &Job, out: &mut dyn Write) -> io::Result<()> {
    let left_out = job.left_out();
    let notes = Vec::from_iter(left_out.iter().map(|sentence| quoted(sentence))).join(",");
    write!(out, r#"{{"displayTimeUnit":"ns","otherData":{{"ranks":{},"#, job.size)?;
    write!(out, r#""left_out":[{notes}]}},"traceEvents":["#)?;
    let mut events = Events { out, separator: "", size: job.size };
    for (start, record) in &job.ranks {
        events.rank(*start, record)?;
    }
    events.flows(job)?;
    // Viewers hide `otherData`, so the same sentences also stand on the timeline.
    for sentence in &left_out {
        let (name, pid) = (quoted(sentence), job.ranks[0].1.profile.rank);
        events.put(format_args!(r#""name":{name},"ph":"i","s":"g","ts":0,"pid":{pid},"tid":0"#))?;
    }
    writeln!(out, "\n]}}")
}

struct Events<'a> {
    out: &'a mut dyn Write,
    separator: &'static str,
    size: usize,
}

impl Events<'_> {
    fn put(&mut self, fields: std::fmt::Arguments<'_>) -> io::Result<()> {
        write!(self.out, "{}\n{{{fields}}}", std::mem::replace(&mut self.separator, ","))
    }

    /// The `tid`s of a rank's calls and waits. Perfetto takes these to be unique in the job, and
    /// unlike any `pid`, as they are on Linux.
    fn threads(&self, rank: usize) -> [usize; 2] {
        [0, 1].map(|thread| self.size + 2 * rank + thread)
    }

    fn metadata(&mut self, what: &str, pid: usize, tid: usize, args: &str) -> io::Result<()> {
        self.put(format_args!(
            r#""name":"{what}","ph":"M","pid":{pid},"tid":{tid},"args":{{{args}}}"#
        ))
    }

    fn rank(&mut self, start: f64, Record { profile, timeline, .. }: &Record) -> io::Result<()> {
        let (pid, [calls, waits]) = (profile.rank, self.threads(profile.rank));
        self.metadata("process_name", pid, calls, &format!(r#""name":"rank {pid}""#))?;
        self.metadata("process_sort_index", pid, calls, &format!(r#""sort_index":{pid}"#))?;
        self.metadata("thread_name", pid, calls, r#""name":"calls""#)?;
        self.metadata("thread_name", pid, waits, r#""name":"waits""#)?;

        let names = profile.lines.iter().map(|line| (quoted(&line.call), quoted(&line.site)));
        let names = Vec::from_iter(names);
        for span in &timeline.calls.events {
            let (name, site) = &names[span.line as usize];
            let bytes = span.bytes;
            let (ts, dur) = (micros(start, span.start), micros(0.0, span.end - span.start));
            self.put(format_args!(
                r#""name":{name},"cat":"call","ph":"X","ts":{ts:.3},"dur":{dur:.3},"pid":{pid},"tid":{calls},"args":{{"line":{site},"bytes":{bytes}}}"#
            ))?;
        }
        for wait in &timeline.waits.events {
            let (late, from, to) = (wait.late, micros(start, wait.start), micros(start, wait.end));
            for (phase, ts) in [("B", from), ("E", to)] {
                self.put(format_args!(
                    r#""name":"for rank {late}","cat":"wait","ph":"{phase}","ts":{ts:.3},"pid":{pid},"tid":{waits}"#
                ))?;
            }
        }
        Ok(())
    }

    /// The nth send of one source, destination, group and tag belongs to the nth such receive.
    fn flows(&mut self, job: &Job) -> io::Result<()> {
        let (sends, receives) = (Side { job, is_send: true }, Side { job, is_send: false });
        let mut waiting = receives.sorted().into_iter().peekable();
        for (id, send) in sends.sorted().into_iter().enumerate() {
            let order = |receive: &End| receives.channel(*receive).cmp(&sends.channel(send));
            while waiting.next_if(|receive| order(receive) == Ordering::Less).is_some() {}
            let Some(receive) = waiting.next_if(|receive| order(receive).is_eq()) else { continue };
            for (side, end, phase) in
                [(&sends, send, r#""s""#), (&receives, receive, r#""f","bp":"e""#)]
            {
                let (start, pid, Message { at, tag, .. }) = side.get(end);
                let (ts, [calls, _]) = (micros(start, at), self.threads(pid));
                self.put(format_args!(
                    r#""name":"tag {tag}","cat":"message","ph":{phase},"id":{id},"ts":{ts:.3},"pid":{pid},"tid":{calls}"#
                ))?;
            }
        }
        Ok(())
    }
}

/// The sends or the receives of a job.
struct Side<'a> {
    job: &'a Job,
    is_send: bool,
}

impl Side<'_> {
    fn of<'a>(&self, record: &'a Record) -> &'a [Message] {
        if self.is_send { &record.timeline.sent } else { &record.timeline.received }
    }

    /// The start of the rank's clock, the rank, and the message.
    fn get(&self, (place, index): End) -> (f64, usize, Message) {
        let (start, record) = &self.job.ranks[place as usize];
        (*start, record.profile.rank, self.of(record)[index as usize])
    }

    fn channel(&self, end: End) -> ([usize; 2], u64, u32) {
        let (_, rank, Message { group, tag, peer, .. }) = self.get(end);
        (if self.is_send { [rank, peer as usize] } else { [peer as usize, rank] }, group, tag)
    }

    fn sorted(&self) -> Vec<End> {
        let ranks = self.job.ranks.iter().zip(0..);
        let ends = ranks.flat_map(|((_, record), place)| {
            (0..self.of(record).len() as u32).map(move |index| (place, index))
        });
        let mut ends = Vec::from_iter(ends);
        ends.sort_unstable_by_key(|&end| (self.channel(end), end));
        ends
    }
}

fn micros(start: f64, time: Nanos) -> f64 {
    (start.round() + time as f64) / 1000.0
}

/// A JSON string.
fn quoted(text: &str) -> String {
    let mut json = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => json.extend(['\\', c]),
            '\0'..' ' => json += &format!("\\u{:04x}", u32::from(c)),
            _ => json.push(c),
        }
    }
    json + "\""
}
