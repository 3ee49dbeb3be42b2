//! What a frame says about the call that sent it.

use bytemuck::{Pod, Zeroable};

use super::element::Element;

/// The id of the group of all ranks.
pub(crate) const WHOLE_WORLD: u64 = 0;

/// All that ranks must agree on. A point-to-point message uses the group, tag and element only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Signature {
    pub(crate) group: u64,
    /// Elements in a collective's buffer, where ranks must agree on that.
    pub(crate) count: u64,
    /// A collective's number in its group, from 1.
    pub(crate) sequence: u64,
    /// The call's tag, or a collective's root as a rank of the whole world.
    pub(crate) tag: u32,
    pub(crate) element: Element,
    /// A [`Collective`], or 0.
    pub(crate) collective: u8,
    pub(crate) op: u8,
    /// In a group's collective: the low bits of how many collectives of the whole world the sender
    /// had begun. Ranks need not agree on it. It tells a skipped call from an early departure.
    pub(crate) world_sequence: u16,
    /// A hash of a collective's source line. Ranks need not agree on it.
    pub(crate) line: u32,
}

/// Between two ranks, the messages of one channel are received in the order in which they were sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Channel {
    pub(crate) group: u64,
    /// `None` for the group's collectives.
    pub(crate) tag: Option<u32>,
}

/// Whose data a rank needs before it can finish a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    /// Every rank needs all the others.
    All,
    FromRoot,
    ToRoot,
    /// A rank needs those below it.
    Prefix,
    /// A rank needs those that it has named.
    Neighbors,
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
    Duplicate: "duplicate", All, Nothing;
    Exchange: "exchange", All, Type;
    AllReduceMean: "all_reduce_mean", All, Count;
    NeighborExchange: "neighbor_exchange", Neighbors, Type;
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

    #[inline]
    pub(crate) fn channel(&self) -> Channel {
        Channel { group: self.group, tag: (!self.is_collective()).then_some(self.tag) }
    }

    /// A link carries one point-to-point message at a time in lane 0, and beside it one message of
    /// a collective in lane 1. So a long message does not hold up a barrier.
    #[inline]
    pub(crate) fn lane(&self) -> usize {
        self.is_collective().into()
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
        self.flow() == Some(Flow::All)
    }

    /// Whether two ranks have made the same collective call.
    #[inline(always)]
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        let terms =
            |it: &Self| (it.group, it.count, it.sequence, it.tag, it.element, it.collective, it.op);
        terms(self) == terms(other)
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

    /// A collective in words, as in `reduce(root 2, Sum) on 1000 f64`. `element` describes a type
    /// that is not primitive.
    pub(crate) fn describe(&self, element: impl FnOnce() -> String) -> String {
        let Some((name, flow, shows)) = self.entry() else { return "an unknown collective".into() };
        let root = match flow {
            Flow::FromRoot | Flow::ToRoot => Some(format!("root {}", self.tag)),
            Flow::Neighbors => Some(format!("tag {}", self.tag)),
            Flow::All | Flow::Prefix => None,
        };
        let op = (self.op != 0).then(|| crate::op::name(self.op));
        let arguments = Vec::from_iter(root.into_iter().chain(op)).join(", ");
        let call =
            if arguments.is_empty() { name.to_string() } else { format!("{name}({arguments})") };
        match shows {
            Shows::Nothing => call,
            Shows::Type => format!("{call} on {}", self.element.name(element)),
            Shows::Count => format!("{call} on {} {}", self.count, self.element.name(element)),
        }
    }

    #[inline]
    fn entry(&self) -> Option<&'static (&'static str, Flow, Shows)> {
        COLLECTIVES.get(usize::from(self.collective).wrapping_sub(1))
    }
}
