//! The copies from which messages are sent.
//!
//! Within a host, MPI has the kernel read a long message out of the sender's memory, page by page. From
//! a huge page that takes half the time, so long copies are made there.

use std::ops::Deref;

use parking_lot::Mutex;
use spmd_core::transport::Frame;

use super::system::prefer_huge_pages;

const HUGE_PAGE: usize = 2 << 20;
/// Enough for a full pipeline to each of several peers. Further copies are on the heap.
const MOST_HUGE_PAGES: usize = 4;
const SHORTEST_IN_A_SLOT: usize = 32 << 10;
const MOST_SPARES: usize = 16;

/// All worlds of the process share these, since a library may make a world in each of its calls.
static SLOTS: Mutex<Slots> = Mutex::new(Slots { free: Vec::new(), pages: 0 });

/// Bytes that stay in place when this is moved.
pub(crate) struct Message(Place);

/// Makes messages, and keeps the buffers of short ones to use again.
#[derive(Default)]
pub(crate) struct Copier {
    /// Here and in the slots, the last is the likeliest to be in the cache.
    spares: Vec<Vec<u8>>,
}

enum Place {
    Heap(Vec<u8>),
    Slot { slot: Slot, len: usize },
}

/// Room for a frame in a huge page. It is free again when it is dropped.
struct Slot(&'static mut [u8]);

struct Slots {
    free: Vec<&'static mut [u8]>,
    pages: usize,
}

impl Message {
    pub(crate) const EMPTY: Self = Self(Place::Heap(Vec::new()));
}

impl Deref for Message {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Place::Heap(bytes) => bytes,
            Place::Slot { slot, len } => &slot.0[..*len],
        }
    }
}

impl Copier {
    /// Both parts, in order. Together they are at most a frame.
    #[inline]
    pub(crate) fn copy(&mut self, [header, payload]: [&[u8]; 2]) -> Message {
        let len = header.len() + payload.len();
        if len >= SHORTEST_IN_A_SLOT
            && let Some(slot) = Slot::take()
        {
            let (start, rest) = slot.0[..len].split_at_mut(header.len());
            start.copy_from_slice(header);
            spmd_kernels::copy(rest, payload);
            return Message(Place::Slot { slot, len });
        }
        let mut bytes = self.spares.pop().unwrap_or_default();
        bytes.clear();
        bytes.reserve_exact(len);
        bytes.extend_from_slice(header);
        spmd_kernels::append(&mut bytes, payload);
        Message(Place::Heap(bytes))
    }

    #[inline]
    pub(crate) fn recycle(&mut self, message: Message) {
        if let Place::Heap(bytes) = message.0
            && self.spares.len() < MOST_SPARES
        {
            self.spares.push(bytes);
        }
    }
}

impl Slot {
    fn take() -> Option<Self> {
        let mut slots = SLOTS.lock();
        if slots.free.is_empty() && slots.pages < MOST_HUGE_PAGES {
            // The rest of this is never touched, so it takes no memory.
            let room = vec![0; 2 * HUGE_PAGE].leak();
            let start = room.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
            let page = &mut room[start..][..HUGE_PAGE];
            prefer_huge_pages(page);
            slots.free.extend(page.chunks_exact_mut(Frame::MAX_BYTES));
            slots.pages += 1;
        }
        slots.free.pop().map(Self)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        SLOTS.lock().free.push(std::mem::take(&mut self.0));
    }
}
