//! Turns a call's arguments into its identity, and checks the ranks that it names.

use std::panic::Location;

use bytemuck::Pod;

use crate::endpoint::Handle;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::proto::{Call, Method};
use crate::wire::{Collective, Element, Signature, WHOLE_WORLD};

/// What ranks must agree on in a call, besides its group and its place in that group's order.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    method: &'static Method,
    signature: Signature,
    describe_element: fn() -> String,
    root: Option<usize>,
}

impl Terms {
    /// For a call that is not collective.
    #[inline]
    pub(super) fn of(method: &'static Method, tag: u32) -> Self {
        let signature = Signature::of_message(WHOLE_WORLD, tag, Element::BYTE);
        Self { method, signature, describe_element: String::new, root: None }
    }

    #[inline]
    pub(super) fn collective(kind: Collective) -> Self {
        let mut terms = Self::of(&Method::Collective, 0);
        terms.signature.collective = kind.code();
        terms
    }

    #[inline]
    pub(super) fn element<E: Pod>(mut self) -> Self {
        (self.signature.element, self.describe_element) =
            (Element::of::<E>(), Element::describe::<E>);
        self
    }

    #[cfg(feature = "serde")]
    pub(super) fn value(mut self) -> Self {
        self.signature.element = Element::VALUE;
        self
    }

    /// For a buffer that has the same length on every rank.
    #[inline]
    pub(super) fn on<E: Pod>(mut self, buffer: &[E]) -> Self {
        self.signature.count = buffer.len() as u64;
        self.element::<E>()
    }

    #[inline]
    pub(super) fn op(mut self, code: u8) -> Self {
        self.signature.op = code;
        self
    }

    #[inline]
    pub(super) fn tag(mut self, tag: u32) -> Self {
        self.signature.tag = tag;
        self
    }

    #[inline]
    pub(super) fn root(self, root: usize) -> Self {
        Self { root: Some(root), ..self }
    }

    /// The call at the caller's line. A collective has yet to get its place in its group's order.
    #[inline(always)]
    #[track_caller]
    pub(super) fn call(&self, handle: &Handle) -> Call {
        self.call_at(handle, Location::caller())
    }

    #[inline(always)]
    pub(super) fn call_at(&self, handle: &Handle, location: &'static Location<'static>) -> Call {
        let Self { method, mut signature, describe_element, root } = *self;
        signature.group = handle.group.id();
        if let Some(root) = root {
            signature.tag = handle.group.member(root).try_into().unwrap_or(u32::MAX);
        }
        Call { signature, method, location, describe_element }
    }

    #[inline]
    pub(super) fn check_root(&self, call: &Call, group: &Group) -> Result<()> {
        self.root.map_or(Ok(()), |root| resolve(call, group, "root", root).map(drop))
    }
}

/// The world's number for a rank that the program has named as its `role`.
#[inline]
pub(super) fn resolve(call: &Call, group: &Group, role: &str, rank: usize) -> Result<usize> {
    #[cold]
    fn out_of_range(call: &Call, group: &Group, role: &str, rank: usize) -> Error {
        let whose = if group.id() == WHOLE_WORLD { "world" } else { "group" };
        let last = group.size() - 1;
        let problem =
            format_args!("{role} {rank} is out of range: the {whose} has ranks 0 to {last}");
        call.invalid(group.member(group.rank()), problem)
    }
    if rank < group.size() {
        Ok(group.member(rank))
    } else {
        Err(out_of_range(call, group, role, rank))
    }
}
