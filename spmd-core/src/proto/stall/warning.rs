//! Decides which of the ranks in one stall warns of it.
//!
//! Shortly before its warning is due, a rank tells all others. A waiting rank that hears of this
//! first holds back, and of two that tell each other at once, the higher does. The warning itself
//! is announced too, and ends the matter for all that are waiting then.

use std::time::Duration;

use crate::transport::FOREVER;

/// How long a rank holds back for a warning that another has announced, and may never give.
const HOLD_BACK: Duration = Duration::from_secs(4);

/// Where one wait stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Warning {
    #[default]
    Pending,
    NotBefore(Duration),
    Announced,
    Given,
}

impl Warning {
    /// How long the call must have been stalled for it to warn.
    pub(super) fn due(self, after: Duration) -> Duration {
        match self {
            Self::Pending | Self::Announced => after,
            Self::NotBefore(time) => after.max(time),
            Self::Given => FOREVER,
        }
    }

    /// Another rank has announced a warning.
    pub(super) fn hear(&mut self, from_lower: bool, stalled: Duration) {
        if *self != Self::Given && (from_lower || *self != Self::Announced) {
            *self = Self::NotBefore(stalled + HOLD_BACK);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lower_of_two_ranks_that_announce_at_once_goes_on() {
        let second = Duration::from_secs(1);
        let due = |mut warning: Warning, from_lower| {
            warning.hear(from_lower, second);
            warning.due(second)
        };
        assert_eq!(due(Warning::Announced, false), second);
        assert!(due(Warning::Announced, true) > second && due(Warning::Pending, false) > second);
        assert_eq!(due(Warning::Given, true), FOREVER);
    }
}
