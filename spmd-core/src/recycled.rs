//! Heap memory that a thread uses again, so that a request allocates nothing in the steady state.
//!
//! # Why it is sound
//!
//! A block of a class comes from the global allocator with that class's layout, which fits every
//! value that is given the class. It is owned either by one [`Recycled`] or [`channel`], or by one
//! thread's list of free blocks, whose link it then holds in its first word.
//!
//! A channel's two ends share a block until one *leaves*, by swapping `has_one_left` with `AcqRel`.
//! Only the sender touches the value before that, and only an end that has seen the other leave does
//! afterwards. The second to leave frees the block.

use std::alloc::{self, Layout};
use std::cell::{Cell, UnsafeCell};
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// Each class's blocks are twice as long as the last one's.
const SMALLEST: usize = 64;
const CLASSES: usize = 8;
const ALIGNMENT: usize = 16;
/// The most bytes that a thread keeps of one class.
const KEPT: usize = 32 << 10;

thread_local! {
    static FREE: [FreeBlocks; CLASSES] = const {
        let mut lists = [const { FreeBlocks::new() }; CLASSES];
        let mut class = 0;
        while class < CLASSES {
            lists[class].size = SMALLEST << class;
            class += 1;
        }
        lists
    };
}

struct FreeBlocks {
    size: usize,
    first: Cell<Option<NonNull<u8>>>,
    /// How many more bytes it takes: as many as its thread has asked for, and not given back.
    room: Cell<usize>,
}

/// A `Box` that can be moved while its contents are borrowed.
pub(crate) struct Recycled<T: ?Sized>(NonNull<T>, PhantomData<T>);

/// Gives a [`Receiver`] one value, or none.
pub(crate) struct Sender<T>(End<T>);
pub(crate) struct Receiver<T>(End<T>);

struct End<T>(NonNull<Shared<T>>, PhantomData<T>);

struct Shared<T> {
    has_one_left: AtomicBool,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: one thread at a time reaches the value. See the module's argument.
unsafe impl<T: Send> Send for End<T> {}

impl<T> Recycled<T> {
    /// The value is made in place, which saves copying a large future.
    #[inline(always)]
    pub(crate) fn new(value: impl FnOnce() -> T) -> Self {
        let block = allocate(Layout::new::<T>()).cast::<T>();
        // SAFETY: the block fits a `T`, and nothing else has it.
        unsafe { block.write(value()) };
        Self(block, PhantomData)
    }
}

impl<T: ?Sized> Recycled<T> {
    #[inline(always)]
    pub(crate) fn pointer(&self) -> NonNull<T> {
        self.0
    }

    /// # Safety
    ///
    /// `cast` must return its argument, as a pointer to a trait object that the value is.
    #[inline(always)]
    pub(crate) unsafe fn erase<U: ?Sized>(
        self,
        cast: impl FnOnce(NonNull<T>) -> NonNull<U>,
    ) -> Recycled<U> {
        Recycled(cast(std::mem::ManuallyDrop::new(self).0), PhantomData)
    }
}

impl<T: ?Sized> Drop for Recycled<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this owns the value and its block. If the value's drop panics, the block is leaked.
        unsafe {
            let layout = Layout::for_value(self.0.as_ref());
            self.0.drop_in_place();
            free(self.0.cast(), layout);
        }
    }
}

#[inline]
pub(crate) fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let shared = || Shared { has_one_left: AtomicBool::new(false), value: UnsafeCell::new(None) };
    let shared = std::mem::ManuallyDrop::new(Recycled::new(shared)).0;
    (Sender(End(shared, PhantomData)), Receiver(End(shared, PhantomData)))
}

impl<T> Sender<T> {
    /// Returns whether the receiver still exists. If not, the value has been dropped.
    #[inline]
    pub(crate) fn send(self, value: T) -> bool {
        let end = std::mem::ManuallyDrop::new(self.0);
        // SAFETY: the sender has not left, so the receiver keeps off the value, which is `None`.
        unsafe { end.shared().value.get().write(Some(value)) };
        // SAFETY: the end is not used again.
        unsafe { !end.leave() }
    }
}

impl<T> Receiver<T> {
    /// Whether the sender has sent, or never will.
    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        self.0.shared().has_one_left.load(Acquire)
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Option<T> {
        // SAFETY: the sender has left.
        self.is_ready().then(|| unsafe { (*self.0.shared().value.get()).take() })?
    }
}

impl<T> End<T> {
    #[inline(always)]
    fn shared(&self) -> &Shared<T> {
        // SAFETY: the block lasts until both ends have left.
        unsafe { self.0.as_ref() }
    }

    /// Returns whether the other end had left already.
    ///
    /// # Safety
    ///
    /// This end must not be used afterwards.
    #[inline]
    unsafe fn leave(&self) -> bool {
        let flag = &self.shared().has_one_left;
        let is_last = flag.load(Acquire) || flag.swap(true, AcqRel);
        if is_last {
            drop(Recycled(self.0, PhantomData));
        }
        is_last
    }
}

impl<T> Drop for End<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the end is being dropped.
        unsafe { self.leave() };
    }
}

impl FreeBlocks {
    const fn new() -> Self {
        Self { size: 0, first: Cell::new(None), room: Cell::new(0) }
    }

    #[inline(always)]
    fn pop(&self) -> Option<NonNull<u8>> {
        self.room.set(KEPT.min(self.room.get() + self.size));
        let block = self.first.get()?;
        // SAFETY: a free block holds the link to the next.
        self.first.set(unsafe { block.cast().read() });
        Some(block)
    }
}

impl Drop for FreeBlocks {
    fn drop(&mut self) {
        while let Some(block) = self.pop() {
            // SAFETY: the list owned the block, which has its class's layout.
            unsafe { alloc::dealloc(block.as_ptr(), block_layout(self.size)) };
        }
    }
}

/// The class of a value, if it has one, and the layout of its block.
#[inline(always)]
fn classify(value: Layout) -> (Option<usize>, Layout) {
    let size = value.size().max(SMALLEST);
    if size > SMALLEST << (CLASSES - 1) || value.align() > ALIGNMENT {
        return (None, Layout::from_size_align(size, value.align()).expect("a value's layout"));
    }
    let size = size.next_power_of_two();
    (Some((size / SMALLEST).trailing_zeros() as usize), block_layout(size))
}

#[inline(always)]
fn block_layout(size: usize) -> Layout {
    Layout::from_size_align(size, ALIGNMENT).expect("a block is short")
}

#[inline(always)]
fn allocate(value: Layout) -> NonNull<u8> {
    let (class, layout) = classify(value);
    let used = class.and_then(|class| FREE.try_with(|lists| lists[class].pop()).ok()?);
    // SAFETY: the layout is not empty.
    used.or_else(|| NonNull::new(unsafe { alloc::alloc(layout) }))
        .unwrap_or_else(|| alloc::handle_alloc_error(layout))
}

/// # Safety
///
/// The block must have come from [`allocate`] for that layout, and is not used afterwards.
#[inline(always)]
unsafe fn free(block: NonNull<u8>, value: Layout) {
    let (class, layout) = classify(value);
    let keep = |list: &FreeBlocks| {
        let has_room = list.room.get() > 0;
        if has_room {
            // SAFETY: the block is ours, and is long enough and aligned for a link.
            unsafe { block.cast().write(list.first.replace(Some(block))) };
            list.room.set(list.room.get() - list.size);
        }
        has_room
    };
    if !class.is_some_and(|class| FREE.try_with(|lists| keep(&lists[class])) == Ok(true)) {
        // SAFETY: the block has that layout.
        unsafe { alloc::dealloc(block.as_ptr(), layout) };
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::thread;

    use super::*;

    #[test]
    fn a_block_is_used_again_and_fits_any_value() {
        #[repr(align(256))]
        struct Wide(#[allow(dead_code)] u8);
        let first = Recycled::new(|| [1u8; 100]).pointer().addr();
        assert_eq!(Recycled::new(|| [2u64; 16]).pointer().addr(), first);
        assert!(Recycled::new(|| Wide(0)).pointer().is_aligned());
        drop((Recycled::new(|| ()), Recycled::new(|| [0u8; 20_000])));
    }

    #[test]
    fn a_thread_keeps_only_so_many_blocks() {
        drop(Vec::from_iter((0..1000).map(|_| Recycled::new(|| [0u8; SMALLEST]))));
        let kept = || FREE.with(|lists| std::iter::from_fn(|| lists[0].pop()).collect::<Vec<_>>());
        let blocks = kept();
        assert_eq!(blocks.len(), KEPT / SMALLEST);
        // SAFETY: the blocks are from that class.
        blocks.into_iter().for_each(|block| unsafe { free(block, block_layout(SMALLEST)) });
    }

    #[test]
    fn a_value_is_received_or_dropped_once_whichever_end_leaves_first() {
        let value = Arc::new(());
        for takes in [true, false].repeat(50) {
            let ((sender, mut receiver), sent) = (channel(), value.clone());
            let sending = thread::spawn(move || sender.send(sent));
            while takes && receiver.take().is_none() {
                thread::yield_now();
            }
            drop(receiver);
            assert!(sending.join().unwrap() || !takes);
            assert_eq!(Arc::strong_count(&value), 1);
        }
        let (sender, mut receiver) = channel::<u8>();
        assert!(!receiver.is_ready());
        drop(sender);
        assert!(receiver.is_ready() && receiver.take().is_none());
    }
}
