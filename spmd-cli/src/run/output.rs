//! Passes the ranks' output on in whole lines.

use std::io::{self, IsTerminal, Read, Write};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::os::{Curfew, Pipe, Source};
use super::{Event, background};

/// The most of an unfinished line that is held back. A longer one goes out in pieces.
const MAX_HELD_BYTES: usize = 4 << 20;

/// On a terminal, an unfinished line this old is shown: it may be a prompt or a progress bar.
const PROMPT_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stream {
    Out,
    Err,
}

pub(super) struct Output {
    /// One lock for both streams, since they are often one pipe, where long writes would mix.
    sink: Arc<Mutex<Sink<io::Stdout, io::Stderr>>>,
    curfew: Curfew,
}

impl Output {
    pub(super) fn new() -> io::Result<Self> {
        let sink = Sink { out: io::stdout(), err: io::stderr(), open_line: None };
        Ok(Self { sink: Arc::new(Mutex::new(sink)), curfew: Curfew::new()? })
    }

    /// Copies `pipe` to `stream` on a thread, which ends by sending [`Event::Drained`].
    pub(super) fn relay(
        &self,
        pipe: impl Pipe,
        rank: usize,
        stream: Stream,
        prefix: String,
        events: SyncSender<Event>,
    ) -> io::Result<()> {
        let source = self.curfew.watch(pipe);
        let sink = self.sink.clone();
        let on_terminal = match stream {
            Stream::Out => io::stdout().is_terminal(),
            Stream::Err => io::stderr().is_terminal(),
        };
        background(move || {
            let write = |text: &[u8]| sink.lock().write((rank, stream), prefix.as_bytes(), text);
            let result = copy_lines(source, on_terminal, write)
                .and_then(|()| sink.lock().end_line_of((rank, stream)));
            let _ = events.send(Event::Drained(result));
        })
    }

    /// Has every relay pass on what its pipe holds and end, even if some stray process keeps the
    /// pipe open.
    pub(super) fn finish(&mut self) {
        self.curfew.begin();
    }
}

fn copy_lines(
    mut source: Source<impl Pipe>,
    on_terminal: bool,
    mut write: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut chunk = vec![0; 64 << 10];
    let mut held = Vec::new();
    let mut held_since = Instant::now();
    loop {
        let patience = (on_terminal && !held.is_empty())
            .then(|| PROMPT_DELAY.saturating_sub(held_since.elapsed()));
        let ready = if patience == Some(Duration::ZERO) || held.len() > MAX_HELD_BYTES {
            held.len()
        } else if source.wait(patience)? {
            let fresh = match source.read(&mut chunk) {
                Ok(0) => return write(&held),
                Ok(length) => &chunk[..length],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(error),
            };
            let line_end = fresh.iter().rposition(|&byte| byte == b'\n');
            if held.is_empty() || line_end.is_some() {
                held_since = Instant::now();
            }
            let ready = line_end.map_or(0, |at| held.len() + at + 1);
            held.extend_from_slice(fresh);
            ready
        } else {
            0
        };
        if ready > 0 {
            write(&held[..ready])?;
            held.drain(..ready);
        }
    }
}

/// A rank, and one of its streams.
type Author = (usize, Stream);

/// The launcher's two streams, on which no line ever has two authors.
struct Sink<O, E> {
    out: O,
    err: E,
    /// Who wrote last, if they stopped in the middle of a line.
    open_line: Option<Author>,
}

impl<O: Write, E: Write> Sink<O, E> {
    fn write(&mut self, author: Author, prefix: &[u8], text: &[u8]) -> io::Result<()> {
        let Some(&last_byte) = text.last() else { return Ok(()) };
        if let Some(other) = self.open_line.filter(|&other| other != author) {
            // If that stream is broken, its own author will find out.
            let _ = self.end_line_of(other);
        }
        let mut continuing = self.open_line.is_some();
        self.open_line = (last_byte != b'\n').then_some(author);
        if prefix.is_empty() {
            return self.put(author.1, text);
        }
        let mut prefixed = Vec::with_capacity(text.len() + prefix.len());
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            if !std::mem::take(&mut continuing) {
                prefixed.extend_from_slice(prefix);
            }
            prefixed.extend_from_slice(line);
        }
        self.put(author.1, &prefixed)
    }

    fn end_line_of(&mut self, author: Author) -> io::Result<()> {
        match self.open_line.take_if(|open| *open == author) {
            Some((_, stream)) => self.put(stream, b"\n"),
            None => Ok(()),
        }
    }

    fn put(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let stream: &mut dyn Write = match stream {
            Stream::Out => &mut self.out,
            Stream::Err => &mut self.err,
        };
        stream.write_all(bytes)?;
        stream.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(pieces: &[(usize, &str)]) -> String {
        let mut sink = Sink { out: Vec::new(), err: Vec::new(), open_line: None };
        for &(rank, text) in pieces {
            let prefix = format!("[{rank}] ");
            sink.write((rank, Stream::Out), prefix.as_bytes(), text.as_bytes()).unwrap();
        }
        String::from_utf8(sink.out).unwrap()
    }

    #[test]
    fn every_line_gets_one_prefix() {
        assert_eq!(written(&[(0, "a\n\nb\n"), (1, ""), (1, "c\n")]), "[0] a\n[0] \n[0] b\n[1] c\n");
    }

    #[test]
    fn a_line_that_goes_out_in_pieces_stays_one_line() {
        assert_eq!(written(&[(0, "a"), (0, "b"), (0, "c\nd\n")]), "[0] abc\n[0] d\n");
    }

    #[test]
    fn another_rank_never_continues_an_open_line() {
        assert_eq!(written(&[(0, "a"), (1, "b\n"), (0, "c\n")]), "[0] a\n[1] b\n[0] c\n");
    }
}
