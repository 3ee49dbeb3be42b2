//! A Unix signal that has ended a rank or interrupted the launcher.

use std::fmt;

use signal_hook::consts::signal::SIGINT;
use signal_hook::low_level;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Signal(pub(super) i32);

impl Signal {
    pub(crate) fn exit_code(self) -> u8 {
        u8::try_from(128 + self.0).unwrap_or(u8::MAX)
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
