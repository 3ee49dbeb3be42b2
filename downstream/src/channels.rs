//! A transport between threads, over one `std::sync::mpsc` channel per rank.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use spmd::Transport;
use spmd::transport::{Frame, Inbox, Packet};

enum Event {
    Packet(Packet),
    Dropped,
}

/// One rank's channel, and a way into every rank's.
pub struct Channels {
    rank: usize,
    /// With this rank's own, so that `events` never disconnects and an idle `poll` sleeps.
    ranks: Vec<Sender<(usize, Event)>>,
    events: Receiver<(usize, Event)>,
}

/// The transports of all `size` ranks, in rank order.
pub fn connect(size: usize) -> Vec<Channels> {
    let (ranks, receivers): (Vec<_>, Vec<_>) = (0..size).map(|_| channel()).unzip();
    let transport = |(rank, events)| Channels { rank, ranks: ranks.clone(), events };
    receivers.into_iter().enumerate().map(transport).collect()
}

impl Channels {
    fn post(&self, dest: usize, event: Event) {
        // It fails only if `dest` has gone, and a link that has ended discards.
        let _ = self.ranks[dest].send((self.rank, event));
    }
}

impl Transport for Channels {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.ranks.len()
    }

    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        self.post(dest, Event::Packet(frame.detach()));
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> spmd::Result<()> {
        let first = self.events.recv_timeout(wait);
        for (from, event) in first.into_iter().chain(self.events.try_iter()) {
            match event {
                Event::Packet(packet) => inbox.packet(from, packet),
                Event::Dropped => inbox.ended(from, "its channels were dropped"),
            }
        }
        Ok(())
    }
}

impl Drop for Channels {
    fn drop(&mut self) {
        for peer in (0..self.size()).filter(|&peer| peer != self.rank) {
            self.post(peer, Event::Dropped);
        }
    }
}
