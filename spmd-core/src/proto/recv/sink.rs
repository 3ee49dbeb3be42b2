//! Where the bytes of a message go.

use std::collections::TryReserveError;

use bytemuck::Pod;

pub(crate) enum Sink<'a> {
    Copy(&'a mut [u8]),
    /// Combines the message, which is on that side of the operator, into the buffer.
    Fold(&'a mut [u8], &'a mut dyn Combine, Side),
    Append(&'a mut dyn Append),
}

/// An operator over the bytes of whole elements, at any alignment.
pub(crate) trait Combine {
    /// The size of an element.
    fn unit(&self) -> usize;
    fn combine(&mut self, ours: &mut [u8], theirs: &[u8], side: Side);
}

/// A whole word, because a sink is moved often, and a byte at an odd offset stalls each move.
#[derive(Clone, Copy)]
#[repr(usize)]
pub(crate) enum Side {
    Left,
    Right,
}

/// Takes the whole elements of one or more messages, in order.
pub(crate) trait Append {
    /// The size of an element.
    fn unit(&self) -> usize;
    /// `expected` more bytes are said to follow these.
    fn append(&mut self, elements: &[u8], expected: u64) -> Result<(), TryReserveError>;
}

/// For calls that combine nothing.
impl Combine for () {
    fn unit(&self) -> usize {
        1
    }

    fn combine(&mut self, _: &mut [u8], _: &[u8], _: Side) {}
}

impl<E: Pod> Append for Vec<E> {
    fn unit(&self) -> usize {
        size_of::<E>()
    }

    fn append(&mut self, elements: &[u8], expected: u64) -> Result<(), TryReserveError> {
        let count = elements.len() / size_of::<E>();
        if self.capacity() - self.len() < count {
            // Memory follows the bytes that have come, not the length that the peer announced.
            let expected = usize::try_from(expected).unwrap_or(usize::MAX) / size_of::<E>();
            self.try_reserve_exact(count + expected.min(3 * (self.len() + count)))?;
        }
        spmd_kernels::append(self, elements);
        Ok(())
    }
}
