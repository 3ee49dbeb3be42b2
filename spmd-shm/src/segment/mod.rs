//! A mapping of one process's shared memory. All the `unsafe` code of this crate is in this module.
//!
//! # Why it is sound
//!
//! The file is sealed against shrinking and its length is checked before it is mapped, so every
//! address of the mapping stays valid until its segment and windows are dropped, whatever others do.
//! Every access is checked against that length.
//!
//! The words are only ever used as atomics. The data is plain bytes, for which every value is
//! valid. Only the owner of a segment writes its data, and the rings order those writes against
//! the reads: a block is written before its cell is published, and is not written again until the
//! reader's cursor has passed that cell. Loom checks this.
//!
//! A descriptor lets safe code break these rules, so [`Segment::read`] lends a slice only of memory
//! that this process has no means to write: it came from another process, and its descriptor was
//! never shown to the caller (see [`Memory`]). Any other memory is read as atomics, into a copy.
//! That goes through a mapping of the reader's own, so to the compiler a writer on another thread is
//! like one in another process. One that reuses a block too soon gives a wrong payload, and no more.
//!
//! Another process that breaks the rules can change the bytes behind a lent slice, which no process
//! can prevent of memory that it shares. So nothing that steers this crate is taken from such a
//! slice: lengths, offsets and headers come from words, each of which is loaded once. The worst
//! outcome is a wrong payload, which that peer could also send. Code that gets at that process's
//! file behind this crate's back, through `/proc` or off the socket, counts as part of that peer.

mod memory;

use std::io;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
pub(crate) use std::sync::atomic::{AtomicU64, fence};

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::layout::{CHUNK, LINE, Layout, WORD};
pub use memory::{Descriptor, Memory};

pub(crate) struct Segment {
    start: NonNull<u8>,
    word_count: usize,
    data_start: usize,
    data_len: usize,
    /// Whether only other processes can write the data.
    is_foreign: bool,
    mapping: Arc<Mapping>,
}

/// Words of one process's memory that the rings leave alone, and that all its peers share. They are
/// zero at first, and last as long as this does, even once that process is detached or dead.
#[derive(Debug)]
pub struct Window {
    words: NonNull<[AtomicU64]>,
    _mapping: Arc<Mapping>,
}

#[derive(Debug)]
struct Mapping(NonNull<[u8]>);

// SAFETY: A mapping belongs to the process, not to the thread that made it.
unsafe impl Send for Segment {}
// SAFETY: The same, and it is only ever unmapped.
unsafe impl Send for Mapping {}
// SAFETY: A shared reference to it gives no access.
unsafe impl Sync for Mapping {}
// SAFETY: It stands for a `&[AtomicU64]`.
unsafe impl Send for Window {}
// SAFETY: The same.
unsafe impl Sync for Window {}

impl Window {
    /// The words.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: They are among a segment's words, and this keeps its mapping.
        unsafe { self.words.as_ref() }
    }
}

impl Segment {
    pub(crate) fn create(layout: &Layout) -> io::Result<(Self, Descriptor)> {
        let len = layout.len() as u64;
        // Growing a file past this limit raises a signal that would end the process.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < len) {
            return Err(io::Error::other(format!("`ulimit -f` allows no file of {len} bytes")));
        }
        let file = fs::memfd_create("spmd", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        // A lack of memory is an error here, and would be a SIGBUS at the first use of a page.
        rustix::io::retry_on_intr(|| fs::fallocate(&file, FallocateFlags::empty(), 0, len))?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::map_file(&file, false, layout)?, file))
    }

    pub(crate) fn map(memory: Memory, layout: &Layout) -> io::Result<Self> {
        Self::map_file(&memory.file, memory.is_foreign, layout)
    }

    fn map_file(file: &Descriptor, is_foreign: bool, layout: &Layout) -> io::Result<Self> {
        let (data_start, data_len) = (layout.data_start(), layout.data_len());
        let len = data_start + data_len;
        if !fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK)
            || fs::fstat(file)?.st_size as u64 != len as u64
        {
            return Err(io::Error::other("the memory is not sealed, or has the wrong length"));
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: The kernel chooses the address, so the mapping replaces nothing.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, 0)? };
        // A child that is forked is no rank. Where this is refused, `exec` still drops the mapping.
        // SAFETY: The advice covers exactly the new mapping, and changes nothing in this process.
        let _ = unsafe { mm::madvise(start, len, Advice::LinuxDontFork) };
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        let (word_count, bytes) = (layout.word_count(), NonNull::slice_from_raw_parts(start, len));
        let mapping = Arc::new(Mapping(bytes));
        Ok(Self { start, word_count, data_start, data_len, is_foreign, mapping })
    }

    /// The words from `start` on.
    pub(crate) fn window(&self, start: usize) -> Window {
        Window { words: NonNull::from(&self.words()[start..]), _mapping: self.mapping.clone() }
    }

    #[inline]
    pub(crate) fn words(&self) -> &[AtomicU64] {
        // SAFETY: The words are at the start of the mapping, which is aligned to a page, and end
        // before the data. Atomics may change behind a shared reference.
        unsafe { slice::from_raw_parts(self.start.as_ptr().cast(), self.word_count) }
    }

    /// Starts to fetch the cache line of a word that is soon to be written. A writer fences after
    /// each cell, which waits for the line. Between far cores, this halves the time of a burst.
    #[inline]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub(crate) fn prefetch(&self, word: usize) {
        // SAFETY: This is a hint that changes no value, and processors without it do nothing.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            let word = &self.words()[word];
            std::arch::asm!("prefetchw [{}]", in(reg) word, options(nostack, preserves_flags));
        }
    }

    /// Shows `reader` these bytes of the data, or returns `None` if no block can be there.
    #[inline]
    pub(crate) fn read(&self, offset: usize, len: usize, reader: impl FnOnce(&[u8])) -> Option<()> {
        let copy;
        let bytes = if self.is_foreign {
            let start = self.data(offset, len)?;
            // SAFETY: The range is inside the data. Nothing in this process can write there, and
            // the owner leaves it alone (see above).
            unsafe { slice::from_raw_parts(start, len) }
        } else {
            copy = self.copy(offset, len)?;
            &bytemuck::cast_slice(&copy)[..len]
        };
        reader(bytes);
        Some(())
    }

    #[cold]
    fn copy(&self, offset: usize, len: usize) -> Option<Vec<u64>> {
        if len > CHUNK || !offset.is_multiple_of(LINE) {
            return None;
        }
        let count = len.div_ceil(WORD);
        let start = self.data(offset, count * WORD)?;
        // SAFETY: The range is inside the data, which starts on a page, so it is aligned for words.
        // Atomics may change behind a shared reference.
        let words = unsafe { slice::from_raw_parts(start.cast::<AtomicU64>(), count) };
        Some(words.iter().map(|word| word.load(Relaxed)).collect())
    }

    #[inline]
    pub(crate) fn write(&mut self, offset: usize, len: usize, fill: impl FnOnce(&mut [u8])) {
        let start = self.data(offset, len).expect("a block lies inside the data");
        // SAFETY: The range is inside the data, and no peer reads it until it is published. Nothing
        // here refers to it, because `read` lends this mapping only while the segment is borrowed.
        fill(unsafe { slice::from_raw_parts_mut(start, len) });
    }

    #[inline]
    fn data(&self, offset: usize, len: usize) -> Option<*mut u8> {
        let fits = offset.checked_add(len)? <= self.data_len;
        fits.then(|| self.start.as_ptr().wrapping_add(self.data_start + offset))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: This is the whole mapping, and every reference into it borrowed one of its owners.
        let _ = unsafe { mm::munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}
