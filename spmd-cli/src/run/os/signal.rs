//! A Unix signal that has ended a rank or reached the launcher.

use std::fmt;

use serde::{Deserialize, Serialize};
use signal_hook::consts::signal::*;
use signal_hook::low_level;

pub(super) const ENDING_SIGNALS: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Signal(pub(super) i32);

impl Signal {
    pub(crate) fn asks_to_end(self) -> bool {
        ENDING_SIGNALS.contains(&self.0)
    }

    pub(crate) fn asks_to_suspend(self) -> bool {
        self.0 == SIGTSTP
    }

    /// Stops the launcher until it gets `SIGCONT`.
    pub(crate) fn suspend(self) {
        let _ = low_level::emulate_default_handler(self.0);
    }

    pub(crate) fn exit_code(self) -> u8 {
        u8::try_from(self.0.saturating_add(128)).unwrap_or(u8::MAX)
    }

    /// Makes the launcher die of `SIGINT` if that interrupted it. A shell that runs it in a loop
    /// leaves the loop only then, and not if it merely exits.
    pub(crate) fn pass_to_parent(self) {
        if self.0 == SIGINT {
            let _ = low_level::emulate_default_handler(SIGINT);
        }
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match low_level::signal_name(self.0) {
            Some(name) => f.write_str(name),
            None => write!(f, "signal {}", self.0),
        }
    }
}
