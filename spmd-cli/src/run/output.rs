//! Passes the ranks' output on in whole lines.

use std::io::{self, IsTerminal, Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::os::{self, Cutoff, Pipe, Source};

/// The most of an unfinished line that is held back. A longer one goes out in pieces.
const MAX_HELD_BYTES: usize = 4 << 20;

/// How long an unfinished line that someone may be watching is held back: any line on a terminal,
/// where it may be a prompt, and elsewhere a progress line, which has a carriage return.
const PROMPT_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stream {
    Out,
    Err,
}

/// A rank, and one of its streams.
type Author = (usize, Stream);

pub(super) struct Output {
    /// One lock covers both streams, since they are often one pipe, where long writes would mix.
    sink: Arc<Mutex<Sink<io::Stdout, io::Stderr>>>,
    cutoff: Cutoff,
}

/// Writes what one rank has put on one of its streams.
pub(super) struct Writer {
    sink: Arc<Mutex<Sink<io::Stdout, io::Stderr>>>,
    author: Author,
    prefix: String,
}

impl Output {
    pub(super) fn new() -> io::Result<Self> {
        let sink = Sink::new(io::stdout(), io::stderr(), os::streams_are_one_file());
        Ok(Self { sink: Arc::new(Mutex::new(sink)), cutoff: Cutoff::new()? })
    }

    pub(super) fn writer(&self, rank: usize, stream: Stream, prefix: &str) -> Writer {
        Writer { sink: self.sink.clone(), author: (rank, stream), prefix: prefix.to_owned() }
    }

    /// Reads `pipe` on a thread, hands its lines to `write`, and at the end calls `done`.
    pub(super) fn relay(
        &self,
        pipe: impl Pipe,
        writer: Writer,
        write: impl Fn(&Writer, &[u8]) -> io::Result<()> + Send + 'static,
        done: impl FnOnce(io::Result<()>) + Send + 'static,
    ) -> io::Result<()> {
        let source = self.cutoff.watch(pipe);
        let on_terminal = match writer.author.1 {
            Stream::Out => io::stdout().is_terminal(),
            Stream::Err => io::stderr().is_terminal(),
        };
        os::background(move || {
            let result = copy_lines(source, on_terminal, |text| write(&writer, text));
            done(result.and_then(|()| writer.sink.lock().end_line_of(writer.author)));
        })
    }

    /// Has every relay pass on what its pipe holds and end, even if some stray process keeps the
    /// pipe open.
    pub(super) fn finish(&mut self) {
        self.cutoff.begin();
    }
}

impl Writer {
    pub(super) fn write(&self, text: &[u8]) -> io::Result<()> {
        self.sink.lock().write(self.author, self.prefix.as_bytes(), text)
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
    let mut is_progress_line = false;
    loop {
        let wait = ((on_terminal || is_progress_line) && !held.is_empty())
            .then(|| PROMPT_DELAY.saturating_sub(held_since.elapsed()));
        let ready = if wait == Some(Duration::ZERO) || held.len() > MAX_HELD_BYTES {
            held.len()
        } else if source.wait(wait)? {
            let fresh = match source.read(&mut chunk) {
                Ok(0) => return write(&held),
                Ok(length) => &chunk[..length],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(error),
            };
            let line_start = fresh.iter().rposition(|&byte| byte == b'\n').map(|at| at + 1);
            if held.is_empty() || line_start.is_some() {
                held_since = Instant::now();
            }
            is_progress_line &= line_start.is_none();
            is_progress_line |= fresh[line_start.unwrap_or(0)..].contains(&b'\r');
            let ready = line_start.map_or(0, |at| held.len() + at);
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

/// The launcher's two streams, on which no line ever has two authors.
struct Sink<O, E> {
    out: O,
    err: E,
    /// Whether both streams go to one file, pipe or terminal, and so share their last line.
    are_one_file: bool,
    /// For each file, the author that has stopped in the middle of its last line.
    open_lines: [Option<Author>; 2],
}

impl<O: Write, E: Write> Sink<O, E> {
    fn new(out: O, err: E, are_one_file: bool) -> Self {
        Self { out, err, are_one_file, open_lines: [None; 2] }
    }

    fn write(&mut self, author: Author, prefix: &[u8], text: &[u8]) -> io::Result<()> {
        let Some(&last_byte) = text.last() else { return Ok(()) };
        if let Some(other) = self.open_line(author.1).filter(|&other| other != author) {
            // If that stream is broken, its own author will find out.
            let _ = self.end_line_of(other);
        }
        let left_open = (last_byte != b'\n').then_some(author);
        let mut continuing = std::mem::replace(self.open_line(author.1), left_open).is_some();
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
        match self.open_line(author.1).take_if(|open| *open == author) {
            Some((_, stream)) => self.put(stream, b"\n"),
            None => Ok(()),
        }
    }

    fn open_line(&mut self, stream: Stream) -> &mut Option<Author> {
        &mut self.open_lines[usize::from(stream == Stream::Err && !self.are_one_file)]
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
        let mut sink = Sink::new(Vec::new(), Vec::new(), false);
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
    fn the_other_stream_breaks_a_line_only_if_both_are_one_file() {
        for (are_one_file, expected) in [(false, "ab"), (true, "a\nb")] {
            let mut sink = Sink::new(Vec::new(), Vec::new(), are_one_file);
            for (stream, text) in [(Stream::Out, "a"), (Stream::Err, "x\n"), (Stream::Out, "b")] {
                sink.write((0, stream), b"", text.as_bytes()).unwrap();
            }
            assert_eq!(sink.out, expected.as_bytes());
        }
    }

    #[test]
    fn another_rank_never_continues_an_open_line() {
        assert_eq!(written(&[(0, "a"), (1, "b\n"), (0, "c\n")]), "[0] a\n[1] b\n[0] c\n");
    }
}
