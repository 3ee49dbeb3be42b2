//! What a process remembers from one of a job's worlds to the next, when ranks are replaced.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::handshake::Generation;

/// Keeps a process that has missed one of its job's worlds out of all later ones, since another
/// process has had its rank. Clones share their state.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct Lineage(Arc<Mutex<State>>);

// Nothing panics while it has the lock. Without these, a `Config` could not cross `catch_unwind`.
impl UnwindSafe for Lineage {}
impl RefUnwindSafe for Lineage {}

#[derive(Debug, Default)]
struct State {
    generation: Generation,
    has_met_survivors: bool,
}

impl Lineage {
    /// Whether this process, or another that it has met, has been in an earlier world.
    pub fn is_rejoining(&self) -> bool {
        let state = self.0.lock();
        state.generation.joined > 0 || state.has_met_survivors
    }

    pub(crate) fn generation(&self) -> Generation {
        self.0.lock().generation
    }

    pub(crate) fn met_survivors(&self) {
        self.0.lock().has_met_survivors = true;
    }

    /// The world with this number has begun to form.
    pub(crate) fn welcomed(&self, number: u32) {
        let mut state = self.0.lock();
        state.generation.welcomed = number;
        state.has_met_survivors |= number > 1;
    }

    pub(crate) fn joined(&self) {
        let generation = &mut self.0.lock().generation;
        generation.joined = generation.welcomed;
    }
}
