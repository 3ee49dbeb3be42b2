//! The transport of a world of one, which needs neither backend.

use std::time::Duration;

use spmd_core::transport::{Frame, Inbox};
use spmd_core::{Result, Transport};

pub(super) struct Solo;

impl Transport for Solo {
    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        1
    }

    /// The engine keeps what a rank sends to itself, so there is no link, and nothing to do.
    fn send(&mut self, _dest: usize, _frame: Frame<'_>) {}

    fn poll(&mut self, _inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        std::thread::sleep(wait);
        Ok(())
    }
}
