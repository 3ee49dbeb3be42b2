//! Holds a port for rank 0.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

/// A free port, which is bound but not listened on.
///
/// The system gives a bound port to no other request for a free one, so there is no moment at which
/// another job could get it, yet rank 0 may bind it too. Linux allows that when both sockets set
/// `SO_REUSEADDR`; macOS and Windows when the second address is more specific than the first.
pub(super) struct Port {
    /// The address that it is held on, or `None` for all.
    pub(super) ip: Option<IpAddr>,
    pub(super) number: u16,
    _socket: Socket,
}

impl Port {
    /// Takes a port on the first of these addresses that this host has, or else on all.
    pub(super) fn reserve(candidates: &[IpAddr]) -> io::Result<Self> {
        let is_own = |ip: &IpAddr| bind(*ip).is_ok();
        let ip = candidates.iter().copied().find(is_own);
        let socket = bind(ip.filter(|_| IS_LINUX).unwrap_or(Ipv4Addr::UNSPECIFIED.into()))?;
        let number = socket.local_addr()?.as_socket().expect("an IP socket").port();
        Ok(Self { ip, number, _socket: socket })
    }
}

const IS_LINUX: bool = cfg!(any(target_os = "linux", target_os = "android"));

fn bind(ip: IpAddr) -> io::Result<Socket> {
    let address = SocketAddr::new(ip, 0);
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(IS_LINUX)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

    #[test]
    fn rank_0_can_listen_on_the_reserved_port_more_than_once() {
        let port = Port::reserve(&[LOOPBACK]).unwrap();
        let address = (port.ip.unwrap(), port.number);
        for _ in 0..2 {
            let listener = TcpListener::bind(address).unwrap();
            let client = TcpStream::connect(address).unwrap();
            assert_eq!(listener.accept().unwrap().1, client.local_addr().unwrap());
        }
    }

    #[test]
    fn a_reserved_port_is_not_given_out_again() {
        // Drawn freely from the 14,000 that Linux uses for this, two would be equal 99% of the time.
        let held: Vec<_> = (0..if cfg!(target_os = "linux") { 400 } else { 100 })
            .map(|_| Port::reserve(&[LOOPBACK]).unwrap())
            .collect();
        let ports: std::collections::HashSet<_> = held.iter().map(|port| port.number).collect();
        assert_eq!(ports.len(), held.len());
    }
}
