//! The type of a signal on Windows, which has none.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Signal {}

impl Signal {
    pub(crate) fn exit_code(self) -> u8 {
        match self {}
    }

    pub(crate) fn pass_to_parent(self) {
        match self {}
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}
