//! All that is asked of the operating system about sockets, and how its refusals read.

use std::fmt::Display;
use std::io::{self, IoSlice};
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::time::Duration;

use mio::net::TcpStream;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use spmd_core::{Error, ErrorKind, Result};

use crate::config::invalid;

/// All the ranks of a large job may dial at once. The system lowers it to its own limit.
const BACKLOG: i32 = 4096;

/// The addresses for this rank to listen on.
pub(crate) fn resolve_own(addr: impl ToSocketAddrs) -> Result<Vec<SocketAddr>> {
    match addr.to_socket_addrs().map(Vec::from_iter) {
        Ok(addresses) if addresses.is_empty() => Err(invalid("there is no address to listen on")),
        Ok(addresses) => Ok(addresses),
        Err(why) if why.kind() == io::ErrorKind::InvalidInput => Err(malformed_address(&why)),
        Err(why) => Err(refused("cannot resolve the address to listen on", &why)),
    }
}

pub(crate) fn malformed_address(why: &io::Error) -> Error {
    invalid(format_args!("the address of rank 0 must be host:port ({why})"))
}

/// Goes on to the next address only if this host lacks one. A port that is in use on one of them
/// would take the joiners that try that one first.
pub(crate) fn bind_first(addresses: &[SocketAddr]) -> Result<TcpListener> {
    let mut result = Err(invalid("there is no address to listen on"));
    for &address in addresses {
        match bind(address) {
            Ok(listener) => return Ok(listener),
            Err(why) => {
                result = Err(refused(format_args!("cannot listen on {address}"), &why));
                if why.kind() == io::ErrorKind::AddrInUse {
                    break;
                }
                result = check_loopback(addresses).and(result);
            }
        }
    }
    result
}

/// Says whether a connection that was begun without blocking stands yet, or why it has failed.
pub(crate) fn is_connected(stream: &TcpStream) -> io::Result<bool> {
    if let Some(why) = stream.take_error()? {
        return Err(why);
    }
    match stream.peer_addr() {
        // Retrying a local port in the ephemeral range can connect a socket to itself, which would
        // then keep rank 0 from that port. A reset frees it at once.
        Ok(peer) if peer == stream.local_addr()? => {
            reset(stream);
            Err(io::ErrorKind::ConnectionRefused.into())
        }
        Ok(_) => Ok(true),
        Err(why) if why.kind() == io::ErrorKind::NotConnected => Ok(false),
        Err(why) => Err(why),
    }
}

/// Fails if every one of the addresses is a loopback address that this host lacks, as in a new
/// network namespace. Waiting would not help. Connecting a UDP socket sends nothing.
pub(crate) fn check_loopback(addresses: &[SocketAddr]) -> Result<()> {
    let lack = |address: &SocketAddr| {
        let socket = Socket::new(Domain::for_address(*address), Type::DGRAM, None).ok()?;
        let why = socket.connect(&(*address).into()).err()?;
        let kinds = [io::ErrorKind::NetworkUnreachable, io::ErrorKind::AddrNotAvailable];
        kinds.contains(&why.kind()).then_some(why)
    };
    let is_loopback = |address: &SocketAddr| address.ip().to_canonical().is_loopback();
    let mut lacks = addresses.iter().map(|address| is_loopback(address).then(|| lack(address))?);
    match (lacks.next().flatten(), lacks.all(|lack| lack.is_some())) {
        (Some(why), true) => {
            let message = format!(
                "cannot use {}, because this host's loopback interface is down ({why}); bring it \
                 up with `ip link set lo up`, or give rank 0 another address",
                addresses[0]
            );
            Err(Error::new(ErrorKind::Io, message))
        }
        _ => Ok(()),
    }
}

/// Keepalive keeps firewalls from forgetting an idle link, and finds a dead host when liveness is
/// off. It ends a link after two minutes of silence, or the liveness if that is longer.
pub(crate) fn tune(stream: &TcpStream, liveness: Option<Duration>) -> io::Result<()> {
    let (minute, hour) = (Duration::from_secs(60), Duration::from_secs(3600));
    let interval = liveness.unwrap_or(minute).clamp(minute, 6 * hour) / 6;
    let keepalive = TcpKeepalive::new().with_time(minute).with_interval(interval).with_retries(6);
    let socket = SockRef::from(stream);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&keepalive)
}

/// Makes closing the socket reset the connection, and discard what is still on its way.
pub(crate) fn reset(stream: &TcpStream) {
    let _ = SockRef::from(stream).set_linger(Some(Duration::ZERO));
}

/// A write that raises no `SIGPIPE`, whatever the program has done with that signal.
#[cfg(target_os = "linux")]
pub(crate) fn write(stream: impl std::os::fd::AsFd, parts: &[IoSlice<'_>]) -> io::Result<usize> {
    use rustix::net::{SendAncillaryBuffer, SendFlags, send, sendmsg};
    Ok(match parts {
        [only] => send(stream, only, SendFlags::NOSIGNAL)?,
        _ => sendmsg(stream, parts, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL)?,
    })
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn write(stream: &mut TcpStream, parts: &[IoSlice<'_>]) -> io::Result<usize> {
    io::Write::write_vectored(stream, parts)
}

pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    #[cfg(unix)]
    let codes =
        [rustix::io::Errno::MFILE, rustix::io::Errno::NFILE].map(|code| code.raw_os_error());
    // `WSAEMFILE`.
    #[cfg(not(unix))]
    let codes = [10024];
    error.raw_os_error().is_some_and(|code| codes.contains(&code))
}

pub(crate) fn refused(what: impl Display, why: &io::Error) -> Error {
    let advice = match descriptor_limit() {
        Some(limit) if is_out_of_descriptors(why) => {
            format!("; raise the limit of {limit} with `ulimit -n`")
        }
        _ if why.kind() == io::ErrorKind::AddrInUse => "; choose another port".into(),
        _ => String::new(),
    };
    Error::new(ErrorKind::Io, format!("{what}: {why}{advice}"))
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    // Lets a job start again at once on the port of the last. On Windows it would share the port.
    socket.set_reuse_address(cfg!(unix))?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

pub(crate) fn descriptor_limit() -> Option<u64> {
    #[cfg(unix)]
    return rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    #[cfg(not(unix))]
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A socket whose attempt has failed is "not connected" too, like one that is still trying.
    #[test]
    fn a_connection_that_was_refused_says_so() {
        let closed = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        closed.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        let address = closed.local_addr().unwrap().as_socket().unwrap();
        let outcome = TcpStream::connect(address).and_then(|stream| {
            (0..500).try_for_each(|_| {
                assert!(!is_connected(&stream)?);
                std::thread::sleep(Duration::from_millis(10));
                Ok(())
            })
        });
        assert_eq!(outcome.unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
    }
}
