//! The settings of one rank.

use std::path::PathBuf;
use std::time::Duration;

use spmd_profile::Outputs;

use crate::error::{Error, ErrorKind, Result};
use crate::wire::Limits;

/// A rank's timeout and limits. Ranks may differ: a sender obeys the receiver's limits.
///
/// A zero limit or duration is refused when the world starts, with
/// [`InvalidArgument`](ErrorKind::InvalidArgument).
///
/// ```
/// # use spmd_core::Options;
/// use std::time::Duration;
///
/// let options = Options::default().timeout(Some(Duration::from_secs(30))).max_pending(64);
/// ```
#[derive(Clone, Debug)]
pub struct Options {
    /// `None` until it is set, because the default depends on how the world starts.
    timeout: Option<Option<Duration>>,
    limits: Limits,
    warn_after: Option<Duration>,
    strict: bool,
    recoverable: bool,
    outputs: Outputs,
}

impl Default for Options {
    fn default() -> Self {
        let limits = Limits { message: 16 << 30, pending: 4096, pending_bytes: 64 << 20 };
        Self {
            timeout: None,
            limits,
            warn_after: Some(Duration::from_secs(60)),
            strict: false,
            recoverable: false,
            outputs: Outputs::default(),
        }
    }
}

impl Options {
    /// The longest wait with no progress, in dialling, joining and every call. `None` waits for
    /// ever. The default is 10 minutes, and none where all ranks are threads of one launch.
    #[must_use]
    pub fn timeout(mut self, timeout: Option<Duration>) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// The largest message, or part of a gather, scatter or all-to-all, in bytes. The default is
    /// 16 GiB.
    #[must_use]
    pub fn max_message(mut self, bytes: u64) -> Self {
        self.limits.message = bytes;
        self
    }

    /// How many unreceived messages this rank holds from one peer. The default is 4096.
    #[must_use]
    pub fn max_pending(mut self, messages: usize) -> Self {
        self.limits.pending = messages as u64;
        self
    }

    /// How many unreceived bytes this rank holds from one peer. The default is 64 MiB.
    #[must_use]
    pub fn max_pending_bytes(mut self, bytes: u64) -> Self {
        self.limits.pending_bytes = bytes;
        self
    }

    /// How long a call may make no progress before it warns, and says which rank it waits for. It
    /// then keeps waiting. The default is 60 s, and `None` never warns.
    ///
    /// Warnings go to [`log`], or to standard error if the program has no logger. A job warns once
    /// for one stall, and each warning doubles the time for that source line.
    #[must_use]
    pub fn warn_after(mut self, wait: Option<Duration>) -> Self {
        self.warn_after = wait;
        self
    }

    /// Makes a [`Mismatch`](ErrorKind::Mismatch) of two things that are legal but often mistakes:
    /// one collective called from different source lines, and closing with a message unreceived.
    /// The default is off.
    ///
    /// Lines are compared between ranks that both have it on.
    #[must_use]
    pub fn strict(mut self, strict: bool) -> Self {
        self.strict = strict;
        self
    }

    /// Lets the world go on after it has lost a rank, with [`World::recover`](crate::World::recover).
    /// Every rank needs this setting. The default is off, and the first failure then stands for ever.
    #[must_use]
    pub fn recoverable(mut self, recoverable: bool) -> Self {
        self.recoverable = recoverable;
        self
    }

    /// Records calls, bytes, time and waiting for each source line, for
    /// [`World::profile`](crate::World::profile). The default is off.
    #[must_use]
    pub fn profile(mut self, record: bool) -> Self {
        self.outputs.profile = record;
        self
    }

    /// Has rank 0 print the whole job's profile on standard error, as `SPMD_PROFILE=on` does. Every
    /// rank needs this setting. Rank 0 then stays in `close` until the others have closed.
    #[must_use]
    pub fn print_profile(mut self, print: bool) -> Self {
        self.outputs.table = print;
        self
    }

    /// Has rank 0 write a timeline of the whole job to a `.json` or `.svg` file, as `SPMD_TRACE`
    /// does. Every rank needs this setting.
    ///
    /// The ranks then wait for each other for up to 2 s at the start, to align their clocks, and
    /// rank 0 stays in `close` until the others have closed.
    #[must_use]
    pub fn trace(mut self, file: Option<PathBuf>) -> Self {
        self.outputs.trace = file;
        self
    }

    /// The timeout, for a backend to obey while it connects.
    pub fn get_timeout(&self) -> Option<Duration> {
        self.timeout.unwrap_or(Some(Duration::from_secs(600)))
    }

    /// The most bytes of frames that one honest peer has under way to a rank with these options.
    /// A transport that buffers this much per peer never makes a sender wait for a busy receiver.
    pub fn max_in_flight(&self) -> u64 {
        self.limits.in_flight()
    }

    /// Refuses a zero limit or duration, or a timeline of no known format, so that a backend can do
    /// so before it connects.
    pub fn validate(&self) -> Result<()> {
        let settings = [
            ("timeout", self.get_timeout() == Some(Duration::ZERO)),
            ("warn_after", self.warn_after == Some(Duration::ZERO)),
            ("max_message", self.limits.message == 0),
            ("max_pending", self.limits.pending == 0),
            ("max_pending_bytes", self.limits.pending_bytes == 0),
        ];
        match settings.iter().find(|(_, zero)| *zero) {
            Some((name, _)) => {
                Err(Error::new(ErrorKind::InvalidArgument, format!("{name} must be above zero")))
            }
            None => self.outputs.validate().map_err(Error::of_output),
        }
    }

    /// Threads share their fate, and a debugger may hold one for as long as it likes.
    pub(crate) fn in_process(mut self) -> Self {
        self.timeout.get_or_insert(None);
        self
    }

    pub(crate) fn get_warn_after(&self) -> Option<Duration> {
        self.warn_after
    }

    pub(crate) fn is_recoverable(&self) -> bool {
        self.recoverable
    }

    pub(crate) fn is_strict(&self) -> bool {
        self.strict
    }

    pub(crate) fn outputs(&self) -> &Outputs {
        &self.outputs
    }

    pub(crate) fn limits(&self) -> Limits {
        self.limits
    }
}
