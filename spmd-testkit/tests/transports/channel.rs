//! The least that a transport can be: one channel into each rank.

use std::sync::mpsc;
use std::time::Duration;

use spmd_core::transport::{Frame, Inbox, Packet};
use spmd_core::{Result, Transport};

/// The sender's rank, and `None` when it is gone.
type Letter = (usize, Option<Packet>);

pub(crate) struct Channel {
    rank: usize,
    peers: Vec<mpsc::Sender<Letter>>,
    letters: mpsc::Receiver<Letter>,
}

pub(crate) fn connect(size: usize) -> Vec<Channel> {
    let (peers, inboxes): (Vec<_>, Vec<_>) = (0..size).map(|_| mpsc::channel()).unzip();
    let end = |(rank, letters)| Channel { rank, peers: peers.clone(), letters };
    inboxes.into_iter().enumerate().map(end).collect()
}

impl Transport for Channel {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.peers.len()
    }

    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        let _ = self.peers[dest].send((self.rank, Some(frame.detach())));
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        let first = self.letters.recv_timeout(wait).ok();
        for (from, packet) in first.into_iter().chain(self.letters.try_iter()) {
            match packet {
                Some(packet) => inbox.packet(from, packet),
                None => inbox.ended(from, "its channel was dropped"),
            }
        }
        Ok(())
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        for peer in &self.peers {
            let _ = peer.send((self.rank, None));
        }
    }
}
