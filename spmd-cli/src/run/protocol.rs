//! What the launcher and a [host](super::host) tell each other, directly or through ssh.

use std::ffi::OsString;
use std::io;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::os::{Exit, Signal};

/// Raise this with any change to the types here or in `remote::link`.
pub(super) const VERSION: u32 = 1;

/// How a host is to start ranks, in every attempt at the job.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Program {
    pub(super) path: OsString,
    pub(super) arguments: Vec<OsString>,
    /// What the ranks get beside the host's own variables.
    pub(super) variables: Vec<(OsString, OsString)>,
    /// The number of ranks on all hosts.
    pub(super) size: usize,
    pub(super) flow: Flow,
    /// Whether a rank may have to be replaced while the others run on.
    pub(super) respawns: bool,
}

/// How the ranks' output reaches the launcher's streams.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Flow {
    /// The ranks inherit them.
    Direct,
    Bytes,
    Lines {
        out_is_terminal: bool,
        err_is_terminal: bool,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Order {
    /// Kills what is left of the last attempt, and begins the one with this number. The answer is
    /// [`News::Ready`].
    Begin(u64),
    /// Holds a port for rank 0, on the first of these addresses that the host has, or else on all.
    /// The answer is [`News::Reserved`].
    Reserve(Vec<IpAddr>),
    /// Starts a rank, and kills what is left of its last process. [`News::NotStarted`] follows, or
    /// else one [`News::Exited`] and a [`News::Drained`] for each stream.
    Spawn {
        rank: usize,
        variables: Vec<(String, String)>,
    },
    Signal(Signal),
    /// Asks every rank to end.
    Terminate,
    Kill,
    KillRank(usize),
    /// Ends each stream after what its pipe holds, even if some stray process keeps the pipe open.
    Drain,
    /// Says yes to a [`Report::Asks`].
    Confirm {
        rank: usize,
        dead: Vec<usize>,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum News {
    Ready(Whereabouts),
    Reserved {
        ip: Option<IpAddr>,
        port: u16,
    },
    /// The host could not do its own part.
    Unable(String),
    /// `code` is what the launcher is to exit with.
    NotStarted {
        rank: usize,
        code: u8,
        why: String,
    },
    Reported(usize, Report),
    Exited(usize, Exit),
    /// All that the rank has put on one of its streams is written, or cannot be.
    Drained(usize),
}

impl News {
    /// The rank that this is about, followed by the others that it names.
    pub(super) fn ranks(&self) -> Vec<usize> {
        match *self {
            Self::Ready(_) | Self::Reserved { .. } | Self::Unable(_) => Vec::new(),
            Self::Reported(rank, Report::Blames(other)) => vec![rank, other],
            Self::Reported(rank, Report::Recovered(ref others) | Report::Asks(ref others)) => {
                [&[rank], &others[..]].concat()
            }
            Self::NotStarted { rank, .. }
            | Self::Reported(rank, _)
            | Self::Exited(rank, _)
            | Self::Drained(rank) => vec![rank],
        }
    }
}

/// What a host knows of how it can be reached.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Whereabouts {
    pub(super) name: String,
    pub(super) ssh: Option<SshEnds>,
}

/// The two ends of the ssh connection, as the host sees them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct SshEnds {
    pub(super) client: IpAddr,
    pub(super) server: IpAddr,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Stream {
    Out,
    Err,
}

/// Takes what a host's threads have for the launcher. Both calls may wait.
pub(super) trait Listener: Send + Sync {
    fn tell(&self, attempt: u64, news: News);

    /// Returns when the bytes have reached the launcher's stream. No bytes mean the stream's end.
    fn write(&self, rank: usize, stream: Stream, bytes: &[u8]) -> io::Result<()>;
}

/// What the library says of a rank.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Report {
    Joining,
    Joined,
    Closed,
    Blames(usize),
    /// The rank's world goes on without these ranks.
    Recovered(Vec<usize>),
    /// The rank could go on if it knew that these ranks are dead.
    Asks(Vec<usize>),
    /// The rank's world has failed, or could not start. `kind` is the name of an `ErrorKind`.
    Sees {
        kind: String,
        text: String,
    },
}

impl Report {
    /// Describes the failure, if this report is of one that lies between ranks and not with one.
    pub(super) fn collective_fault(&self) -> Option<&'static str> {
        match self {
            Self::Sees { kind, .. } if kind == "Mismatch" => Some("the ranks' calls do not match"),
            Self::Sees { kind, .. } if kind == "Deadlock" => Some("the ranks are deadlocked"),
            _ => None,
        }
    }
}
