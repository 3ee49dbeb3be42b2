//! How a frame names the type of its elements.

use std::any::{TypeId, type_name};
use std::cell::Cell;

use bytemuck::{Pod, Zeroable};

/// For a primitive type, a class in the top four bits and its size in the rest. For any other, a
/// hash of its [description](Element::describe).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Element(u32);

thread_local! {
    /// The latest types that were hashed, since that takes a quarter of a short message's time.
    static HASHED: [Cell<Option<(TypeId, Element)>>; 32] = const { [const { Cell::new(None) }; 32] };
}

impl Element {
    const UNSIGNED: u32 = 1 << 28;
    const SIGNED: u32 = 2 << 28;
    const FLOAT: u32 = 3 << 28;
    const SERDE: u32 = 4 << 28;
    const CLASS_BITS: u32 = 7 << 28;
    const SIZE_BITS: u32 = 31;

    pub(crate) const BYTE: Self = Self(Self::UNSIGNED | 1);
    /// The bytes of a serialised value.
    #[cfg(feature = "serde")]
    pub(crate) const VALUE: Self = Self(Self::SERDE | 1);

    #[inline(always)]
    pub(crate) fn of<E: Pod>() -> Self {
        const { assert!(size_of::<E>() > 0, "an element must not be zero-sized") };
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
            return Self::of_compound::<E>();
        };
        Self(class | size_of::<E>() as u32)
    }

    /// A type that is not primitive, in words: `Complex<f32> (8 bytes)`.
    pub(crate) fn describe<E>() -> String {
        describe(type_name::<E>(), size_of::<E>())
    }

    /// Whether the frame says it all. Otherwise the sender has to announce a description.
    #[inline]
    pub(crate) fn is_primitive(self) -> bool {
        self.0 & !(Self::CLASS_BITS | Self::SIZE_BITS) == 0
    }

    /// The type in words. `description` is asked only for one that is not primitive.
    pub(crate) fn name(self, description: impl FnOnce() -> String) -> String {
        let bits = (self.0 & Self::SIZE_BITS) * 8;
        match self.0 & !Self::SIZE_BITS {
            Self::UNSIGNED => format!("u{bits}"),
            Self::SIGNED => format!("i{bits}"),
            Self::FLOAT => format!("f{bits}"),
            Self::SERDE => "a serde value".into(),
            _ => description(),
        }
    }

    #[inline(always)]
    fn of_compound<E: Pod>() -> Self {
        let (id, name) = (TypeId::of::<E>(), type_name::<E>());
        HASHED.with(|hashed| {
            let place = &hashed[(name.len() + size_of::<E>()) % hashed.len()];
            match place.get() {
                Some((known, element)) if known == id => element,
                _ => {
                    let element = Self::hashed(name, size_of::<E>());
                    place.set(Some((id, element)));
                    element
                }
            }
        })
    }

    /// FNV-1a, because programs that are built apart must get the same hash.
    #[cold]
    fn hashed(name: &str, size: usize) -> Self {
        let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let element = Self(describe(name, size).bytes().fold(0x811c_9dc5, step));
        if element.is_primitive() { Self(!element.0) } else { element }
    }
}

/// Leaves out the path before each name, and calls `usize` and `isize` by their widths.
fn describe(name: &str, size: usize) -> String {
    // Where the current path starts, and the paths of the generic types that it is inside.
    let (mut text, mut start, mut outer) = (String::new(), 0, Vec::new());
    for piece in name.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_') {
        match piece.split_at_checked(5) {
            Some(("usize" | "isize", rest)) if matches!(rest, ";" | "," | ">" | ")") => {
                text += &format!("{}{}{rest}", &piece[..1], usize::BITS);
            }
            _ => text += piece,
        }
        match piece.chars().next_back() {
            Some(':') => text.truncate(start),
            Some('<') => outer.push(std::mem::replace(&mut start, text.len())),
            Some('>') => start = outer.pop().unwrap_or(start),
            Some('[' | '(' | ' ' | '&') => start = text.len(),
            _ => {}
        }
    }
    format!("{text} ({size} byte{})", if size == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_has_no_paths() {
        let pointer = format!("[u{}; 2]", usize::BITS);
        let names = [
            ("half::binary16::f16", "f16"),
            ("[[a::b::Particle; 2]; 3]", "[[Particle; 2]; 3]"),
            ("a::Pair<b::Complex<f32>, [c::Größe; 4]>", "Pair<Complex<f32>, [Größe; 4]>"),
            ("app::main::{{closure}}::Local", "Local"),
            ("a::Solver<_>::step::Local", "Local"),
            ("a::Of<<b::S as c::Step<u8>>::run::Local>", "Of<Local>"),
            ("a::usizes", "usizes"),
            ("[usize; 2]", &pointer),
        ];
        for (name, short) in names {
            assert_eq!(describe(name, 2), format!("{short} (2 bytes)"));
        }
    }

    #[test]
    fn types_that_share_a_place_in_the_cache_stay_apart() {
        for _ in 0..2 {
            assert_ne!(Element::of::<[u32; 2]>(), Element::of::<[f32; 2]>());
        }
        assert!(Element::of::<u128>().is_primitive() && !Element::of::<[u8; 1]>().is_primitive());
    }
}
