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
    /// How many collectives the group has begun. In an `Offer` or `Grant`, the offer's number.
    pub(crate) sequence: u64,
    /// A message's tag, or a collective's root as a rank of the whole world.
    pub(crate) tag: u32,
    pub(crate) element: Element,
    /// A [`Collective`], or 0.
    pub(crate) collective: u16,
    pub(crate) op: u16,
    pub(crate) padding: u32,
}

/// A class of type in the top four bits, and its size in the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Element(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "serde"), allow(dead_code))]
pub(crate) enum Collective {
    // Up to `AllGatherValue`, no rank finishes before it has heard from all, through others or not.
    Barrier = 1,
    AllReduce,
    ReduceScatter,
    AllGather,
    AllGatherInto,
    AllToAll,
    AllToAllInto,
    ExactSum,
    Split,
    AllGatherValue,
    // From `Broadcast` on, they have a root.
    Scan,
    ExclusiveScan,
    Broadcast,
    Reduce,
    Gather,
    Scatter,
    BroadcastValue,
    GatherValue,
}

/// How much of the elements a collective's signature describes.
enum Shows {
    Nothing,
    Type,
    Count,
}

/// In the order of [`Collective`].
const COLLECTIVES: [(&str, Shows); 18] = [
    ("barrier", Shows::Nothing),
    ("all_reduce", Shows::Count),
    ("reduce_scatter", Shows::Count),
    ("all_gather", Shows::Type),
    ("all_gather_into", Shows::Count),
    ("all_to_all", Shows::Type),
    ("all_to_all_into", Shows::Count),
    ("exact_sum", Shows::Nothing),
    ("split", Shows::Nothing),
    ("all_gather_value", Shows::Nothing),
    ("scan", Shows::Count),
    ("exclusive_scan", Shows::Count),
    ("broadcast", Shows::Count),
    ("reduce", Shows::Count),
    ("gather", Shows::Type),
    ("scatter", Shows::Type),
    ("broadcast_value", Shows::Nothing),
    ("gather_value", Shows::Nothing),
];

impl Signature {
    #[inline]
    pub(crate) fn of_message(group: u64, tag: u32, element: Element) -> Self {
        Self { group, tag, element, ..Self::zeroed() }
    }

    #[inline]
    pub(crate) fn is_collective(&self) -> bool {
        self.collective != 0
    }

    /// Whether a rank that finishes this collective knows that every rank made the same call.
    #[inline]
    pub(crate) fn is_unanimous(&self) -> bool {
        (Collective::Barrier as u16..=Collective::AllGatherValue as u16).contains(&self.collective)
    }

    #[inline]
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        self.element.agrees_with(other.element) && *self == Self { element: self.element, ..*other }
    }

    /// Whether two collectives hold the same place in the same group's order.
    pub(crate) fn same_turn(&self, other: &Self) -> bool {
        (self.group, self.sequence) == (other.group, other.sequence)
    }

    /// Whether this collective comes later in the same group.
    pub(crate) fn is_after(&self, other: &Self) -> bool {
        self.group == other.group && self.sequence > other.sequence
    }
}

/// Describes a collective, as in `reduce(root 2, Sum) on 1000 f64`.
impl Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((name, shows)) = COLLECTIVES.get(usize::from(self.collective.wrapping_sub(1)))
        else {
            return f.write_str("an unknown collective");
        };
        let rooted = self.collective >= Collective::Broadcast as u16;
        let root = rooted.then(|| format!("root {}", self.tag));
        let op = (self.op != 0).then(|| crate::op::name(self.op as u8));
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
