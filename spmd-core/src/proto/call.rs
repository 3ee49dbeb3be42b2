//! What the program asked for, and where.

use std::fmt::{self, Display};
use std::hash::BuildHasher;
use std::panic::Location;

use rustc_hash::FxBuildHasher;

use crate::error::{Error, ErrorKind};
use crate::wire::{Record, Signature, site};

/// The identity that every send, receive and collective carries.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub(crate) signature: Signature,
    pub(crate) method: &'static Method,
    pub(crate) location: &'static Location<'static>,
    pub(crate) element_name: fn() -> &'static str,
}

/// How a call reads in an error.
pub(crate) enum Method {
    /// The signature says it all.
    Collective,
    /// The name and the tag.
    Tagged(&'static str),
    Named(&'static str),
}

impl Call {
    #[inline]
    pub(crate) fn name(&self) -> &'static str {
        match self.method {
            Method::Collective => self.signature.name(),
            Method::Tagged(name) | Method::Named(name) => name,
        }
    }

    pub(crate) fn record(&self) -> Record {
        let site = match (site(self.location), (self.element_name)()) {
            (site, name) if name.is_empty() || self.signature.fingerprint == [0; 2] => site,
            (site, name) => format!("{site}, with the type {name}"),
        };
        Record { signature: self.signature, site }
    }

    /// What strict ranks compare besides a signature: the element's name, and a collective's line.
    #[cold]
    pub(crate) fn fingerprint(line: Option<&Location<'_>>, element_name: &str) -> [u16; 2] {
        let line = line.map(|location| (location.file(), location.line()));
        let hashes = [FxBuildHasher.hash_one(line), FxBuildHasher.hash_one(element_name)];
        hashes.map(|hash| (hash % u64::from(u16::MAX)) as u16 + 1)
    }

    /// An error in this call's own arguments.
    #[cold]
    pub(crate) fn invalid(&self, rank: usize, problem: impl Display) -> Error {
        let message = format!("rank {rank} called {self}, but {problem}");
        Error::new(ErrorKind::InvalidArgument, message).with_origin(rank)
    }

    #[cold]
    pub(crate) fn changed_buffer(&self, rank: usize) -> Error {
        self.invalid(rank, "its buffer changed length in flight; as_ref and as_mut must keep it")
    }

    /// A receive of bytes with that tag, in the whole world.
    #[cfg(test)]
    pub(crate) fn tagged(tag: u32) -> Self {
        let signature = Signature::of_message(0, tag, crate::wire::Element::BYTE);
        let (method, location) = (&Method::Tagged("recv"), Location::caller());
        Self { signature, method, location, element_name: || "u8" }
    }

    /// The collective in that place of the whole world's order.
    #[cfg(test)]
    pub(crate) fn collective(kind: crate::wire::Collective, sequence: u64) -> Self {
        let call = Self::tagged(0);
        let signature = Signature { collective: kind.code(), sequence, ..call.signature };
        Self { signature, method: &Method::Collective, ..call }
    }
}

impl Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.method {
            Method::Collective => write!(f, "{}", self.signature)?,
            Method::Tagged(name) => write!(f, "{name}(tag {})", self.signature.tag)?,
            Method::Named(name) => f.write_str(name)?,
        }
        write!(f, " at {}", site(self.location))
    }
}
