//! The endpoint's lock, which the program takes in every call and the progress thread seldom.
//!
//! A call never waits for another call: it is told where that one was made. It waits only for a
//! *visit* of the progress thread, who holds a real mutex meanwhile for it to sleep on. So a call
//! can unlock with a plain store, where a mutex would need a second atomic exchange.
//!
//! # Why it is sound
//!
//! The value is reached only through a [`Guard`]. A guard is made only by changing `holder` from
//! null with `Acquire`, and its drop stores null with `Release`. Apart from null and [`VISITOR`],
//! `holder` only ever has the address of a `&'static Location`.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::{OnceLock, PoisonError};
use std::task::Waker;

use sync::{AtomicPtr, AtomicUsize, Mutex, thread};

type Site = Location<'static>;

/// No location is at this address.
const VISITOR: *mut Site = ptr::without_provenance_mut(1);

pub(super) struct Lock<T> {
    holder: AtomicPtr<Site>,
    value: UnsafeCell<T>,
    visit: Mutex<()>,
    /// How many calls wait for a visit to end.
    waiting: AtomicUsize,
    /// Ends the sleep of a visitor.
    waker: Option<Waker>,
    visitor: OnceLock<thread::ThreadId>,
}

pub(super) struct Guard<'a, T>(&'a Lock<T>, PhantomData<&'a mut T>);

/// Why a call cannot have the lock.
#[derive(Debug, PartialEq)]
pub(super) enum Busy {
    /// The call at this line has it.
    Call(&'static Site),
    /// The caller is the progress thread, in the middle of a visit.
    Visit,
}

// SAFETY: one thread at a time reaches the value. See the module's argument.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub(super) fn new(value: T, waker: Option<Waker>) -> Self {
        Self {
            holder: AtomicPtr::new(ptr::null_mut()),
            value: UnsafeCell::new(value),
            visit: Mutex::new(()),
            waiting: AtomicUsize::new(0),
            waker,
            visitor: OnceLock::new(),
        }
    }

    /// For the program's call at `site`.
    #[inline(always)]
    pub(super) fn lock(&self, site: &'static Site) -> Result<Guard<'_, T>, Busy> {
        let holder = ptr::from_ref(site).cast_mut();
        self.take(holder).or_else(|_| self.lock_after_visit(holder))
    }

    /// For the progress thread. `None` if a call has the lock, or waits for it.
    pub(super) fn visit<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.visitor.get_or_init(|| thread::current().id());
        let _visit = self.visit.try_lock().ok().filter(|_| !self.is_wanted())?;
        let mut guard = self.take(VISITOR).ok()?;
        Some(work(&mut guard))
    }

    /// Whether a call waits for the visit to end.
    pub(super) fn is_wanted(&self) -> bool {
        self.waiting.load(SeqCst) > 0
    }

    /// Whether a visitor that sleeps in the transport can be woken.
    pub(super) fn has_waker(&self) -> bool {
        self.waker.is_some()
    }

    #[inline(always)]
    fn take(&self, holder: *mut Site) -> Result<Guard<'_, T>, *mut Site> {
        self.holder.compare_exchange(ptr::null_mut(), holder, Acquire, Relaxed)?;
        Ok(Guard(self, PhantomData))
    }

    #[cold]
    fn lock_after_visit(&self, holder: *mut Site) -> Result<Guard<'_, T>, Busy> {
        if self.visitor.get() == Some(&thread::current().id()) {
            return Err(Busy::Visit);
        }
        self.waiting.fetch_add(1, SeqCst);
        if let Some(waker) = &self.waker {
            // It is the transport's code. If it panics, the visitor's sleep ends by itself.
            let _ = catch_unwind(AssertUnwindSafe(|| waker.wake_by_ref()));
        }
        let visit = self.visit.lock().unwrap_or_else(PoisonError::into_inner);
        let taken = self.take(holder);
        drop(visit);
        self.waiting.fetch_sub(1, SeqCst);
        // SAFETY: there was no visit, so the holder is a location. See the module's argument.
        taken.map_err(|other| Busy::Call(unsafe { &*other }))
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.holder.store(ptr::null_mut(), Release);
    }
}

#[cfg(not(all(test, loom)))]
mod sync {
    pub(super) use std::sync::Mutex;
    pub(super) use std::sync::atomic::{AtomicPtr, AtomicUsize};
    pub(super) use std::thread;
}

#[cfg(all(test, loom))]
mod sync {
    pub(super) use loom::sync::Mutex;
    pub(super) use loom::sync::atomic::{AtomicPtr, AtomicUsize};
    pub(super) use loom::thread;
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::sync::{Arc, mpsc};
    use std::time::Duration;

    use super::*;

    #[test]
    fn neither_a_visit_nor_a_call_waits_for_a_call() {
        let (lock, site) = (Lock::new(1, None), Location::caller());
        let held = lock.lock(site);
        assert_eq!(lock.lock(Location::caller()).err(), Some(Busy::Call(site)));
        assert_eq!(lock.visit(|value| *value), None);
        drop(held);
        assert_eq!(lock.visit(|value| *value), Some(1));
        assert_eq!(lock.visit(|_| lock.lock(site).err()), Some(Some(Busy::Visit)));
    }

    #[test]
    fn the_program_waits_for_a_visit_and_sees_what_it_did() {
        let (lock, (sender, seen)) = (Arc::new(Lock::new(0, None)), mpsc::channel());
        let programs = lock.clone();
        lock.visit(|value| {
            thread::spawn(move || sender.send(*programs.lock(Location::caller()).unwrap()));
            thread::sleep(Duration::from_millis(20));
            *value = 1;
        });
        assert_eq!(seen.recv_timeout(Duration::from_secs(60)), Ok(1));
    }
}

#[cfg(all(test, loom))]
mod model {
    use loom::cell::UnsafeCell;
    use loom::sync::Arc;

    use super::*;

    /// Loom reports two accesses to the cell that the lock has not ordered.
    fn touch(cell: &mut UnsafeCell<()>) {
        cell.with_mut(|_| ());
    }

    #[test]
    fn a_call_always_gets_the_lock_from_a_visitor_and_has_it_alone() {
        loom::model(|| {
            let lock = Arc::new(Lock::new(UnsafeCell::new(()), None));
            let theirs = lock.clone();
            let visitor = thread::spawn(move || [theirs.visit(touch), theirs.visit(touch)]);
            for _ in 0..2 {
                touch(&mut lock.lock(Location::caller()).unwrap());
            }
            visitor.join().unwrap();
        });
    }

    #[test]
    fn of_two_calls_beside_a_visitor_one_gets_the_lock_and_the_other_at_worst_its_line() {
        loom::model(|| {
            let (lock, site) = (Arc::new(Lock::new(UnsafeCell::new(()), None)), Location::caller());
            let call = move |lock: Arc<Lock<_>>| lock.lock(site).map(|mut guard| touch(&mut guard));
            let (visited, called) = (lock.clone(), lock.clone());
            let visitor = thread::spawn(move || visited.visit(touch));
            let second = thread::spawn(move || call(called));
            let outcomes = [call(lock), second.join().unwrap()];
            visitor.join().unwrap();
            assert!(outcomes.contains(&Ok(())));
            assert!(
                outcomes.iter().flat_map(|it| it.as_ref().err()).all(|it| *it == Busy::Call(site))
            );
        });
    }
}
