//! The engine's one pool of buffers, and payloads that are lent: views of a sender's own buffer,
//! which another thread reads in place.
//!
//! # Why it is sound
//!
//! A [`View`] is a slice with its lifetime erased. It is made only from a `&'buf [u8]` given to a
//! [`Loans<'buf>`], which records its slot. Unless `'buf` is `'static`, a `Loans` exists only inside
//! [`Loans::scope`], so it cannot be leaked, and its drop revokes it within `'buf`, on a panic too. A
//! view is read only under its slot's lock, and only in revoking or by the slot's [`Shared`].
//!
//! For each slot, revoking either sees that the reader is gone, or takes the lock and replaces the
//! view with a copy. In the first case no reader is left, because a slot has one reader at a time,
//! and the reader's release of `in_use` orders its reads before the sender's next write. The stale
//! view is overwritten before the slot has another reader. In the second case a reader has either
//! finished or will find the copy. So it does not matter what a transport does with a packet.
//!
//! A slot whose reader is gone may be lent again while the first `Loans` still lists it, so revoking
//! can copy the view of another `Loans`. That one has not got past the slot either, since the view
//! has a reader, and cannot meanwhile: one thread at a time has a pool and all its `Loans`.
//!
//! Nobody holds two slots' locks at once, and no lock is held while a transport runs.

use std::cell::Cell;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use sync::{Arc, AtomicBool, Mutex};

use crate::wire::SEGMENT;

/// Slots are pooled by the power of two above their payload's length, so that a short message
/// never pins a long buffer.
const CLASSES: usize = SEGMENT.ilog2() as usize + 1;
/// The most slots that one class keeps: enough for a burst of short messages.
const CLASS_SLOTS: usize = 256;
/// The most bytes that one class keeps: two windows.
const CLASS_BYTES: usize = 4 << 20;
/// A short copy goes in pieces. Past 2 KiB glibc turns to `rep movsb`, which on AMD's Zen 3 is slow
/// to write what another core has just read: it doubled the time of a 4 KiB all-reduce.
const SHORT_COPY: usize = 16 << 10;
const PIECE: usize = 2 << 10;

/// The one reader of a slot, which holds a copy of a payload or a lent view of it.
pub(crate) struct Shared(Arc<Slot>);

/// The slots that a sender reuses once their readers are gone.
#[derive(Default)]
pub(crate) struct Pool {
    /// Each in order of use, so the front is the likeliest to be free.
    classes: [VecDeque<Arc<Slot>>; CLASSES],
    /// Whether a frame has ever become a packet. Only a packet can be lent.
    pub(crate) has_made_packets: bool,
}

/// The views that are out on buffers which live for `'buf`.
pub(crate) struct Loans<'buf> {
    slots: Vec<Arc<Slot>>,
    /// Invariant, so that `'buf` cannot shrink to admit a shorter-lived buffer.
    buffers: PhantomData<Cell<&'buf [u8]>>,
}

/// Permission to lend some bytes.
pub(crate) struct Lendable<'a> {
    bytes: &'a [u8],
    slots: &'a mut Vec<Arc<Slot>>,
}

struct Slot {
    /// Whether the slot has a reader.
    in_use: AtomicBool,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    view: Option<View>,
    copy: Vec<u8>,
}

struct View(*const [u8]);

// SAFETY: a view stands for a `&[u8]`, which is `Send`.
unsafe impl Send for View {}

impl Shared {
    #[inline(never)]
    pub(crate) fn read<R>(&self, reader: impl FnOnce(&[u8]) -> R) -> R {
        let contents = self.0.contents.lock();
        match &contents.view {
            // SAFETY: this reader is alive and the view is still there, so its `Loans` has not got
            // past this slot in its drop, and cannot while we hold the lock.
            Some(view) => reader(unsafe { &*view.0 }),
            None => reader(&contents.copy),
        }
    }

    /// Changes a payload that was [reserved](Pool::reserve).
    pub(crate) fn write<R>(&mut self, writer: impl FnOnce(&mut [u8]) -> R) -> R {
        writer(&mut self.0.contents.lock().copy)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.0.in_use.store(false, Release);
    }
}

impl Pool {
    pub(crate) fn copy(&mut self, bytes: &[u8]) -> Shared {
        let slot = self.slot(bytes.len());
        slot.contents.lock().set_copy(bytes);
        Shared(slot)
    }

    /// A payload of that length, with any contents.
    pub(crate) fn reserve(&mut self, len: usize) -> Shared {
        let slot = self.slot(len);
        let mut contents = slot.contents.lock();
        let Contents { view, copy } = &mut *contents;
        *view = None;
        copy.reserve_exact(len.saturating_sub(copy.len()));
        copy.resize(len, 0);
        drop(contents);
        Shared(slot)
    }

    fn slot(&mut self, len: usize) -> Arc<Slot> {
        let room = len.next_power_of_two();
        let fresh = || {
            let contents = Mutex::new(Contents::default());
            Arc::new(Slot { in_use: AtomicBool::new(true), contents })
        };
        let Some(class) = self.classes.get_mut(room.ilog2() as usize) else { return fresh() };
        let free = class.front().is_some_and(|slot| !slot.in_use.load(Acquire));
        let full = class.len() >= CLASS_SLOTS.min(CLASS_BYTES / room);
        let oldest = if free || full { class.pop_front() } else { None };
        let slot = oldest.filter(|_| free).unwrap_or_else(fresh);
        slot.in_use.store(true, Relaxed);
        class.push_back(slot.clone());
        slot
    }
}

impl<'buf> Loans<'buf> {
    /// Runs `work`, then turns every view that is still out into a copy.
    #[inline(always)]
    pub(crate) fn scope<R>(work: impl FnOnce(&mut Self) -> R) -> R {
        work(&mut Self { slots: Vec::new(), buffers: PhantomData })
    }

    #[inline]
    pub(crate) fn permit(&mut self, bytes: &'buf [u8]) -> Lendable<'_> {
        Lendable { bytes, slots: &mut self.slots }
    }

    #[inline]
    pub(crate) fn has_lent(&self) -> bool {
        !self.slots.is_empty()
    }

    /// How many loans their receivers have not finished with.
    pub(crate) fn outstanding(&mut self) -> usize {
        self.slots.retain(|slot| slot.in_use.load(Acquire));
        self.slots.len()
    }

    /// Ends every loan now.
    #[inline(always)]
    pub(crate) fn revoke(&mut self) {
        if self.has_lent() {
            self.copy_views();
        }
    }

    /// From the last, so that a receiver who turns up now can still take the first in place.
    fn copy_views(&mut self) {
        while let Some(slot) = self.slots.pop() {
            if slot.in_use.load(Acquire) {
                let mut contents = slot.contents.lock();
                if let Some(view) = contents.view.take() {
                    // SAFETY: the view has a reader, so its loan is not over. See the module's argument.
                    contents.set_copy(unsafe { &*view.0 });
                }
            }
        }
    }
}

impl Default for Loans<'static> {
    fn default() -> Self {
        Self { slots: Vec::new(), buffers: PhantomData }
    }
}

impl Drop for Loans<'_> {
    #[inline]
    fn drop(&mut self) {
        self.revoke();
    }
}

impl Lendable<'_> {
    pub(crate) fn lend(self, pool: &mut Pool) -> Shared {
        let slot = pool.slot(self.bytes.len());
        self.slots.push(slot.clone());
        slot.contents.lock().view = Some(View(self.bytes));
        Shared(slot)
    }
}

impl Contents {
    fn set_copy(&mut self, bytes: &[u8]) {
        self.view = None;
        self.copy.clear();
        self.copy.reserve_exact(bytes.len());
        let piece = if bytes.len() <= SHORT_COPY { PIECE } else { bytes.len() };
        for piece in bytes.chunks(piece) {
            spmd_kernels::append(&mut self.copy, piece);
        }
    }
}

#[cfg(not(all(test, loom)))]
mod sync {
    pub(super) use std::sync::{Arc, atomic::AtomicBool};

    pub(super) use parking_lot::Mutex;
}

#[cfg(all(test, loom))]
mod sync {
    pub(super) use loom::sync::{Arc, atomic::AtomicBool};

    pub(super) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(super) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(super) fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }
}

#[cfg(all(test, loom))]
mod model {
    use loom::cell::UnsafeCell;
    use loom::thread;

    use super::*;

    /// Lends two buffers in turn through one pool, and overwrites each as soon as it may. `shadow`
    /// stands for the buffer, so that loom sees a read that is not ordered before the write.
    fn lend_twice(linger: bool) {
        loom::model(move || {
            let mut pool = Pool::default();
            let mut readers = Vec::new();
            for value in [1, 2] {
                let mut buffer = vec![value; 64];
                let address = buffer.as_ptr() as usize;
                let shadow = Arc::new(UnsafeCell::new(()));
                Loans::scope(|loans| {
                    let shared = loans.permit(&buffer).lend(&mut pool);
                    let shadow = shadow.clone();
                    readers.push(thread::spawn(move || {
                        shared.read(|bytes| {
                            // No yield here: after one, loom never lets the reader finish first.
                            if bytes.as_ptr() as usize == address {
                                shadow.with(|_| ());
                            }
                            assert_eq!(bytes, [value; 64]);
                        });
                    }));
                    if linger {
                        loans.outstanding();
                        loans.revoke();
                    }
                });
                shadow.with_mut(|_| buffer.fill(0));
                // Keeps the address from being reused for a copy.
                std::mem::forget(buffer);
            }
            readers.into_iter().for_each(|reader| reader.join().unwrap());
        });
    }

    #[test]
    fn a_reader_never_sees_the_senders_next_write() {
        lend_twice(true);
    }

    #[test]
    fn a_scope_that_ends_early_revokes_too() {
        lend_twice(false);
    }

    /// The slot still holds the view of a loan that was over before its scope ended.
    #[test]
    fn a_reused_slot_forgets_its_stale_view() {
        loom::model(|| {
            let (mut pool, buffer) = (Pool::default(), [1; 64]);
            let reader = Loans::scope(|loans| {
                let shared = loans.permit(&buffer).lend(&mut pool);
                thread::spawn(move || shared.read(|bytes| assert_eq!(bytes, [1; 64])))
            });
            pool.copy(&[2; 64]).read(|bytes| assert_eq!(bytes, [2; 64]));
            reader.join().unwrap();
        });
    }
}
