//! The messages of joining, over one socket that never blocks.

use std::io::{self, IoSlice, Read};

use spmd_host::Withheld;
use spmd_shm::{Descriptor, Memory};

use crate::handshake::Message;
use crate::links::Established;
use crate::stream::Stream;
use crate::tls::Session;
use crate::{shm, socket};

/// How much room is made for a message at a time, so that memory follows what has arrived.
const LONGEST_READ: usize = 16 << 10;
/// The first bytes of two kinds of TLS record. The next byte is 3 in every version.
const TLS_ALERT: u8 = 21;
const TLS_HANDSHAKE: u8 = 22;

pub(super) struct Connection {
    withheld: Withheld,
    stream: Stream,
    /// The socket has been dialled, and the other end has not answered yet.
    connecting: bool,
    /// The message that is coming in, from its length on.
    input: Vec<u8>,
    /// What the socket has not taken yet.
    output: Vec<u8>,
    /// The descriptor that came with the last [`Message::Memory`].
    memory: Option<Memory>,
}

pub(super) enum Break {
    Closed(io::Error),
    Nonsense,
    /// Only one of the two ends uses TLS.
    TlsDiffers,
}

impl Connection {
    pub(super) fn accepted(stream: Stream) -> Self {
        let (withheld, input, output) = (stream.withhold(), Vec::new(), Vec::new());
        Self { withheld, stream, connecting: false, input, output, memory: None }
    }

    pub(super) fn dialled(stream: Stream) -> Self {
        Self { connecting: !stream.is_local(), ..Self::accepted(stream) }
    }

    /// Whether an accepted connection starts with TLS. `None` if it has sent nothing yet.
    pub(super) fn speaks_tls(&self) -> Option<bool> {
        let mut first = [0];
        match self.stream.tcp().map(|(stream, _)| stream.peek(&mut first)) {
            Some(Err(why)) if why.kind() == io::ErrorKind::WouldBlock => None,
            // An error or the end shows again in the next read.
            _ => Some(first == [TLS_HANDSHAKE]),
        }
    }

    pub(super) fn secured(self, session: Option<Session>) -> Self {
        Self { stream: self.stream.secured(session), ..self }
    }

    pub(super) fn stream(&self) -> &Stream {
        &self.stream
    }

    pub(super) fn is_connecting(&self) -> bool {
        self.connecting
    }

    pub(super) fn into_established(self, peer: usize) -> Established {
        Established { peer, withheld: self.withheld, stream: self.stream, unsent: self.output }
    }

    pub(super) fn queue(&mut self, bytes: &[u8]) {
        self.output.extend(bytes);
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.output.is_empty() && !self.stream.has_unsent()
    }

    /// The binding of a TLS channel over which a message has come.
    pub(super) fn binding(&self) -> io::Result<Option<[u8; 32]>> {
        self.stream.session().map(Session::binding).transpose()
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        if let (true, Some((stream, _))) = (self.connecting, self.stream.tcp()) {
            self.connecting = !socket::is_connected(stream)?;
        }
        while !self.is_flushed() && !self.connecting {
            let written = match &self.output[..] {
                [] => self.stream.flush().map(|()| 0),
                output => self.stream.write(&[IoSlice::new(output)]),
            };
            match written {
                Ok(len) => drop(self.output.drain(..len)),
                Err(why) if why.kind() == io::ErrorKind::Interrupted => {}
                Err(why) if why.kind() == io::ErrorKind::WouldBlock => break,
                Err(why) => {
                    self.output.clear();
                    return Err(why);
                }
            }
        }
        Ok(())
    }

    pub(super) fn send_memory(&mut self, memory: &Descriptor) -> io::Result<()> {
        match &self.stream {
            Stream::Local(stream) if self.output.is_empty() => {
                shm::send_memory(stream, &Message::Memory.encode(), memory)
            }
            _ => Err(io::ErrorKind::WouldBlock.into()),
        }
    }

    pub(super) fn take_memory(&mut self) -> Option<Memory> {
        self.memory.take()
    }

    /// Never reads past the end of a message, because records follow the last one. A peer that is
    /// not `trusted` yet can send only short messages, and no descriptors.
    pub(super) fn receive(&mut self, trusted: bool) -> Result<Option<Message>, Break> {
        let limit = if trusted { Message::MAX_TRUSTED } else { Message::MAX_UNTRUSTED };
        while !self.connecting {
            let len = self.input.first_chunk().map(|len| u32::from_le_bytes(*len) as usize);
            if len.is_some_and(|len| len > limit) {
                return Err(self.judge_nonsense(trusted));
            }
            let missing = 4 + len.unwrap_or(0) - self.input.len();
            if missing == 0 {
                let message = Message::decode(&std::mem::take(&mut self.input)[4..]);
                return message.map(Some).ok_or(Break::Nonsense);
            }
            match self.read(missing.min(LONGEST_READ), trusted) {
                Ok(0) => return Err(Break::Closed(io::Error::other("it closed the connection"))),
                Ok(_) => {}
                Err(why) if why.kind() == io::ErrorKind::Interrupted => {}
                Err(why) if why.kind() == io::ErrorKind::WouldBlock => break,
                Err(why) if why.kind() == io::ErrorKind::InvalidData && !trusted => {
                    return Err(self.judge_nonsense(trusted));
                }
                Err(why) => return Err(Break::Closed(why)),
            }
        }
        Ok(None)
    }

    /// Tells a rank that differs in its use of TLS from a peer that is no rank at all.
    fn judge_nonsense(&mut self, trusted: bool) -> Break {
        let differs = match self.stream.session() {
            Some(session) => Message::is_greeting(session.opening()),
            None => matches!(self.input[..], [TLS_ALERT | TLS_HANDSHAKE, 3, ..]),
        };
        if trusted || !differs {
            return Break::Nonsense;
        }
        // Closing a socket with unread input would reset it, and could lose the answer.
        let _ = self.read(Message::MAX_UNTRUSTED, trusted);
        Break::TlsDiffers
    }

    fn read(&mut self, most: usize, trusted: bool) -> io::Result<usize> {
        let start = self.input.len();
        self.input.resize(start + most, 0);
        let space = &mut self.input[start..];
        let result = match &mut self.stream {
            Stream::Local(stream) if trusted => {
                shm::receive_memory(stream, space, &mut self.memory)
            }
            stream => stream.read(space),
        };
        self.input.truncate(start + result.as_ref().unwrap_or(&0));
        result
    }
}
