//! One end of a TLS connection, over a socket that never blocks.
//!
//! No alert announces the end of a link. The engine's goodbye does that inside the channel, so a
//! stream that has been cut short still reads as a loss.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::ops::Range;

use rustls::Connection;

/// The buffer for the socket's bytes starts small, and grows while reads fill it.
const INPUT: Range<usize> = 2 << 10..64 << 10;
/// How many bytes a peer may send in the handshake of TLS. Ours sends a few hundred.
const LONGEST_HANDSHAKE: usize = 4 << 10;
/// From RFC 9266.
const BINDING_LABEL: &[u8] = b"EXPORTER-Channel-Binding";

pub(crate) struct Session {
    connection: Connection,
    /// rustls reads 4 KiB at a time, which would be too many system calls.
    input: Vec<u8>,
    /// The part of the input that rustls has not had yet.
    unread: Range<usize>,
    handshake_bytes: usize,
    /// Whether the last call to read has found that the socket had no more.
    socket_drained: bool,
    /// Whether the socket has refused the last write, and so will signal when it has room.
    socket_full: bool,
    /// What was wrong with the peer's bytes. It is reported after the sound ones before them.
    failure: Option<rustls::Error>,
}

impl Session {
    pub(super) fn new(connection: Connection) -> Self {
        let (unread, handshake_bytes, socket_drained, socket_full, failure) = Default::default();
        let input = vec![0; INPUT.start];
        Self { connection, input, unread, handshake_bytes, socket_drained, socket_full, failure }
    }

    /// Bytes that the two ends of this channel have in common, and those of no other.
    pub(crate) fn binding(&self) -> io::Result<[u8; 32]> {
        let binding = self.connection.export_keying_material([0; 32], BINDING_LABEL, None);
        binding.map_err(io::Error::other)
    }

    /// The last bytes of a handshake that did not finish. They show what the peer speaks instead.
    pub(crate) fn opening(&self) -> &[u8] {
        &self.input[..if self.connection.is_handshaking() { self.unread.end } else { 0 }]
    }

    /// After a read that did not fill its buffer, says whether the socket's last read was short
    /// too, with nothing left in between.
    pub(crate) fn is_drained(&self) -> bool {
        self.socket_drained && self.unread.is_empty() && !self.has_failed()
    }

    /// Whether some of the peer's bytes have been refused, which a read may not have said yet.
    pub(crate) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Whether bytes that were written still wait for the socket.
    pub(crate) fn has_unsent(&self) -> bool {
        self.connection.wants_write()
    }

    /// As [`Read::read`]. Bytes that are not the peer's own give [`ErrorKind::InvalidData`].
    pub(crate) fn read(
        &mut self,
        socket: &mut (impl Read + Write),
        buffer: &mut [u8],
    ) -> io::Result<usize> {
        self.socket_drained = false;
        let mut len = 0;
        loop {
            match self.connection.reader().read(&mut buffer[len..]) {
                Ok(0) => return Ok(len),
                Ok(more) => len += more,
                Err(_) => {}
            }
            if len == buffer.len() || (len > 0 && self.is_drained()) {
                return Ok(len);
            }
            match self.decrypt_more(socket) {
                Ok(1..) => {}
                end if len == 0 => return end,
                _ => return Ok(len),
            }
        }
    }

    /// As [`Write::write_vectored`]. It takes nothing until all that it took before has gone.
    pub(crate) fn write(
        &mut self,
        socket: &mut impl Write,
        parts: &[IoSlice<'_>],
    ) -> io::Result<usize> {
        self.flush(socket)?;
        let len = self.connection.writer().write_vectored(parts)?;
        match self.flush(socket) {
            Err(why) if why.kind() != ErrorKind::WouldBlock => Err(why),
            // A change of keys has come first.
            _ if len == 0 => Err(ErrorKind::Interrupted.into()),
            _ => Ok(len),
        }
    }

    pub(crate) fn flush(&mut self, socket: &mut impl Write) -> io::Result<()> {
        self.socket_full = false;
        while self.connection.wants_write() {
            match self.connection.write_tls(socket) {
                Err(why) if why.kind() != ErrorKind::Interrupted => {
                    self.socket_full = why.kind() == ErrorKind::WouldBlock;
                    return Err(why);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Gives rustls more bytes, and returns how many. None means that the stream has ended.
    fn decrypt_more(&mut self, socket: &mut (impl Read + Write)) -> io::Result<usize> {
        if let Some(failure) = &self.failure {
            return Err(io::Error::new(ErrorKind::InvalidData, failure.clone()));
        }
        if self.unread.is_empty() && self.fill(socket)? == 0 {
            return Ok(0);
        }
        let len = self.connection.read_tls(&mut &self.input[self.unread.clone()])?;
        self.unread.start += len;
        self.failure = self.connection.process_new_packets().err();
        if self.connection.is_handshaking() {
            self.handshake_bytes += len;
            if self.handshake_bytes > LONGEST_HANDSHAKE {
                self.failure.get_or_insert(rustls::InvalidMessage::HandshakePayloadTooLarge.into());
            }
        }
        // This sends the next step of the handshake, or an alert. A failure shows in a later read.
        if !self.socket_full {
            let _ = self.flush(socket);
        }
        Ok(len)
    }

    fn fill(&mut self, socket: &mut impl Read) -> io::Result<usize> {
        if self.unread.end == self.input.len() && !self.connection.is_handshaking() {
            self.input.resize(INPUT.end, 0);
        }
        let result = socket.read(&mut self.input);
        self.socket_drained = match &result {
            Ok(len) => (1..self.input.len()).contains(len),
            Err(why) => why.kind() == ErrorKind::WouldBlock,
        };
        result.inspect(|&len| self.unread = 0..len)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::collections::VecDeque;

    use super::*;
    use crate::tls::{Endpoint, provider};

    /// A socket whose bytes the test carries.
    #[derive(Default)]
    pub(crate) struct Socket {
        input: VecDeque<u8>,
        pub(crate) output: Vec<u8>,
        full: bool,
    }

    impl Socket {
        pub(crate) fn pass_to(&mut self, other: &mut Self) {
            other.input.extend(self.output.drain(..));
            other.input.make_contiguous();
        }
    }

    impl Read for Socket {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            if self.input.is_empty() {
                Err(ErrorKind::WouldBlock.into())
            } else {
                self.input.read(buffer)
            }
        }
    }

    impl Write for Socket {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            if self.full { Err(ErrorKind::WouldBlock.into()) } else { self.output.write(bytes) }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    pub(crate) fn endpoint() -> Endpoint {
        Endpoint::new(provider::best().unwrap()).unwrap()
    }

    /// A dialler and an acceptor that have finished the handshake of TLS.
    pub(crate) fn connect(dialler: &Endpoint, acceptor: &Endpoint) -> [(Session, Socket); 2] {
        let mut ends =
            [dialler.dial(), acceptor.accept()].map(|end| (end.unwrap(), Socket::default()));
        for _ in 0..2 {
            let [(dialler, near), (acceptor, far)] = &mut ends;
            dialler.flush(near).unwrap();
            near.pass_to(far);
            assert_eq!(acceptor.read(far, &mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
            far.pass_to(near);
            assert_eq!(dialler.read(near, &mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        }
        ends
    }

    #[test]
    fn each_channel_has_a_binding_of_its_own() {
        let endpoint = endpoint();
        let [one, two] =
            [(); 2].map(|()| connect(&endpoint, &endpoint).map(|end| end.0.binding().unwrap()));
        assert!(one[0] == one[1] && two[0] == two[1] && one != two);
    }

    #[test]
    fn a_full_socket_leaves_one_write_unsent_and_refuses_the_next() {
        let [(mut sender, mut near), _] = connect(&endpoint(), &endpoint());
        let long = vec![0; 1 << 20];
        near.full = true;
        assert!(sender.write(&mut near, &[IoSlice::new(&long)]).unwrap() <= 64 << 10);
        let refusal = sender.write(&mut near, &[IoSlice::new(&long)]).unwrap_err();
        assert!(refusal.kind() == ErrorKind::WouldBlock && sender.has_unsent());
        near.full = false;
        assert!(sender.flush(&mut near).is_ok() && !sender.has_unsent());
    }

    #[test]
    fn a_short_read_before_a_changed_record_is_not_drained() {
        let [(mut sender, mut near), (mut receiver, mut far)] = connect(&endpoint(), &endpoint());
        for text in [b"sound", b"wrong"] {
            sender.write(&mut near, &[IoSlice::new(text)]).unwrap();
        }
        *near.output.last_mut().unwrap() ^= 1;
        near.pass_to(&mut far);
        let mut buffer = [0; 100];
        assert_eq!(receiver.read(&mut far, &mut buffer).unwrap(), 5);
        assert!(buffer.starts_with(b"sound\0") && !receiver.is_drained());
        assert_eq!(
            receiver.read(&mut far, &mut buffer).unwrap_err().kind(),
            ErrorKind::InvalidData
        );
    }

    #[test]
    fn a_handshake_that_goes_on_and_on_is_refused() {
        let (mut acceptor, mut socket) = (endpoint().accept().unwrap(), Socket::default());
        // A record of 16 KiB that begins a greeting of 60 KiB.
        socket.input.extend([22, 3, 1, 0x40, 0, 1, 0, 0xf0, 0].into_iter().chain([0; 10_000]));
        assert_eq!(
            acceptor.read(&mut socket, &mut [0]).unwrap_err().kind(),
            ErrorKind::InvalidData
        );
        assert_eq!(acceptor.input.len(), INPUT.start);
    }
}
