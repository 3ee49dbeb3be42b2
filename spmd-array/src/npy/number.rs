//! The element types that NumPy has too.

use bytemuck::Pod;
use num_complex::Complex;

/// The elements of a field that can be saved and loaded: the integers of up to 64 bits, `f32`, `f64`,
/// and `num_complex::Complex` of those two.
#[diagnostic::on_unimplemented(
    message = "a field of `{Self}` cannot be saved or loaded",
    note = "a `.npy` file holds numbers; give the field one more axis for the parts of an element"
)]
pub trait Number: Pod + Send + sealed::Typed {}

pub(super) mod sealed {
    pub trait Typed {
        /// NumPy's letter for the kind of number.
        #[doc(hidden)]
        const KIND: char;
        /// The bytes that the other byte order reverses together.
        #[doc(hidden)]
        const WORD: usize;
    }
}

macro_rules! numbers {
    ($($kind:literal, $words:literal: $($type:ty),*;)*) => {$($(
        impl Number for $type {}

        impl sealed::Typed for $type {
            const KIND: char = $kind;
            const WORD: usize = size_of::<$type>() / $words;
        }
    )*)*};
}

numbers! {
    'u', 1: u8, u16, u32, u64, usize;
    'i', 1: i8, i16, i32, i64, isize;
    'f', 1: f32, f64;
    'c', 2: Complex<f32>, Complex<f64>;
}
