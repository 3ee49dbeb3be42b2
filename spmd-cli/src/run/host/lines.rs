//! Cuts what a rank writes into the pieces in which it is passed on.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use crate::run::os::{Pipe, Source};

/// The most of an unfinished line that is held back. A longer one goes out in pieces.
const MAX_HELD_BYTES: usize = 4 << 20;

/// How long an unfinished line that someone may be watching is held back: any line on a terminal,
/// where it may be a prompt, and elsewhere a progress line, which has a carriage return.
const PROMPT_DELAY: Duration = Duration::from_millis(500);

/// Hands `write` whole lines, and never an empty piece.
pub(super) fn copy_lines(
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
                Ok(0) if held.is_empty() => return Ok(()),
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

/// Hands `write` the bytes as they come.
pub(super) fn copy_bytes(
    mut source: Source<impl Pipe>,
    mut write: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut chunk = vec![0; 64 << 10];
    loop {
        if source.wait(None)? {
            match source.read(&mut chunk) {
                Ok(0) => return Ok(()),
                Ok(length) => write(&chunk[..length])?,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}
