//! A transport over a ring of bytes for each link, the mistakes that such rings invite, and what
//! the suite says of each.

use std::collections::VecDeque;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use spmd_core::transport::{Frame, Inbox};
use spmd_core::{Result, Transport};

const CAPACITY: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flaw {
    None,
    /// Every 251st frame of a link changes places with the next.
    ReordersRarely,
    /// The frame at which a count of 16 bits wraps around is lost.
    CountsIn16Bits,
    /// A ring that is full to the last byte looks empty.
    FullLooksEmpty,
    /// A short frame goes into the ring ahead of a long one that waits for room.
    ShortOvertakes,
    /// Says `flushed` while up to this many bytes are queued.
    FlushedEarly(usize),
    /// Says that there is no room once the ring has been full.
    RoomNeverReturns,
    KeepsQueueOfEndedLink,
    HostChanges,
}

/// All that the ranks of one world share.
struct Memory {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    /// By source, then by destination.
    rings: Vec<Vec<Vec<u8>>>,
    gone: Vec<bool>,
}

pub(crate) struct Rings {
    flaw: Flaw,
    rank: usize,
    memory: Arc<Memory>,
    links: Vec<Link>,
}

#[derive(Clone, Default)]
struct Link {
    /// Frames that wait for room. The first may be partly written.
    queue: VecDeque<Vec<u8>>,
    sent: usize,
    was_full: bool,
    ended: bool,
}

/// Several of these show only when a wait runs out, so they share the time.
#[test]
fn each_flaw_breaks_the_clause_about_it() {
    let flaws = [
        (Flaw::ReordersRarely, "long_runs_keep_their_order", "in place of frame"),
        (Flaw::ReordersRarely, "crossing_runs_keep_their_order", "in place of frame"),
        (Flaw::CountsIn16Bits, "long_runs_keep_their_order", "in place of frame 65536"),
        (Flaw::ShortOvertakes, "long_runs_keep_their_order", "in place of frame"),
        (Flaw::FullLooksEmpty, "a_full_queue_loses_nothing", "of 4100 frames"),
        (Flaw::FlushedEarly(4096), "flushed_is_never_early", "flushed"),
        (Flaw::FlushedEarly(80), "flushed_is_never_early", "flushed"),
        (Flaw::RoomNeverReturns, "room_comes_back", "room on a link"),
        (Flaw::KeepsQueueOfEndedLink, "an_ended_link_holds_nothing_back", "not become flushed"),
        (Flaw::HostChanges, "the_host_never_changes", "the host changed"),
    ];
    thread::scope(|scope| {
        for (flaw, case, says) in flaws {
            scope.spawn(move || {
                let run = catch_unwind(|| spmd_testkit::__test(case, |size| connect(flaw, size)));
                let Err(breach) = run else { panic!("{case} passed with {flaw:?}") };
                let breach = breach.downcast::<String>().unwrap();
                let (_clause, seen) = breach.split_once('\n').unwrap();
                assert!(seen.contains(says), "{flaw:?}: {breach}");
            });
        }
    });
}

pub(crate) fn connect(flaw: Flaw, size: usize) -> Vec<Rings> {
    let state = State { rings: vec![vec![Vec::new(); size]; size], gone: vec![false; size] };
    let memory = Arc::new(Memory { state: Mutex::new(state), changed: Condvar::new() });
    let links = vec![Link::default(); size];
    (0..size)
        .map(|rank| Rings { flaw, rank, memory: memory.clone(), links: links.clone() })
        .collect()
}

impl Link {
    /// Moves what fits from the queue to the ring, and says whether anything did.
    fn write(&mut self, ring: &mut Vec<u8>) -> bool {
        let before = ring.len();
        while let Some(frame) = self.queue.front_mut() {
            let fits = frame.len().min(CAPACITY - ring.len());
            ring.extend(frame.drain(..fits));
            if !frame.is_empty() {
                self.was_full = true;
                break;
            }
            self.queue.pop_front();
        }
        ring.len() > before
    }
}

impl Transport for Rings {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.links.len()
    }

    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        let (link, bytes) = (&mut self.links[dest], frame.bytes().concat());
        let (number, last) = (link.sent, link.queue.len().saturating_sub(1));
        link.sent += 1;
        let passes_long = last > 0 && bytes.len() < 200 && link.queue[last].len() > 4096;
        match self.flaw {
            _ if link.ended => return,
            Flaw::CountsIn16Bits if number == 1 << 16 => return,
            // The frame stays in the queue, where the next one finds it.
            Flaw::ReordersRarely if number % 251 == 249 => return link.queue.push_back(bytes),
            Flaw::ReordersRarely if number % 251 == 250 => link.queue.insert(last, bytes),
            Flaw::ShortOvertakes if passes_long => link.queue.insert(last, bytes),
            _ => link.queue.push_back(bytes),
        }
        let ring = &mut self.memory.state.lock().rings[self.rank][dest];
        link.write(ring);
        if self.flaw == Flaw::FullLooksEmpty && ring.len() == CAPACITY && link.queue.is_empty() {
            ring.clear();
        }
        self.memory.changed.notify_all();
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        let mut state = self.memory.state.lock();
        for may_sleep in [!wait.is_zero(), false] {
            let mut moved = false;
            for (peer, link) in self.links.iter_mut().enumerate().filter(|(_, link)| !link.ended) {
                let arrived = &mut state.rings[peer][self.rank];
                if !arrived.is_empty() {
                    inbox.bytes(peer, arrived);
                    arrived.clear();
                    moved = true;
                }
                moved |= link.write(&mut state.rings[self.rank][peer]);
                if state.gone[peer] {
                    inbox.ended(peer, "its rings were dropped");
                    (link.ended, moved) = (true, true);
                }
            }
            if moved {
                self.memory.changed.notify_all();
            }
            if moved || !may_sleep {
                break;
            }
            self.memory.changed.wait_for(&mut state, wait);
        }
        Ok(())
    }

    fn flushed(&self, dest: usize) -> bool {
        let Link { queue, ended, .. } = &self.links[dest];
        match self.flaw {
            Flaw::FlushedEarly(bytes) => queue.iter().map(Vec::len).sum::<usize>() <= bytes,
            Flaw::KeepsQueueOfEndedLink => queue.is_empty(),
            _ => queue.is_empty() || *ended,
        }
    }

    fn has_room(&self, dest: usize) -> bool {
        self.flushed(dest) && !(self.flaw == Flaw::RoomNeverReturns && self.links[dest].was_full)
    }

    fn host(&self) -> Option<u64> {
        let has_sent = self.links.iter().any(|link| link.sent > 0);
        Some(u64::from(self.flaw == Flaw::HostChanges && has_sent))
    }
}

impl Drop for Rings {
    fn drop(&mut self) {
        self.memory.state.lock().gone[self.rank] = true;
        self.memory.changed.notify_all();
    }
}
