//! A segment of loom's atomics and cells, so that loom sees every access that the rings make.

use std::io;
use std::sync::Arc;

use loom::cell::UnsafeCell;
pub(crate) use loom::sync::atomic::{AtomicU64, fence};

use crate::layout::{LINE, Layout};

/// The model passes the segment itself.
pub type Descriptor = Segment;
/// The same, at the peer.
pub type Memory = Segment;

#[derive(Clone)]
#[allow(unreachable_pub, missing_debug_implementations, reason = "it stands for a public type")]
pub struct Segment {
    words: Arc<[AtomicU64]>,
    lines: Arc<[UnsafeCell<[u8; LINE]>]>,
}

/// The rings make no use of it.
#[derive(Debug)]
pub struct Window;

impl Segment {
    pub(crate) fn create(layout: &Layout) -> io::Result<(Self, Memory)> {
        let words = (0..layout.word_count()).map(|_| AtomicU64::new(0)).collect();
        let lines = (0..layout.data_len() / LINE).map(|_| UnsafeCell::new([0; LINE])).collect();
        let segment = Self { words, lines };
        Ok((segment.clone(), segment))
    }

    pub(crate) fn map(memory: Memory, _: &Layout) -> io::Result<Self> {
        Ok(memory)
    }

    pub(crate) fn words(&self) -> &[AtomicU64] {
        &self.words
    }

    pub(crate) fn window(&self, _: usize) -> Window {
        Window
    }

    pub(crate) fn prefetch(&self, _: usize) {}

    pub(crate) fn read(&self, offset: usize, len: usize, reader: impl FnOnce(&[u8])) -> Option<()> {
        let lines = &self.lines[offset / LINE..][..len.div_ceil(LINE)];
        // SAFETY: Loom panics instead of running the closure if the access would be a race.
        let bytes = lines.iter().flat_map(|line| line.with(|bytes| unsafe { *bytes }));
        reader(&Vec::from_iter(bytes.take(len)));
        Some(())
    }

    pub(crate) fn write(&mut self, offset: usize, len: usize, fill: impl FnOnce(&mut [u8])) {
        let mut bytes = vec![0; len];
        fill(&mut bytes);
        for (line, piece) in self.lines[offset / LINE..].iter().zip(bytes.chunks(LINE)) {
            // SAFETY: As in `read`.
            line.with_mut(|line| unsafe { (&mut *line)[..piece.len()].copy_from_slice(piece) });
        }
    }
}
