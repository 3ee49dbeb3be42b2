//! A mapping of one process's shared memory. All the `unsafe` code of this crate is here.
//!
//! # Why it is sound
//!
//! The file is sealed against shrinking and its length is checked before it is mapped, so every
//! address of the mapping stays valid until the segment is dropped, whatever other processes do.
//! Every access is checked against that length.
//!
//! The words are only ever used as atomics. The data is plain bytes, for which every value is
//! valid. Only the owner of a segment writes its data, and the rings order those writes against
//! the reads: a block is written before its cell is published, and is not written again until the
//! reader's cursor has passed that cell. Loom checks this.
//!
//! A peer that breaks these rules can change the bytes behind a slice from [`Segment::read`] while
//! it is in use, which no process can prevent of memory that it shares. So nothing that steers
//! this crate is taken from such a slice: lengths, offsets and headers come from words, each of
//! which is loaded once. The worst outcome is a wrong payload, which that peer could also send.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::slice;
pub(crate) use std::sync::atomic::{AtomicU64, fence};

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::layout::Layout;

/// What a process passes to its peers so that they can map its segment.
pub(crate) type Memory = OwnedFd;

pub(crate) struct Segment {
    start: NonNull<u8>,
    word_count: usize,
    data_start: usize,
    data_len: usize,
}

// SAFETY: A mapping belongs to the process, not to the thread that made it.
unsafe impl Send for Segment {}

impl Segment {
    pub(crate) fn create(layout: &Layout) -> io::Result<(Self, Memory)> {
        let len = (layout.data_start() + layout.data_len()) as u64;
        // Growing a file past this limit raises a signal that would end the process.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < len) {
            return Err(io::Error::other(format!("`ulimit -f` allows no file of {len} bytes")));
        }
        let file = fs::memfd_create("spmd", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        // A lack of memory is an error here, and would be a SIGBUS at the first use of a page.
        rustix::io::retry_on_intr(|| fs::fallocate(&file, FallocateFlags::empty(), 0, len))?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::map(&file, layout)?, file))
    }

    pub(crate) fn map(memory: &Memory, layout: &Layout) -> io::Result<Self> {
        let (data_start, data_len) = (layout.data_start(), layout.data_len());
        let len = data_start + data_len;
        if !fs::fcntl_get_seals(memory)?.contains(SealFlags::SHRINK)
            || fs::fstat(memory)?.st_size as u64 != len as u64
        {
            return Err(io::Error::other("the memory is not sealed, or has the wrong length"));
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: The kernel chooses the address, so the mapping replaces nothing.
        let start =
            unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, memory.as_fd(), 0)? };
        // A child that is forked is no rank. Where this is refused, `exec` still drops the mapping.
        // SAFETY: The advice covers exactly the new mapping, and changes nothing in this process.
        let _ = unsafe { mm::madvise(start, len, Advice::LinuxDontFork) };
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self { start, word_count: layout.word_count(), data_start, data_len })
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

    /// Shows `reader` these bytes of the data, or returns `None` if they are out of bounds.
    #[inline]
    pub(crate) fn read(&self, offset: usize, len: usize, reader: impl FnOnce(&[u8])) -> Option<()> {
        let start = self.data(offset, len)?;
        // SAFETY: The range is inside the data, and its writer leaves it alone (see above).
        reader(unsafe { slice::from_raw_parts(start, len) });
        Some(())
    }

    #[inline]
    pub(crate) fn write(&mut self, offset: usize, bytes: &[u8]) {
        let start = self.data(offset, bytes.len()).expect("a block lies inside the data");
        // SAFETY: The range is inside the data. `bytes` is not, because `read` lends this
        // mapping only while the segment is borrowed.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), start, bytes.len()) };
    }

    #[inline]
    fn data(&self, offset: usize, len: usize) -> Option<*mut u8> {
        let fits = offset.checked_add(len)? <= self.data_len;
        fits.then(|| self.start.as_ptr().wrapping_add(self.data_start + offset))
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: This is the whole mapping, and every reference into it borrowed the segment.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.data_start + self.data_len) };
    }
}
