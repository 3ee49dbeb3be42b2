//! The type of a signal on Windows, which has none.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Signal {}

impl Signal {
    pub(crate) fn asks_to_end(self) -> bool {
        match self {}
    }

    pub(crate) fn asks_to_suspend(self) -> bool {
        match self {}
    }

    pub(crate) fn suspend(self) {
        match self {}
    }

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
