//! Writes the ranks' output to the launcher's own streams.

use std::io::{self, Write};

use parking_lot::Mutex;

use super::args::Args;
use super::os;
use super::protocol::Stream;

/// A rank, and one of its streams.
type Author = (usize, Stream);

/// The launcher is an author beside the ranks.
const LAUNCHER: Author = (usize::MAX, Stream::Err);

pub(super) struct Output {
    /// One lock covers both streams, since they are often one pipe, where long writes would mix.
    sink: Mutex<Sink<io::Stdout, io::Stderr>>,
    prefix: bool,
    raw: bool,
}

impl Output {
    pub(super) fn new(args: &Args) -> Self {
        let sink = Sink::new(io::stdout(), io::stderr(), os::streams_are_one_file());
        Self { sink: Mutex::new(sink), prefix: args.prefix, raw: args.raw }
    }

    pub(super) fn is_raw(&self) -> bool {
        self.raw
    }

    pub(super) fn write(&self, rank: usize, stream: Stream, text: &[u8]) -> io::Result<()> {
        if self.raw {
            return self.sink.lock().put(stream, text);
        }
        let prefix = if self.prefix { format!("[{rank}] ") } else { String::new() };
        self.sink.lock().write((rank, stream), prefix.as_bytes(), text)
    }

    /// Ends the last line of a stream that has closed.
    pub(super) fn end(&self, rank: usize, stream: Stream) -> io::Result<()> {
        self.sink.lock().end_line_of((rank, stream))
    }

    /// Writes a line of the launcher's own.
    pub(super) fn say(&self, line: &str) -> io::Result<()> {
        self.sink.lock().write(LAUNCHER, b"spmd: ", format!("{line}\n").as_bytes())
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
