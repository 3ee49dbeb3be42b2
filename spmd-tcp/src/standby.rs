//! Sends heartbeats between joining and the first use of the links.
//!
//! A program may keep a transport for long before it starts a world, whose progress thread would
//! poll it. Its peers must not take it for lost meanwhile, yet must still notice if it freezes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Waker;
use std::thread::JoinHandle;
use std::{io, panic};

use crate::links::Links;

/// A thread that owns the links, and gives them back when it ends.
pub(crate) struct Standby {
    thread: JoinHandle<Box<Links>>,
    is_ending: Arc<AtomicBool>,
    waker: Waker,
    is_relaying: bool,
}

impl Standby {
    /// `waker` ends a sleep of the links.
    pub(crate) fn start(mut links: Box<Links>, waker: Waker) -> io::Result<Self> {
        let (is_ending, is_relaying) = (Arc::new(AtomicBool::new(false)), links.is_relaying());
        let name = format!("spmd standby {}", links.routes().rank());
        let must_end = is_ending.clone();
        let thread = spmd_host::spawn(name, move || {
            // If the poller fails, the first poll meets that error again and reports it.
            while !must_end.load(SeqCst) && links.stand_by().is_ok() {}
            links
        })?;
        Ok(Self { thread, is_ending, waker, is_relaying })
    }

    /// Whether other ranks depend on this one to pass their frames on.
    pub(crate) fn is_relaying(&self) -> bool {
        self.is_relaying
    }

    #[cold]
    pub(crate) fn end(self) -> Box<Links> {
        self.is_ending.store(true, SeqCst);
        self.waker.wake();
        self.thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    }
}
