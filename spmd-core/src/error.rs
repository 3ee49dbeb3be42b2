//! The error of every call.

use std::any::Any;
use std::fmt::{self, Display};
use std::io;
use std::sync::Arc;

/// The result of a call on a [`World`](crate::World).
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error that a rank's body returns.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call failed. The text says who, in which call, at which line, and what to do.
#[derive(Clone, thiserror::Error)]
#[error("{}{}", .0.cause, .0.context)]
pub struct Error(Arc<Details>);

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rank out of range, a buffer too short for the message, or a bad setting.
    InvalidArgument,
    /// A message past [`Options::max_message`](crate::Options::max_message). The culprit sent it.
    TooLarge,
    /// Ranks disagree on a collective, or a receive asks for another element type than was sent.
    Mismatch,
    /// The call needs the culprit, which has closed its world.
    Left,
    /// The culprit panicked, aborted or returned an error.
    Failed,
    /// The culprit was killed, froze or cannot be reached.
    Lost,
    /// The call made no progress in time, because the culprit has not arrived.
    Timeout,
    /// Ranks wait only for each other.
    Deadlock,
    /// The culprit has sent all that its receiver may hold, and the ranks can get no further.
    PendingCap,
    /// The culprit sent bytes that break the wire format.
    Protocol,
    /// Joining was refused.
    Rejected,
    /// The operating system refused.
    Io,
}

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    culprit: Option<usize>,
    /// The rank that made the mistake, for the kinds that have no culprit.
    origin: Option<usize>,
    /// The same on every rank that learns of the failure.
    cause: String,
    /// What this rank was doing when it learned of it.
    context: String,
}

impl Error {
    /// An error with no culprit, for a transport to return.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        let (cause, context) = (message.to_string(), String::new());
        Self(Arc::new(Details { kind, culprit: None, origin: None, cause, context }))
    }

    /// Puts the blame on a rank of the whole world.
    #[must_use]
    pub fn with_culprit(mut self, rank: usize) -> Self {
        Arc::make_mut(&mut self.0).culprit = Some(rank);
        self
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The rank to blame, numbered as in the whole world even inside a group.
    pub fn culprit(&self) -> Option<usize> {
        self.0.culprit
    }

    pub(crate) fn blaming(rank: usize, kind: ErrorKind, message: impl Display) -> Self {
        Self::new(kind, message).with_culprit(rank)
    }

    #[cold]
    pub(crate) fn protocol(rank: usize, what: impl Display) -> Self {
        let advice = "check that every rank runs the same program, over a sound transport";
        let message = format!("rank {rank} broke the wire format: it sent {what}; {advice}");
        Self::blaming(rank, ErrorKind::Protocol, message)
    }

    #[cold]
    pub(crate) fn too_large(sender: usize, bytes: u64, owner: usize, limit: u64) -> Self {
        let message = format!(
            "rank {sender} has a message of {bytes} bytes, but max_message on rank {owner} is \
             {limit}; send it in parts, or raise Options::max_message"
        );
        Self::blaming(sender, ErrorKind::TooLarge, message)
    }

    pub(crate) fn with_origin(mut self, rank: usize) -> Self {
        Arc::make_mut(&mut self.0).origin = Some(rank);
        self
    }

    /// Adds what this rank was doing, unless the cause says so already.
    pub(crate) fn noticed(mut self, rank: usize, call: impl Display) -> Self {
        let call = call.to_string();
        if !self.0.cause.contains(&call) {
            Arc::make_mut(&mut self.0).context = format!("\n  seen by rank {rank} in {call}");
        }
        self
    }

    pub(crate) fn origin(&self) -> Option<usize> {
        self.0.origin
    }

    pub(crate) fn cause(&self) -> &str {
        &self.0.cause
    }

    pub(crate) fn of_output(error: spmd_profile::OutputError) -> Self {
        let kind = match error {
            spmd_profile::OutputError::UnknownFormat(_) => ErrorKind::InvalidArgument,
            spmd_profile::OutputError::Unwritable(..) => ErrorKind::Io,
        };
        Self::new(kind, error.to_string())
    }
}

/// Reads as prose, since that is what `unwrap` and a `main` that returns it show.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(ErrorKind::Io, error)
    }
}

/// The message of a panic.
pub(crate) fn panic_text(payload: &(dyn Any + Send)) -> &str {
    let text = payload.downcast_ref::<&str>().copied();
    let text = text.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("a value that is not text")
}
