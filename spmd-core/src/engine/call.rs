//! The beginning and end of every call.

use std::fmt::{self, Display};
use std::panic::Location;

use super::Engine;
use crate::transport::Decoder;
use crate::wire::{Record, Signature};
use crate::{Error, ErrorKind, Result, Transport};

/// What the program asked for, and where.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) signature: Signature,
    /// The method's name, unless the signature names a collective.
    pub(crate) name: &'static str,
    pub(crate) location: &'static Location<'static>,
}

/// A call in progress.
pub(crate) struct Call<'w> {
    pub(super) engine: &'w mut Engine,
    pub(super) link: &'w mut dyn Transport,
    /// Apart from the engine, because an `Inbox` needs both at once.
    pub(super) decoder: &'w mut Decoder,
    pub(super) request: Request,
    /// A call that moves messages polls at least once, so a rank that never waits hears of failures.
    pub(super) polled: bool,
}

impl<'w> Call<'w> {
    #[inline]
    pub(crate) fn begin(
        engine: &'w mut Engine,
        link: &'w mut dyn Transport,
        decoder: &'w mut Decoder,
        request: Request,
    ) -> Self {
        engine.health.enter(engine.rank);
        Self { engine, link, decoder, request, polled: false }
    }

    /// Runs the call's work, unless the world has failed. An error from a collective's work fails
    /// the world. One from other work is a refusal, unless that work has failed the world itself.
    #[inline]
    pub(crate) fn run<R>(mut self, work: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        let mut result = self.engine.health.check().and_then(|()| work(&mut self));
        if result.is_ok() && self.request.signature.is_collective() {
            result = self.conclude_collective().and(result);
        }
        self.engine.health.exit();
        result.map_err(|error| self.report(error))
    }

    #[inline]
    pub(crate) fn max_message(&self) -> u64 {
        self.engine.limits.message
    }

    #[cfg(feature = "serde")]
    pub(crate) fn describe(&self) -> String {
        format!("rank {} called {}", self.engine.rank, self.request)
    }

    /// The call in words, with the likeliest reason that it gets nothing from `source`.
    #[cold]
    pub(super) fn describe_wait(&self, source: usize) -> String {
        let Request { signature, .. } = self.request;
        match self.engine.mailbox.any_tag(signature.group, source) {
            Some(tag) if tag != signature.tag && !signature.is_collective() => {
                format!("{} (it holds a message with tag {tag} from rank {source})", self.request)
            }
            _ => self.request.to_string(),
        }
    }

    /// An error in this call's own arguments.
    #[cold]
    pub(crate) fn invalid(&self, problem: impl Display) -> Error {
        self.request.invalid(self.engine.rank, problem)
    }

    #[cold]
    pub(crate) fn too_large(&self, sender: usize, bytes: u64, owner: usize, limit: u64) -> Error {
        too_large(sender, bytes, owner, limit).noticed(self.engine.rank, self.request)
    }

    /// Makes an error the world's failure, unless there is one.
    #[cold]
    pub(crate) fn fail(&mut self, error: Error) -> Error {
        self.engine.health.fail(error)
    }

    #[inline]
    fn conclude_collective(&mut self) -> Result<()> {
        if !self.polled {
            self.poll_once()?;
        }
        self.engine.finish_collective(&self.request)
    }

    #[cold]
    fn report(&mut self, error: Error) -> Error {
        if self.request.signature.is_collective() {
            self.fail(error.clone());
        }
        if !self.engine.health.is_sound() {
            self.end_links();
        }
        self.engine.health.tell(self.engine.rank, self.request).unwrap_or(error)
    }
}

impl Request {
    pub(super) fn record(&self) -> Record {
        Record { signature: self.signature, site: site(self.location) }
    }

    pub(super) fn invalid(&self, rank: usize, problem: impl Display) -> Error {
        let message = format!("rank {rank} called {self}, but {problem}");
        Error::new(ErrorKind::InvalidArgument, message).with_origin(rank)
    }
}

impl Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name {
            "" => write!(f, "{}", self.signature)?,
            name if name.contains("send") || name.contains("recv") => {
                write!(f, "{name}(tag {})", self.signature.tag)?;
            }
            name => f.write_str(name)?,
        }
        write!(f, " at {}", site(self.location))
    }
}

/// `file:line`, without the start of a path that is too long for the wire.
pub(super) fn site(location: &Location<'_>) -> String {
    let file = location.file();
    let shortest = file.len().saturating_sub(crate::wire::MAX_SITE / 2);
    let start = (shortest..).find(|&start| file.is_char_boundary(start)).unwrap_or_default();
    format!("{}:{}", &file[start..], location.line())
}

#[cold]
pub(super) fn too_large(sender: usize, bytes: u64, owner: usize, limit: u64) -> Error {
    let message = format!(
        "rank {sender} has a message of {bytes} bytes, but max_message on rank {owner} is {limit}; \
         send it in parts, or raise Options::max_message"
    );
    Error::blaming(sender, ErrorKind::TooLarge, message)
}
