//! Messages over one socket that never blocks.

use std::io::{self, IoSlice, Read};
use std::net::SocketAddr;

use mio::net::TcpStream;

use crate::handshake::Message;
use crate::socket;

pub(crate) struct Connection {
    pub(crate) stream: TcpStream,
    pub(crate) peer: SocketAddr,
    /// The message that is coming in, from its length on.
    input: Vec<u8>,
    /// What the socket has not taken yet.
    pub(crate) output: Vec<u8>,
}

pub(super) enum Break {
    Closed(io::Error),
    Nonsense,
}

impl Connection {
    pub(super) fn new(stream: TcpStream, peer: SocketAddr) -> Self {
        Self { stream, peer, input: Vec::new(), output: Vec::new() }
    }

    pub(super) fn send(&mut self, message: &Message) {
        self.output.extend(message.encode());
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.output.is_empty()
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        while !self.output.is_empty() {
            match socket::write(&mut self.stream, &[IoSlice::new(&self.output)]) {
                Ok(len) => drop(self.output.drain(..len)),
                Err(why) if why.kind() == io::ErrorKind::Interrupted => {}
                Err(why) if is_not_ready(&why) => break,
                Err(why) => {
                    self.output.clear();
                    return Err(why);
                }
            }
        }
        Ok(())
    }

    /// Never reads past the end of a message, because frames follow the last one.
    pub(super) fn receive(&mut self, limit: usize) -> Result<Option<Message>, Break> {
        loop {
            let len = self.input.first_chunk().map(|len| u32::from_le_bytes(*len) as usize);
            if len.is_some_and(|len| len > limit) {
                return Err(Break::Nonsense);
            }
            let missing = 4 + len.unwrap_or(0) - self.input.len();
            if missing == 0 {
                let message = Message::decode(&std::mem::take(&mut self.input)[4..]);
                return message.map(Some).ok_or(Break::Nonsense);
            }
            match (&self.stream).take(missing as u64).read_to_end(&mut self.input) {
                Ok(len) if len < missing => {
                    return Err(Break::Closed(io::Error::other("it closed the connection")));
                }
                Ok(_) => {}
                Err(why) if is_not_ready(&why) => return Ok(None),
                Err(why) => return Err(Break::Closed(why)),
            }
        }
    }
}

fn is_not_ready(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::NotConnected)
}
