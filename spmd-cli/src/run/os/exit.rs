//! How a process ended.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::signal::Signal;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Exit {
    Code(i32),
    Signal(Signal),
    /// The connection to its host has ended, so nobody saw it exit.
    Unseen,
}

impl Exit {
    pub(crate) fn failed(self) -> bool {
        self != Self::Code(0)
    }

    /// The launcher's own code for this failure, as a shell would give it.
    pub(crate) fn code(self) -> u8 {
        match self {
            // Windows has codes of 32 bits, and cutting one short could make it 0.
            Self::Code(code) => u8::try_from(code).unwrap_or(1),
            Self::Signal(signal) => signal.exit_code(),
            Self::Unseen => 1,
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => write!(f, "was killed by {signal}"),
            Self::Unseen => f.write_str("was lost with its host"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_code_is_never_cut_to_success() {
        assert_eq!(Exit::Code(256).code(), 1);
    }
}
