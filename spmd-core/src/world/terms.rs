//! Turns a call's arguments into its identity, and checks the ranks that it names.

use std::any::type_name;
use std::panic::Location;

use bytemuck::Pod;

use crate::driver::{Driver, DriverOf};
use crate::error::{Error, Result};
use crate::group::Group;
use crate::proto::{Call, Method};
use crate::wire::{Collective, Element, Signature, WHOLE_WORLD};

/// What ranks must agree on in a call, besides its group and its place in that group's order.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    method: &'static Method,
    signature: Signature,
    element_name: fn() -> &'static str,
    root: Option<usize>,
}

impl Terms {
    /// For a call that is not collective.
    #[inline]
    pub(super) fn of(method: &'static Method, tag: u32) -> Self {
        let signature = Signature::of_message(WHOLE_WORLD, tag, Element::BYTE);
        Self { method, signature, element_name: || "", root: None }
    }

    #[inline]
    pub(super) fn collective(kind: Collective) -> Self {
        let mut terms = Self::of(&Method::Collective, 0);
        terms.signature.collective = kind.code();
        terms
    }

    #[inline]
    pub(super) fn element<E: Pod>(mut self) -> Self {
        (self.signature.element, self.element_name) = (Element::of::<E>(), type_name::<E>);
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
    pub(super) fn root(self, root: usize) -> Self {
        Self { root: Some(root), ..self }
    }

    /// The call at the caller's line. A collective takes the next place in its group's order.
    #[inline(always)]
    #[track_caller]
    pub(super) fn call<T: ?Sized>(&self, driver: &DriverOf<T>, group: &Group) -> Call {
        self.call_at(driver, group, Location::caller())
    }

    #[inline(always)]
    pub(super) fn call_at<T: ?Sized>(
        &self,
        driver: &DriverOf<T>,
        group: &Group,
        location: &'static Location<'static>,
    ) -> Call {
        let Self { method, mut signature, element_name, root } = *self;
        signature.group = group.id();
        if signature.is_collective() {
            signature.sequence = group.begin_collective();
            if group.id() != WHOLE_WORLD {
                signature.world_sequence = driver.engine().groups().world().begun() as u16;
            }
        }
        if let Some(root) = root {
            signature.tag = group.member(root).try_into().unwrap_or(u32::MAX);
        }
        if driver.is_strict() {
            let line = signature.is_collective().then_some(location);
            signature.fingerprint = Call::fingerprint(line, element_name());
        }
        Call { signature, method, location, element_name }
    }

    #[inline]
    pub(super) fn check_root(&self, call: (&Call, &Group)) -> Result<()> {
        self.root.map_or(Ok(()), |root| resolve(call, "root", root).map(drop))
    }
}

/// The world's number for a rank that the program has named as its `role`.
#[inline]
pub(super) fn resolve((call, group): (&Call, &Group), role: &str, rank: usize) -> Result<usize> {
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

/// Another world's group fails this one.
pub(super) fn check_owner(driver: &mut Driver<'_>, call: &Call, group: &Group) -> Result<()> {
    if driver.engine().groups().owns(group) {
        return Ok(());
    }
    let problem = "with a group of another world; a group belongs to the world whose split made it, \
                   and is void after a recovery";
    let error = call.invalid(driver.engine().rank(), problem);
    Err(driver.engine_mut().fail(error))
}
