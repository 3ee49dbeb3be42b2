//! Stands in for the mapping on other systems than Linux, and without the feature `mapping`. No
//! segment can be made, so no rings exist.

use std::io;
pub(crate) use std::sync::atomic::{AtomicU64, fence};

use crate::layout::Layout;

/// What a process would send its peers. There is none on this system.
#[derive(Debug)]
pub enum Descriptor {}

/// A peer's memory. There is none on this system.
pub type Memory = Descriptor;

/// Words that processes share. There are none on this system.
#[derive(Debug)]
pub enum Window {}

pub(crate) enum Segment {}

impl Window {
    /// The words.
    pub fn words(&self) -> &[AtomicU64] {
        match *self {}
    }
}

impl Segment {
    pub(crate) fn create(_: &Layout) -> io::Result<(Self, Descriptor)> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn map(memory: Memory, _: &Layout) -> io::Result<Self> {
        match memory {}
    }

    pub(crate) fn words(&self) -> &[AtomicU64] {
        match *self {}
    }

    pub(crate) fn window(&self, _: usize) -> Window {
        match *self {}
    }

    pub(crate) fn prefetch(&self, _: usize) {}

    pub(crate) fn read(&self, _: usize, _: usize, _: impl FnOnce(&[u8])) -> Option<()> {
        match *self {}
    }

    pub(crate) fn write(&mut self, _: usize, _: usize, _: impl FnOnce(&mut [u8])) {}
}
