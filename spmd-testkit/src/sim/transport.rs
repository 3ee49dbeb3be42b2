//! One rank's end of the simulated network.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fmt, io};

use fastrand::Rng;
use spmd_core::transport::{Frame, Inbox};
use spmd_core::{Result, Transport};

use super::network::{Item, up_to};
use super::schedule::{Pause, Scheduler};
use super::windows::Windows;

/// A program that keeps polling gives up its turn once in this many polls, for a time that doubles
/// every `DOUBLING` polls up to `LONGEST`. A short burst then costs little time on the clock, and
/// an endless one few turns.
const BURST: u32 = 16;
const DOUBLING: u32 = 1024;
const LONGEST: Duration = Duration::from_millis(100);

/// The transport of a [`Simulation`](crate::Simulation). The seed decides which of its links move
/// packets, which move bytes that are cut at random places, and which ranks share windows.
pub struct Sim {
    scheduler: Arc<Scheduler>,
    windows: Arc<Windows>,
    rank: usize,
    rng: Rng,
    latency: Duration,
    /// Polls with no wait since this rank last sent, received or slept.
    idle_polls: u32,
    /// Whether it has used a window since its last poll.
    has_looked: AtomicBool,
}

impl Sim {
    pub(super) fn new(scheduler: Arc<Scheduler>, windows: Arc<Windows>, rank: usize) -> Self {
        let (rng, latency) = scheduler.temperament(rank);
        Self {
            scheduler,
            windows,
            rank,
            rng,
            latency,
            idle_polls: 0,
            has_looked: AtomicBool::new(false),
        }
    }

    fn pause_for(&mut self, wait: Duration) -> Pause {
        if !wait.is_zero() {
            self.idle_polls = 0;
            return Pause::UpTo(wait);
        }
        self.idle_polls = self.idle_polls.wrapping_add(1);
        match self.idle_polls {
            // As if the operating system had taken the core away.
            1 if self.rng.u8(..4) == 0 => Pause::For(up_to(&mut self.rng, self.latency)),
            polls if polls.is_multiple_of(BURST) => {
                let doublings = (polls / DOUBLING).min(20);
                Pause::UpTo(LONGEST.min(Duration::from_micros(u64::from(BURST) << doublings)))
            }
            _ => Pause::None,
        }
    }
}

impl Transport for Sim {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.scheduler.size()
    }

    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        self.idle_polls = 0;
        self.scheduler.send(self.rank, dest, frame);
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        // A window takes as long as the frames that it replaces would, so that a fault at a given time
        // meets a program at about the same point either way.
        if std::mem::take(self.has_looked.get_mut()) && !wait.is_zero() {
            let hop = Duration::from_micros(1) + up_to(&mut self.rng, self.latency);
            let hops = self.size().next_power_of_two().ilog2();
            self.scheduler.compute(self.rank, wait.min(hop * hops));
        }
        let pause = self.pause_for(wait);
        for (from, item) in self.scheduler.poll(self.rank, pause)? {
            self.idle_polls = 0;
            match item {
                Item::Packet(packet) => inbox.packet(from, packet),
                Item::Bytes(bytes) if self.rng.bool() => inbox.bytes(from, &bytes),
                Item::Bytes(bytes) => {
                    let mut stream = ShortReads { rest: &bytes, rng: &mut self.rng };
                    while !stream.rest.is_empty() {
                        inbox.read(from, &mut stream)?;
                    }
                }
                Item::End(why) => inbox.ended(from, why),
            }
        }
        Ok(())
    }

    fn flushed(&self, dest: usize) -> bool {
        self.scheduler.is_flushed(self.rank, dest)
    }

    fn host(&self) -> Option<u64> {
        self.scheduler.host(self.rank)
    }

    fn shared_window(&self, rank: usize) -> Option<&[AtomicU64]> {
        self.windows.of(rank, self.rank).inspect(|_| self.has_looked.store(true, Relaxed))
    }

    fn now(&self) -> Instant {
        self.scheduler.now()
    }

    fn is_simulated(&self) -> bool {
        true
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        self.scheduler.leave(self.rank);
    }
}

impl fmt::Debug for Sim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sim").field("rank", &self.rank).field("size", &self.size()).finish()
    }
}

struct ShortReads<'a> {
    rest: &'a [u8],
    rng: &'a mut Rng,
}

impl io::Read for ShortReads<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = if self.rng.bool() { u64::MAX } else { self.rng.u64(1..=1 << 12) };
        io::Read::take(&mut self.rest, most).read(buffer)
    }
}
