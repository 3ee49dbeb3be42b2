//! The lock of a scope, which the program's thread takes often and the progress thread seldom.
//!
//! A mutex that can be slept on needs an atomic exchange to unlock, which would be nearly a tenth of
//! the work of a short request. So the value is behind a flag that nobody waits for. During a
//! *visit* the progress thread holds a real mutex as well, on which the program's thread can sleep.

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
    use std::sync::{Arc, mpsc};
    use std::thread;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_visit_does_not_wait_for_the_program() {
        let lock = Lock::new(1);
        let held = lock.lock();
        assert_eq!(lock.visit(|value| *value), None);
        drop(held);
        assert_eq!(lock.visit(|value| *value), Some(1));
    }

    #[test]
    fn the_program_waits_for_a_visit_and_sees_what_it_did() {
        let (lock, (sender, seen)) = (Arc::new(Lock::new(0)), mpsc::channel());
        let programs = lock.clone();
        lock.visit(|value| {
            thread::spawn(move || sender.send(*programs.lock()));
            thread::sleep(Duration::from_millis(20));
            *value = 1;
        });
        assert_eq!(seen.recv_timeout(Duration::from_secs(60)), Ok(1));
    }
}
