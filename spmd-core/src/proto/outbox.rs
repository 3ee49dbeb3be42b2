//! Control frames that the protocol has decided to send.
//!
//! A transport cannot send from inside its own poll, so they wait here until that returns. Each
//! frame that arrives adds at most a few.

use std::collections::VecDeque;

use crate::wire::{Header, Kind};

#[derive(Default)]
pub(crate) struct Outbox(VecDeque<Control>);

pub(crate) struct Control {
    /// `None` for every other rank.
    pub(crate) dest: Option<usize>,
    pub(crate) header: Header,
    pub(crate) payload: Vec<u8>,
}

impl Outbox {
    pub(super) fn signal(&mut self, dest: usize, kind: Kind) {
        self.push(dest, Header::new(kind), Vec::new());
    }

    pub(super) fn push(&mut self, dest: usize, header: Header, payload: Vec<u8>) {
        self.0.push_back(Control { dest: Some(dest), header, payload });
    }

    pub(super) fn push_to_all(&mut self, header: Header, payload: Vec<u8>) {
        self.0.push_back(Control { dest: None, header, payload });
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn pop(&mut self) -> Option<Control> {
        self.0.pop_front()
    }

    /// Empties it, and gives each frame's destination and kind.
    #[cfg(test)]
    pub(super) fn kinds(&mut self) -> Vec<(usize, Kind)> {
        self.0.drain(..).map(|frame| (frame.dest.unwrap(), frame.header.kind().unwrap())).collect()
    }
}
