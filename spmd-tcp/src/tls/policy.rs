//! Which of a rank's TCP connections are encrypted.
//!
//! | The rank's setting | Dials with TLS | Accepts TLS | Accepts clear text |
//! |---|---|---|---|
//! | None | Unless on loopback | Always | On loopback |
//! | On | Always | Always | Never |
//! | Off | Never | Never | Always |
//!
//! A forwarded port is loopback for only one of its two ends. So a rank with no setting takes TLS on
//! loopback too, and dials with it once it has been asked to.

use std::net::SocketAddr;

use spmd_core::Result;

use super::endpoint::Endpoint;
use super::provider;
use super::session::Session;
use crate::config::invalid;
use crate::socket;

pub(crate) struct Policy {
    setting: Option<bool>,
    /// Whether a peer on loopback has refused clear text.
    was_asked: bool,
    /// It is made at first use, so a job on loopback runs no cryptography but its proofs.
    endpoint: Option<Endpoint>,
}

impl Policy {
    pub(crate) fn new(setting: Option<bool>) -> Self {
        Self { setting, was_asked: false, endpoint: None }
    }

    /// Fails if connections to a socket with that address need TLS, and this rank has none.
    pub(crate) fn check_listener(&mut self, own: SocketAddr) -> Result<()> {
        if self.setting.unwrap_or(!own.ip().to_canonical().is_loopback()) {
            self.endpoint()?;
        }
        Ok(())
    }

    /// The session for a connection to `peer`, unless it is to be in the clear.
    pub(crate) fn dial(&mut self, peer: SocketAddr) -> Result<Option<Session>> {
        if !self.setting.unwrap_or(self.was_asked || !is_loopback(peer)) {
            return Ok(None);
        }
        self.endpoint()?.dial().map(Some).map_err(|why| socket::refused("cannot start TLS", &why))
    }

    /// The same for a connection from `peer`, whose first byte shows whether it `speaks_tls`.
    pub(crate) fn accept(&mut self, peer: SocketAddr, speaks_tls: bool) -> Result<Option<Session>> {
        if !self.setting.unwrap_or(speaks_tls || !is_loopback(peer)) {
            return Ok(None);
        }
        self.endpoint()?.accept().map(Some).map_err(|why| socket::refused("cannot start TLS", &why))
    }

    /// Notes that a peer has refused clear text, and says whether dialling it again will use TLS.
    pub(crate) fn upgrade(&mut self) -> bool {
        self.was_asked = true;
        self.setting.is_none()
    }

    fn endpoint(&mut self) -> Result<&Endpoint> {
        let endpoint = match self.endpoint.take() {
            Some(endpoint) => endpoint,
            None => Endpoint::new(provider::best().ok_or_else(|| invalid(NO_CRYPTOGRAPHY))?)
                .map_err(|why| socket::refused("cannot set up TLS", &why))?,
        };
        Ok(self.endpoint.insert(endpoint))
    }
}

const NO_CRYPTOGRAPHY: &str = "this rank needs TLS, but its processor lacks the instructions of the \
    built-in cryptography; build with spmd's feature `tls`, which takes a C compiler, or on a network \
    that you trust give every rank SPMD_TLS=off or Config::tls(false)";

/// Dialling the unspecified address reaches loopback too.
fn is_loopback(peer: SocketAddr) -> bool {
    let ip = peer.ip().to_canonical();
    ip.is_loopback() || ip.is_unspecified()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clear_text_is_only_for_loopback_or_a_rank_that_asks_for_it() {
        let near = ["127.0.1.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"].map(|peer| (peer, true));
        let far = ["192.0.2.1:1", "[2001:db8::1]:1", "[::ffff:192.0.2.1]:1"].map(|it| (it, false));
        for (peer, is_near) in near.into_iter().chain(far) {
            let peer = peer.parse().unwrap();
            for (setting, in_clear) in [(None, is_near), (Some(true), false), (Some(false), true)] {
                let mut policy = Policy::new(setting);
                assert_eq!(policy.dial(peer).unwrap().is_none(), in_clear);
                assert_eq!(policy.accept(peer, false).unwrap().is_none(), in_clear);
                assert_eq!(policy.accept(peer, true).unwrap().is_none(), setting == Some(false));
            }
        }
    }
}
