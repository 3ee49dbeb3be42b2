//! The links between simulated ranks: what is on them, and when it arrives.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use spmd_core::transport::{Frame, Packet};

/// Cuts within this many bytes of a frame's start fall in or near its header.
const NEAR_HEADER: u64 = 96;

pub(super) struct Network {
    ports: Vec<Port>,
    /// Of four links, how many are byte streams.
    streams: u8,
    latency: Duration,
    /// How much a link takes before it is no longer flushed.
    buffer: u64,
}

pub(super) enum Item {
    Packet(Packet),
    Bytes(Vec<u8>),
    End(String),
}

/// One rank's side of the network.
struct Port {
    /// Each link has a generator of its own, so the order in which they are made does not matter.
    seed: u64,
    /// By sender, made on first use.
    inbound: BTreeMap<usize, Link>,
    next_arrival: Option<Duration>,
    /// By destination, when it will be flushed.
    unflushed: BTreeMap<usize, Duration>,
}

/// One direction between two ranks.
struct Link {
    rng: Rng,
    is_stream: bool,
    latency: Duration,
    /// In order of arrival.
    items: VecDeque<(Duration, Item)>,
    /// When the last byte so far will have left the sender.
    busy_until: Duration,
    ended: bool,
}

impl Network {
    pub(super) fn new(rng: &mut Rng, size: usize, slowest: Duration) -> Self {
        let port = |_| Port {
            seed: rng.u64(..),
            inbound: BTreeMap::new(),
            next_arrival: None,
            unflushed: BTreeMap::new(),
        };
        Self {
            ports: (0..size).map(port).collect(),
            streams: [0, 2, 4][usize::from(rng.u8(..3))],
            latency: slowest / (1 << rng.u32(..8)),
            buffer: [0, 64 << 10, u64::MAX][usize::from(rng.u8(..3))],
        }
    }

    /// A typical frame's time on a link.
    pub(super) fn latency(&self) -> Duration {
        self.latency
    }

    pub(super) fn send(&mut self, now: Duration, from: usize, dest: usize, frame: Frame<'_>) {
        let buffer = self.buffer;
        let link = self.link(from, dest);
        if link.ended {
            return;
        }
        let len: usize = frame.bytes().iter().map(|part| part.len()).sum();
        if link.is_stream {
            let mut rest = frame.bytes().concat();
            while rest.len() > 1 && link.rng.bool() {
                let reach = if link.rng.bool() { NEAR_HEADER } else { u64::MAX };
                let tail = rest.split_off(link.rng.u64(1..reach.min(rest.len() as u64)) as usize);
                link.push(now, rest.len(), Item::Bytes(rest));
                rest = tail;
            }
            link.push(now, rest.len(), Item::Bytes(rest));
        } else {
            link.push(now, len, Item::Packet(frame.detach()));
        }
        let flushed = link.busy_until.saturating_sub(link.time_for(buffer));
        if flushed > now {
            self.ports[from].unflushed.insert(dest, flushed);
        }
        self.ports[dest].note_arrivals_from(from);
    }

    /// Ends a link at `at`, or after what is on it. What would arrive after `losing` never does.
    pub(super) fn end(
        &mut self,
        (from, dest): (usize, usize),
        at: Duration,
        losing: Option<Duration>,
        why: &str,
    ) {
        let link = self.link(from, dest);
        let before = link.items.len();
        link.items.retain(|&(arrival, _)| losing.is_none_or(|losing| arrival <= losing));
        let has_lost = link.items.len() < before;
        if !std::mem::replace(&mut link.ended, true) || has_lost {
            link.push(at, 0, Item::End(why.into()));
        }
        if has_lost {
            self.ports[dest].find_next_arrival();
        } else {
            self.ports[dest].note_arrivals_from(from);
        }
    }

    /// Drops all that is on its way to a rank that has gone, and all that is sent later.
    pub(super) fn disconnect(&mut self, rank: usize) {
        for from in 0..self.ports.len() {
            let link = self.link(from, rank);
            link.items.clear();
            link.ended = true;
        }
        self.ports[rank].next_arrival = None;
        self.ports[rank].unflushed.clear();
    }

    pub(super) fn is_flushed(&self, from: usize, dest: usize) -> bool {
        !self.ports[from].unflushed.contains_key(&dest)
    }

    /// When something next arrives for a rank, or one of its links is flushed.
    pub(super) fn next_event(&self, rank: usize) -> Option<Duration> {
        let port = &self.ports[rank];
        port.unflushed.values().copied().chain(port.next_arrival).min()
    }

    /// What has arrived for a rank. Like a real transport, it reads its links in any order, and may
    /// leave some for the next poll.
    pub(super) fn take(&mut self, now: Duration, rank: usize, rng: &mut Rng) -> Vec<(usize, Item)> {
        let port = &mut self.ports[rank];
        port.unflushed.retain(|_, flushed| *flushed > now);
        let mut taken = Vec::new();
        if port.next_arrival.is_none_or(|arrival| arrival > now) {
            return taken;
        }
        let mut ready: Vec<_> = port.inbound.iter_mut().filter(|(_, l)| l.is_due(now)).collect();
        ready.sort_by_cached_key(|_| rng.u32(..));
        if rng.u8(..4) == 0 {
            ready.truncate(1);
        }
        for (&from, link) in ready {
            while link.is_due(now)
                && let Some((_, item)) = link.items.pop_front()
            {
                match (taken.last_mut(), item) {
                    (Some((last, Item::Bytes(bytes))), Item::Bytes(more)) if *last == from => {
                        bytes.extend_from_slice(&more);
                    }
                    (_, item) => taken.push((from, item)),
                }
            }
        }
        port.find_next_arrival();
        taken
    }

    fn link(&mut self, from: usize, dest: usize) -> &mut Link {
        let port = &mut self.ports[dest];
        port.inbound.entry(from).or_insert_with(|| {
            let mut rng = Rng::with_seed(port.seed ^ from as u64).fork();
            Link {
                is_stream: rng.u8(..4) < self.streams,
                latency: self.latency / (1 << rng.u32(..4)),
                items: VecDeque::new(),
                busy_until: Duration::ZERO,
                ended: false,
                rng,
            }
        })
    }
}

impl Port {
    fn note_arrivals_from(&mut self, from: usize) {
        self.next_arrival = self.next_arrival.into_iter().chain(self.inbound[&from].next()).min();
    }

    fn find_next_arrival(&mut self) {
        self.next_arrival = self.inbound.values().filter_map(Link::next).min();
    }
}

impl Link {
    fn push(&mut self, now: Duration, len: usize, item: Item) {
        self.busy_until = self.busy_until.max(now).saturating_add(self.time_for(len as u64));
        // Now and then a frame is late enough for others to go the long way round it.
        let spread = if self.rng.u8(..16) == 0 { 8 } else { 1 };
        let delay = Duration::from_micros(1) + up_to(&mut self.rng, self.latency * spread);
        let previous = self.items.back().map_or(Duration::ZERO, |&(arrival, _)| arrival);
        self.items.push_back((previous.max(self.busy_until.saturating_add(delay)), item));
    }

    /// A link moves 256 KiB in the time of its latency, so a slow one is slow in both ways.
    fn time_for(&self, bytes: u64) -> Duration {
        Duration::from_nanos(bytes.saturating_mul(self.latency.as_nanos() as u64) >> 18)
    }

    fn next(&self) -> Option<Duration> {
        self.items.front().map(|&(arrival, _)| arrival)
    }

    fn is_due(&self, now: Duration) -> bool {
        self.next().is_some_and(|arrival| arrival <= now)
    }
}

pub(super) fn up_to(rng: &mut Rng, most: Duration) -> Duration {
    Duration::from_nanos(rng.u64(..=most.as_nanos() as u64))
}
