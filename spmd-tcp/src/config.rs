//! The settings of a rank that listens or joins.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use spmd_core::{Error, ErrorKind, Options, Result};

use crate::handshake::MAX_RANKS;
use crate::tls;

/// Whoever is dialled gets a proof of the secret, and can try guesses against it at leisure.
const SHORTEST_TLS_SECRET: usize = 16;

/// How a rank listens or joins.
///
/// ```
/// use spmd_tcp::{Config, Topology};
///
/// let config = Config::default().secret("long and random").topology(Topology::Mesh).rank(3);
/// ```
#[derive(Clone)]
pub struct Config {
    pub(crate) options: Options,
    pub(crate) topology: Topology,
    pub(crate) rank: Option<usize>,
    pub(crate) size: Option<usize>,
    pub(crate) job: Vec<u8>,
    pub(crate) secret: Option<Vec<u8>>,
    pub(crate) liveness: Option<Duration>,
    pub(crate) shared_memory: bool,
    pub(crate) tls: bool,
    allow_unauthenticated: bool,
}

/// Which ranks connect to which.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Topology {
    /// A mesh, in which two ranks that cannot reach each other go through rank 0. It finds that
    /// out within seconds, and logs it.
    #[default]
    Auto,
    /// One connection per rank. Rank 0 passes on every frame between the others.
    Star,
    /// A connection between every two ranks, or an error that names the pair and the address.
    Mesh,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            options: Options::default(),
            topology: Topology::Auto,
            rank: None,
            size: None,
            job: Vec::new(),
            secret: None,
            liveness: Some(Duration::from_secs(60)),
            shared_memory: false,
            tls: false,
            allow_unauthenticated: false,
        }
    }
}

impl Config {
    /// The world's options. Their timeout also bounds dialling and joining.
    #[must_use]
    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// Rank 0's choice holds. The default is [`Topology::Auto`].
    #[must_use]
    pub fn topology(mut self, topology: Topology) -> Self {
        self.topology = topology;
        self
    }

    /// The rank that a joiner asks for. Those that do not ask get the rest, in order of arrival.
    #[must_use]
    pub fn rank(mut self, rank: usize) -> Self {
        self.rank = Some(rank);
        self
    }

    /// The size that a joiner expects. A world of another size rejects it.
    #[must_use]
    pub fn size(mut self, size: usize) -> Self {
        self.size = Some(size);
        self
    }

    /// Names the job and its attempt. Rank 0 rejects a joiner that gives another name, so that
    /// jobs which come to share an address do not mix.
    #[must_use]
    pub fn job(mut self, name: impl AsRef<[u8]>) -> Self {
        self.job = name.as_ref().to_vec();
        self
    }

    /// Both ends of every connection prove that they know it, without sending it. Make it long
    /// and random: whoever sees a handshake can try guesses against it.
    #[must_use]
    pub fn secret(mut self, secret: impl AsRef<[u8]>) -> Self {
        self.secret = Some(secret.as_ref().to_vec());
        self
    }

    /// Lets rank 0 listen beyond loopback without a secret, so that anyone who can reach it can join.
    #[must_use]
    pub fn allow_unauthenticated(mut self, allow: bool) -> Self {
        self.allow_unauthenticated = allow;
        self
    }

    /// A peer whose process or host gives no sign of life for this long is lost. A rank that only
    /// computes is alive. Rank 0's choice holds, and the default is 60 s.
    #[must_use]
    pub fn liveness(mut self, liveness: Option<Duration>) -> Self {
        self.liveness = liveness;
        self
    }

    /// Exchanges frames through shared memory with the ranks of this host that ask for it too. A
    /// pair that cannot share memory uses TCP, and logs why. It takes Linux and the feature `shm`,
    /// and has no effect without them, or in a [`Topology::Star`].
    #[must_use]
    pub fn shared_memory(mut self, shared_memory: bool) -> Self {
        self.shared_memory = shared_memory;
        self
    }

    /// Makes every TCP connection TLS 1.3, joining included. It needs no certificates, because both
    /// ends prove the [secret](Self::secret) inside the channel. It takes the feature `tls`, a
    /// secret of at least 16 bytes, and the same choice on every rank.
    ///
    /// Rank 0 can read what it routes, and shared memory is not encrypted.
    #[must_use]
    pub fn tls(mut self, tls: bool) -> Self {
        self.tls = tls;
        self
    }

    /// The limit on the time without progress while the world forms.
    pub(crate) fn timeout(&self) -> Duration {
        self.options.get_timeout().unwrap_or(Duration::MAX)
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.options.validate()?;
        if self.liveness == Some(Duration::ZERO) {
            return Err(invalid("liveness must be above zero"));
        }
        if self.secret.as_ref().is_some_and(Vec::is_empty) {
            return Err(invalid("the secret must not be empty"));
        }
        if self.tls && !tls::IS_BUILT {
            return Err(invalid(
                "TLS is asked for (Config::tls or SPMD_TLS), but this program was built without \
                 it; turn on the feature `tls` of spmd",
            ));
        }
        if self.tls && self.secret.as_ref().map_or(0, Vec::len) < SHORTEST_TLS_SECRET {
            return Err(invalid(format_args!(
                "TLS needs a secret of at least {SHORTEST_TLS_SECRET} bytes; give every rank the \
                 same random one (Config::secret, SPMD_SECRET or SPMD_SECRET_FILE)"
            )));
        }
        self.size.map_or(Ok(()), check_size)
    }

    pub(crate) fn check_root(&self, addr: SocketAddr, size: usize) -> Result<()> {
        self.check()?;
        check_size(size)?;
        if addr.ip().to_canonical().is_loopback()
            || self.secret.is_some()
            || self.allow_unauthenticated
        {
            return Ok(());
        }
        Err(invalid(format_args!(
            "listening on {addr} would let anyone on the network join; set a secret \
             (Config::secret, SPMD_SECRET or SPMD_SECRET_FILE), or on a network that you trust \
             Config::allow_unauthenticated or SPMD_ALLOW_UNAUTHENTICATED=1"
        )))
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("options", &self.options)
            .field("topology", &self.topology)
            .field("rank", &self.rank)
            .field("size", &self.size)
            .field("job", &String::from_utf8_lossy(&self.job))
            .field("secret", &self.secret.as_ref().map(|_| format_args!("..")))
            .field("allow_unauthenticated", &self.allow_unauthenticated)
            .field("liveness", &self.liveness)
            .field("shared_memory", &self.shared_memory)
            .field("tls", &self.tls)
            .finish()
    }
}

fn check_size(size: usize) -> Result<()> {
    if (1..=MAX_RANKS).contains(&size) {
        return Ok(());
    }
    Err(invalid(format_args!("a world over TCP has 1 to {MAX_RANKS} ranks, not {size}")))
}

pub(crate) fn invalid(message: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}
