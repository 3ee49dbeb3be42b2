//! What a frame says about the call that sent it.

use std::any::TypeId;
use std::fmt::{self, Display};

use bytemuck::{Pod, Zeroable};

/// The id of the group of all ranks.
pub(crate) const WHOLE_WORLD: u64 = 0;

/// All that ranks must agree on. A point-to-point message uses the group, tag and element only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Signature {
    pub(crate) group: u64,
    /// Elements in a collective's buffer, where ranks must agree on that.
    pub(crate) count: u64,
    /// A collective's number in its group, from 1. In an offer or a `Grant`, the offer's number.
    pub(crate) sequence: u64,
    /// A message's tag, or a collective's root as a rank of the whole world.
    pub(crate) tag: u32,
    pub(crate) element: Element,
    /// A [`Collective`], or 0.
    pub(crate) collective: u8,
    pub(crate) op: u8,
    /// In a group's collective: the low bits of how many collectives of the whole world the sender
    /// had begun. Ranks need not agree on it. It tells a skipped call from an early departure.
    pub(crate) world_sequence: u16,
    /// In strict mode, hashes of a collective's source line and of the element's name. Else 0.
    pub(crate) fingerprint: [u16; 2],
}

/// A class of type in the top four bits, and its size in the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Element(u32);

/// Whose data a rank needs before it can finish a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    /// Every rank needs all the others.
    All,
    FromRoot,
    ToRoot,
    /// A rank needs those below it.
    Prefix,
}

/// How much of the elements a collective's signature describes.
enum Shows {
    Nothing,
    Type,
    Count,
}

macro_rules! collectives {
    ($($variant:ident: $name:literal, $flow:ident, $shows:ident;)*) => {
        /// A collective travels as its place in this list, counted from 1.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(not(feature = "serde"), allow(dead_code))]
        pub(crate) enum Collective {
            $($variant),*
        }

        const COLLECTIVES: &[(&str, Flow, Shows)] = &[$(($name, Flow::$flow, Shows::$shows)),*];
    };
}

collectives! {
    Barrier: "barrier", All, Nothing;
    AllReduce: "all_reduce", All, Count;
    ReduceScatter: "reduce_scatter", All, Count;
    AllGather: "all_gather", All, Type;
    AllGatherInto: "all_gather_into", All, Count;
    AllToAll: "all_to_all", All, Type;
    AllToAllInto: "all_to_all_into", All, Count;
    ExactSum: "exact_sum", All, Nothing;
    Split: "split", All, Nothing;
    AllGatherValue: "all_gather_value", All, Nothing;
    Scan: "scan", Prefix, Count;
    ExclusiveScan: "exclusive_scan", Prefix, Count;
    Broadcast: "broadcast", FromRoot, Count;
    Reduce: "reduce", ToRoot, Count;
    Gather: "gather", ToRoot, Type;
    Scatter: "scatter", FromRoot, Type;
    BroadcastValue: "broadcast_value", FromRoot, Nothing;
    GatherValue: "gather_value", ToRoot, Nothing;
    ReduceScatterInPlace: "reduce_scatter_in_place", All, Count;
    AllGatherInPlace: "all_gather_in_place", All, Count;
    BroadcastVec: "broadcast_vec", FromRoot, Type;
    GatherParts: "gather_parts", ToRoot, Type;
    AllGatherParts: "all_gather_parts", All, Type;
    AllToAllParts: "all_to_all_parts", All, Type;
    Any: "any", All, Nothing;
    All: "all", All, Nothing;
}

impl Collective {
    #[inline]
    pub(crate) fn code(self) -> u8 {
        self as u8 + 1
    }
}

impl Signature {
    #[inline]
    pub(crate) fn of_message(group: u64, tag: u32, element: Element) -> Self {
        Self { group, tag, element, ..Self::zeroed() }
    }

    #[inline]
    pub(crate) fn is_collective(&self) -> bool {
        self.collective != 0
    }

    /// The name of the collective.
    #[inline]
    pub(crate) fn name(&self) -> &'static str {
        self.entry().map_or("", |&(name, ..)| name)
    }

    #[inline]
    pub(crate) fn flow(&self) -> Option<Flow> {
        self.entry().map(|&(_, flow, _)| flow)
    }

    /// Whether a rank that finishes this collective knows that every rank made the same call.
    #[inline]
    pub(crate) fn is_unanimous(&self) -> bool {
        self.is_collective() && self.flow() == Some(Flow::All)
    }

    #[inline]
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        bytemuck::bytes_of(self) == bytemuck::bytes_of(other) || self.agrees_in_part(other)
    }

    /// Ranks need not agree on every field of a point-to-point message, only on its element.
    #[inline]
    pub(crate) fn has_element_of(&self, other: &Self) -> bool {
        (self.element, self.fingerprint) == (other.element, other.fingerprint)
            || self.has_like_element(other)
    }

    /// Only ranks that are both strict compare fingerprints.
    fn has_like_element(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.fingerprint, other.fingerprint);
        self.element.agrees_with(other.element)
            && (ours == theirs || ours == [0; 2] || theirs == [0; 2])
    }

    fn agrees_in_part(&self, other: &Self) -> bool {
        let Self { element, world_sequence, fingerprint, .. } = *self;
        self.has_element_of(other)
            && *self == Self { element, world_sequence, fingerprint, ..*other }
    }

    /// Whether two collectives hold the same place in the same group's order.
    pub(crate) fn same_place(&self, other: &Self) -> bool {
        (self.group, self.sequence) == (other.group, other.sequence)
    }

    /// Whether this collective comes later in the same group.
    pub(crate) fn is_after(&self, other: &Self) -> bool {
        self.group == other.group && self.sequence > other.sequence
    }

    /// Whether a rank that has begun this many collectives of the whole world has gone past this one.
    pub(crate) fn is_before_world(&self, begun: u64) -> bool {
        match self.group {
            WHOLE_WORLD => begun >= self.sequence,
            _ => (begun as u16).wrapping_sub(self.world_sequence) as i16 > 0,
        }
    }

    #[inline]
    fn entry(&self) -> Option<&'static (&'static str, Flow, Shows)> {
        COLLECTIVES.get(usize::from(self.collective).wrapping_sub(1))
    }
}

/// Describes a collective, as in `reduce(root 2, Sum) on 1000 f64`.
impl Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((name, flow, shows)) = self.entry() else {
            return f.write_str("an unknown collective");
        };
        let rooted = matches!(flow, Flow::FromRoot | Flow::ToRoot);
        let root = rooted.then(|| format!("root {}", self.tag));
        let op = (self.op != 0).then(|| crate::op::name(self.op));
        let arguments: Vec<_> = root.into_iter().chain(op).collect();
        f.write_str(name)?;
        if !arguments.is_empty() {
            write!(f, "({})", arguments.join(", "))?;
        }
        match shows {
            Shows::Nothing => Ok(()),
            Shows::Type => write!(f, " on {}", self.element),
            Shows::Count => write!(f, " on {} {}", self.count, self.element),
        }
    }
}

impl Element {
    const OTHER: u32 = 0;
    const UNSIGNED: u32 = 1;
    const SIGNED: u32 = 2;
    const FLOAT: u32 = 3;
    const SERDE: u32 = 4;
    const SIZE_BITS: u32 = 28;
    const MAX_SIZE: u32 = (1 << Self::SIZE_BITS) - 1;

    pub(crate) const BYTE: Self = Self::new(Self::UNSIGNED, 1);
    /// The bytes of a serialised value.
    #[cfg(feature = "serde")]
    pub(crate) const VALUE: Self = Self::new(Self::SERDE, 1);

    #[inline(always)]
    pub(crate) fn of<E: Pod>() -> Self {
        macro_rules! one_of {
            ($($type:ty),*) => { $(TypeId::of::<E>() == TypeId::of::<$type>())||* };
        }
        let class = if one_of!(f32, f64) {
            Self::FLOAT
        } else if one_of!(u8, u16, u32, u64, u128, usize) {
            Self::UNSIGNED
        } else if one_of!(i8, i16, i32, i64, i128, isize) {
            Self::SIGNED
        } else {
            Self::OTHER
        };
        const { assert!(size_of::<E>() > 0, "an element must not be zero-sized") };
        Self::new(class, size_of::<E>())
    }

    const fn new(class: u32, size: usize) -> Self {
        let size = if size < Self::MAX_SIZE as usize { size as u32 } else { Self::MAX_SIZE };
        Self(class << Self::SIZE_BITS | size)
    }

    /// Primitive types are compared by kind and size, others by size.
    #[inline]
    pub(crate) fn agrees_with(self, other: Self) -> bool {
        let by_size = |a: Self, b: Self| a.class() == Self::OTHER && b.class() != Self::SERDE;
        self == other
            || self.size() == other.size() && (by_size(self, other) || by_size(other, self))
    }

    fn class(self) -> u32 {
        self.0 >> Self::SIZE_BITS
    }

    fn size(self) -> u32 {
        self.0 & Self::MAX_SIZE
    }
}

impl Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = self.size() * 8;
        match self.class() {
            Self::UNSIGNED => write!(f, "u{bits}"),
            Self::SIGNED => write!(f, "i{bits}"),
            Self::FLOAT => write!(f, "f{bits}"),
            Self::SERDE => f.write_str("a serde value"),
            _ => write!(f, "elements of {} bytes", self.size()),
        }
    }
}
