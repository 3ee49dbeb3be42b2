//! The settings of a rank that listens or joins.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use spmd_core::{Error, ErrorKind, Options, Result};

use crate::handshake::{Key, MAX_RANKS};
use crate::lineage::Lineage;
use crate::secret::Secret;

/// Whoever is dialled gets a proof of the secret, and can try guesses against it at leisure.
const SHORTEST_TLS_SECRET: usize = 16;

/// How a rank listens or joins.
///
/// ```
/// # mod spmd { pub use spmd_tcp as tcp; }
/// use spmd::tcp::{Config, Topology};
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
    /// `None` for a process that remembers no earlier world.
    pub(crate) lineage: Option<Lineage>,
    secret: Option<Secret>,
    pub(crate) liveness: Option<Duration>,
    pub(crate) shared_memory: bool,
    /// `None` encrypts all but loopback.
    pub(crate) tls: Option<bool>,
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
            lineage: None,
            secret: None,
            liveness: Some(Duration::from_secs(60)),
            shared_memory: false,
            tls: None,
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

    #[doc(hidden)]
    #[must_use]
    pub fn lineage(mut self, lineage: &Lineage) -> Self {
        self.lineage = Some(lineage.clone());
        self
    }

    /// Both ends of every connection prove that they know it, without sending it. Make it long
    /// and random: whoever a rank dials can try guesses against it.
    ///
    /// The default is the user's own, in the file `spmd/secret` in `$XDG_CONFIG_HOME` or
    /// `~/.config`. It is made at first use, and refused if other users may read it. Hosts that share
    /// no home need a copy of it.
    #[must_use]
    pub fn secret(mut self, secret: impl AsRef<[u8]>) -> Self {
        self.secret = Some(Secret::given(secret.as_ref()));
        self
    }

    /// Reads the [secret](Self::secret) from a file of up to 64 KiB. White space around its text does
    /// not count, nor does a byte order mark.
    pub fn secret_file(mut self, path: impl AsRef<Path>) -> Result<Self> {
        self.secret = Some(Secret::from_file(path.as_ref())?);
        Ok(self)
    }

    /// Uses no secret unless one is given, so that anyone who can reach rank 0 can join, or pose as it.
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

    /// By default every TCP connection that is not on loopback is TLS 1.3, joining included. It needs
    /// no certificates, because both ends prove the [secret](Self::secret) inside the channel.
    ///
    /// `true` encrypts loopback too, and takes a secret of at least 16 bytes. `false` is for a network
    /// that you trust, and every rank must ask for it. On a processor that the built-in cryptography
    /// cannot use, TLS takes the feature `tls`.
    ///
    /// Rank 0 can read what it routes, and shared memory is not encrypted.
    #[must_use]
    pub fn tls(mut self, tls: bool) -> Self {
        self.tls = Some(tls);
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
        if self.secret.as_ref().is_some_and(|secret| secret.len() == 0) {
            return Err(invalid("the secret must not be empty"));
        }
        if self.secret.is_some() || self.allow_unauthenticated {
            self.check_length(self.secret.as_ref())?;
        }
        self.size.map_or(Ok(()), check_size)
    }

    pub(crate) fn check_root(&self, size: usize) -> Result<()> {
        self.check()?;
        check_size(size)
    }

    /// Whether this rank proves no secret, and asks for none.
    pub(crate) fn is_open(&self) -> bool {
        self.secret.is_none() && self.allow_unauthenticated
    }

    /// The key of this rank's handshakes. It may have to make the user's secret file.
    pub(crate) fn key(&self) -> Result<Key> {
        match &self.secret {
            Some(secret) => Ok(secret.key()),
            None if self.allow_unauthenticated => Ok(Key::new(None)),
            None => {
                let own = Secret::own()?;
                self.check_length(Some(&own)).map(|()| own.key())
            }
        }
    }

    fn check_length(&self, secret: Option<&Secret>) -> Result<()> {
        if self.tls != Some(true) || secret.map_or(0, Secret::len) >= SHORTEST_TLS_SECRET {
            return Ok(());
        }
        Err(invalid(format_args!(
            "Config::tls(true) and SPMD_TLS=on need a secret of at least {SHORTEST_TLS_SECRET} \
             bytes; give every rank the same random one (Config::secret or SPMD_SECRET_FILE)"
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
