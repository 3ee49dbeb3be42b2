//! The lock of a scope, which the program's thread takes often and the progress thread seldom.
//!
//! A mutex that can be slept on needs an atomic exchange to unlock, which is a tenth of the time of
//! a short request. So the value is behind a flag that nobody waits for, and the progress thread
//! holds a real mutex as well, on which the program's thread can sleep.

use parking_lot::{Mutex, MutexGuard};
use spin::mutex::{SpinMutex, SpinMutexGuard};

pub(super) struct Lock<T> {
    value: SpinMutex<T>,
    visitor: Mutex<()>,
}

impl<T> Lock<T> {
    pub(super) fn new(value: T) -> Self {
        Self { value: SpinMutex::new(value), visitor: Mutex::new(()) }
    }

    /// For the program's thread, which must not hold it already.
    #[inline(always)]
    pub(super) fn lock(&self) -> SpinMutexGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_after_visit())
    }

    #[inline(always)]
    pub(super) fn try_lock(&self) -> Option<SpinMutexGuard<'_, T>> {
        self.value.try_lock()
    }

    /// For the progress thread. `None` if the lock is taken.
    pub(super) fn visit<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let visitor = self.visitor.try_lock()?;
        let result = self.value.try_lock().map(|mut value| work(&mut value));
        MutexGuard::unlock_fair(visitor);
        result
    }

    #[cold]
    fn lock_after_visit(&self) -> SpinMutexGuard<'_, T> {
        let _visitor = self.visitor.lock();
        self.try_lock().expect("a buffer or an operator has called into its own scope")
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn the_program_always_gets_the_lock_and_no_change_is_lost() {
        let lock = Lock::new(0);
        let visit = |count: &mut usize| {
            let seen = *count;
            thread::yield_now();
            *count = seen + 1;
        };
        let visits = thread::scope(|threads| {
            let visitor = threads.spawn(|| (0..200).filter_map(|_| lock.visit(visit)).count());
            let mut own = 0;
            while !visitor.is_finished() {
                *lock.lock() += 1;
                own += 1;
            }
            own + visitor.join().unwrap()
        });
        assert_eq!(*lock.lock(), visits);
    }
}
