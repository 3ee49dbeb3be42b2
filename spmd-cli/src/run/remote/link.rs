//! Messages between the launcher and its agent, on the standard streams of ssh.
//!
//! A login script may print on the same stream, at any time if it has left a process behind. So a
//! message goes in packets that start with a mark, and that a pipe takes whole. The reader skips
//! whatever lies between packets.

use std::ffi::OsString;
use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::run::os;
use crate::run::protocol::{self, News, Order, Program, Stream};

/// What starts the agent's first line. Its version follows.
pub(super) const AGENT_MARK: &str = "@spmd-agent ";

/// The start of a packet. Then come two bytes for the length of its payload, and the payload. One
/// that is not full ends its message.
const PACKET_MARK: &str = "@spmd-packet";

/// With the header, this is within the 4096 bytes that Linux writes to a pipe in one piece.
const FULL_PAYLOAD: usize = 4080;

/// The longest message. The longest that is sent holds 4 MiB of output.
const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// The most bytes of a file or of the input in one message.
pub(super) const CHUNK_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub(super) enum ToAgent {
    /// The first message.
    Setup(Setup),
    /// A part of the program's file. All parts come before the first order.
    Copy(Vec<u8>),
    Order(Order),
    /// Bytes for rank 0, or none at the end of the input. The next wait for `InputTaken`.
    Input(Vec<u8>),
    /// The answer to the `Output` with this number.
    Written {
        number: u64,
        succeeded: bool,
    },
    Quit,
    Heartbeat,
}

#[derive(Serialize, Deserialize)]
pub(super) enum ToLauncher {
    News {
        attempt: u64,
        news: News,
    },
    /// Each stream has one of these under way at most. So output that nobody takes holds up its
    /// rank, and nothing else.
    Output {
        number: u64,
        rank: usize,
        stream: Stream,
        bytes: Vec<u8>,
    },
    InputTaken,
    Heartbeat,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Setup {
    pub(super) program: Program,
    /// Where the launcher's `PATH` has the program, if it was named without a folder.
    pub(super) found_at: Option<OsString>,
    pub(super) is_copied: bool,
    pub(super) folder: Option<OsString>,
    pub(super) liveness: Duration,
}

/// What two ends must agree on.
pub(super) fn version() -> String {
    format!("{} (protocol {})", env!("CARGO_PKG_VERSION"), protocol::VERSION)
}

/// Room for all that can be under way in one direction. A full queue only delays.
pub(super) fn queue_length(ranks: usize) -> usize {
    8 * ranks + 64
}

pub(super) fn send(pipe: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_stdvec(message).map_err(io::Error::other)?;
    let chunks = bytes.chunks_exact(FULL_PAYLOAD);
    let last = chunks.remainder();
    for payload in chunks.chain([last]) {
        let length = (payload.len() as u16).to_le_bytes();
        pipe.write_all(&[PACKET_MARK.as_bytes(), &length, payload].concat())?;
    }
    Ok(())
}

/// Hands `send` each message of the queue, and `None` whenever a heartbeat is due.
pub(super) fn pump<M>(
    queue: &Receiver<M>,
    liveness: Duration,
    mut send: impl FnMut(Option<M>) -> io::Result<()>,
) -> io::Result<()> {
    loop {
        match queue.recv_timeout(tick(liveness)) {
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            message => send(message.ok())?,
        }
    }
}

/// Reads one message, and calls `heard` for each of its packets.
pub(super) fn receive<M: DeserializeOwned>(
    pipe: &mut impl BufRead,
    heard: impl Fn(),
) -> io::Result<M> {
    let mut bytes = Vec::new();
    loop {
        skip_past(pipe, PACKET_MARK)?;
        let mut length = [0; 2];
        pipe.read_exact(&mut length)?;
        let (start, length) = (bytes.len(), usize::from(u16::from_le_bytes(length)));
        if start + length > MAX_MESSAGE_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        bytes.resize(start + length, 0);
        pipe.read_exact(&mut bytes[start..])?;
        heard();
        if length < FULL_PAYLOAD {
            return postcard::from_bytes(&bytes).map_err(|_| io::ErrorKind::InvalidData.into());
        }
    }
}

/// The rest of the line that holds the next `mark`.
pub(super) fn line_after(pipe: &mut impl BufRead, mark: &str) -> io::Result<String> {
    skip_past(pipe, mark)?;
    let mut line = Vec::new();
    pipe.take(200).read_until(b'\n', &mut line)?;
    Ok(String::from_utf8_lossy(&line).trim().to_owned())
}

/// The first byte of `mark` must not come again in it.
fn skip_past(pipe: &mut impl BufRead, mark: &str) -> io::Result<()> {
    let (mark, mut matched) = (mark.as_bytes(), 0);
    while matched < mark.len() {
        let mut byte = [0];
        pipe.read_exact(&mut byte)?;
        matched = if byte[0] == mark[matched] { matched + 1 } else { (byte[0] == mark[0]).into() };
    }
    Ok(())
}

/// Notices that the other end has fallen silent. It counts its own naps and reads no clock, so time
/// in which this process was stopped is no evidence.
#[derive(Clone)]
pub(super) struct Watchdog {
    time_left: Arc<Mutex<Duration>>,
}

impl Watchdog {
    /// Calls `bark` when the time is up, unless the watchdog has been dropped by then.
    pub(super) fn start(
        liveness: Duration,
        first_limit: Duration,
        bark: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        let time_left = Arc::new(Mutex::new(first_limit));
        let (watched, tick) = (Arc::downgrade(&time_left), tick(liveness));
        os::background(move || {
            loop {
                thread::sleep(tick);
                let Some(shared) = watched.upgrade() else { return };
                let mut left = shared.lock();
                *left = left.saturating_sub(tick);
                if *left < tick {
                    break;
                }
            }
            bark();
        })?;
        Ok(Self { time_left })
    }

    /// Allows that much silence from now on.
    pub(super) fn feed(&self, limit: Duration) {
        *self.time_left.lock() = limit;
    }
}

fn tick(liveness: Duration) -> Duration {
    (liveness / 8).clamp(Duration::from_millis(1), Duration::from_secs(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A stream on which something else writes between any two writes.
    struct Noisy(Vec<u8>);

    impl Write for Noisy {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            assert!(bytes.len() <= 4096);
            self.0.extend_from_slice(b"You have mail.\n\xff@@spmd-pack");
            self.0.write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn messages_of_any_length_come_through_noise() {
        let lengths = (FULL_PAYLOAD - 4..FULL_PAYLOAD + 2).chain([0, 100_000]);
        let marks = |length| PACKET_MARK.bytes().cycle().take(length).collect();
        let (messages, mut pipe): (Vec<Vec<u8>>, _) = (lengths.map(marks).collect(), Noisy(vec![]));
        for message in &messages {
            send(&mut pipe, message).unwrap();
        }
        let mut pipe = &pipe.0[..];
        for message in messages {
            assert_eq!(receive::<Vec<u8>>(&mut pipe, || ()).unwrap(), message);
        }
        assert!(receive::<Vec<u8>>(&mut pipe, || ()).is_err());
    }

    #[test]
    fn a_message_that_is_too_long_is_refused() {
        let mut pipe = Vec::new();
        send(&mut pipe, &"x".repeat(MAX_MESSAGE_BYTES)).unwrap();
        let error = receive::<String>(&mut &pipe[..], || ()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }
}
