//! What the program asked for, and where.

use std::fmt::{self, Display};
use std::hash::BuildHasher;
use std::panic::Location;

use rustc_hash::FxBuildHasher;

use crate::error::{Error, ErrorKind};
use crate::wire::{Element, Record, Signature, Site, WHOLE_WORLD, site};

/// The identity that every send, receive and collective carries.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub(crate) signature: Signature,
    pub(crate) method: &'static Method,
    pub(crate) location: &'static Location<'static>,
    /// For an element type that is not primitive.
    pub(crate) describe_element: fn() -> String,
}

/// How a call reads in an error.
pub(crate) enum Method {
    /// The signature says it all.
    Collective,
    /// The name and the tag.
    Tagged(&'static str),
    Named(&'static str),
}

/// What stands for the latest source lines in signatures. Hashing a path anew would take a tenth of
/// a barrier's instructions.
#[derive(Default)]
pub(crate) struct LineHashes([Option<(&'static Location<'static>, u32)>; 16]);

impl LineHashes {
    #[inline]
    pub(crate) fn of(&mut self, location: &'static Location<'static>) -> u32 {
        #[cold]
        fn hash(location: &Location<'_>) -> u32 {
            FxBuildHasher.hash_one((location.file().as_bytes(), location.line())) as u32
        }
        let place = std::ptr::from_ref(location).addr() / size_of_val(location) % self.0.len();
        match self.0[place] {
            Some((known, hash)) if std::ptr::eq(known, location) => hash,
            _ => self.0[place].insert((location, hash(location))).1,
        }
    }
}

impl Call {
    /// A call at the caller's line that moves no message.
    #[inline]
    #[track_caller]
    pub(crate) fn named(method: &'static Method) -> Self {
        let signature = Signature::of_message(WHOLE_WORLD, 0, Element::BYTE);
        Self { signature, method, location: Location::caller(), describe_element: String::new }
    }

    /// The same call, if it has no place in a group's order of collectives.
    pub(crate) fn outside_order(mut self) -> Self {
        self.signature.sequence = 0;
        self
    }

    /// Whether it is a collective that has its place in its group's order.
    pub(crate) fn is_in_order(&self) -> bool {
        self.signature.sequence > 0
    }

    #[inline]
    pub(crate) fn name(&self) -> &'static str {
        match self.method {
            Method::Collective => self.signature.name(),
            Method::Tagged(name) | Method::Named(name) => name,
        }
    }

    pub(crate) fn record(&self) -> Record {
        let site = Site { line: site(self.location), element: self.element_name() };
        Record { signature: self.signature, site }
    }

    pub(crate) fn element_name(&self) -> String {
        self.signature.element.name(self.describe_element)
    }

    /// An error in this call's own arguments.
    #[cold]
    pub(crate) fn invalid(&self, rank: usize, problem: impl Display) -> Error {
        let message = format!("rank {rank} called {self}, but {problem}");
        Error::new(ErrorKind::InvalidArgument, message).with_origin(rank)
    }

    /// The system has refused the memory for a result of that size.
    #[cold]
    pub(crate) fn out_of_memory(&self, rank: usize, bytes: u64) -> Error {
        let message = format!(
            "rank {rank} has no memory for {bytes} bytes in {self}; raise its limit on memory, \
             or move the data in parts"
        );
        Error::new(ErrorKind::Io, message).with_origin(rank)
    }

    /// A receive of bytes with that tag, in the whole world.
    #[cfg(test)]
    pub(crate) fn tagged(tag: u32) -> Self {
        let signature = Signature::of_message(0, tag, Element::BYTE);
        let (method, location) = (&Method::Tagged("recv"), Location::caller());
        Self { signature, method, location, describe_element: String::new }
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
            Method::Collective => f.write_str(&self.signature.describe(self.describe_element))?,
            Method::Tagged(name) => write!(f, "{name}(tag {})", self.signature.tag)?,
            Method::Named(name) => f.write_str(name)?,
        }
        write!(f, " at {}", site(self.location))
    }
}
