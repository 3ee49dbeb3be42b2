//! Moves parts between ranks that both know of them, so that no other rank takes part.

use std::collections::TryReserveError;
use std::vec;

use arrayvec::ArrayVec;

use super::context::{BATCH, Context, Incoming};
use crate::error::Result;
use crate::proto::{Append, Length, SendOp};
use crate::transport::Pieces;

/// A part's place in an order on which all ranks agree.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    /// How many parts between the same two ranks come before it.
    round: usize,
    /// How many places round the ring it goes.
    distance: usize,
}

/// The sends or the receives that a rank has yet to make, by their turns.
struct Queue<T>(vec::IntoIter<(Turn, T)>);

/// The buffers that one message has yet to fill, each with the rank that sends it.
struct Scatter<'s, 'b>(&'s mut [(usize, &'b mut [u8])]);

impl Context<'_> {
    /// The parts for one rank are one message, and so are the buffers for one.
    pub(crate) async fn neighbor_exchange(
        &mut self,
        sends: &mut [(usize, &[u8])],
        receives: &mut [(usize, &mut [u8])],
    ) -> Result<()> {
        sends.sort_by_key(|part| part.0);
        receives.sort_by_key(|part| part.0);
        let sends = Vec::from_iter(sends.chunk_by(|a, b| a.0 == b.0));
        let mut receives = Vec::from_iter(receives.chunk_by_mut(|a, b| a.0 == b.0).map(Scatter));
        let dests = sends.iter().map(|parts| ("destination", parts[0].0));
        for (role, rank) in dests.chain(receives.iter().map(|it| ("source", it.0[0].0))) {
            self.check_rank(role, rank)?;
            if rank == self.rank {
                return Err(self.invalid(format_args!("it names itself as a {role}")));
            }
        }
        let ranks = **self;
        let sends = sends.iter().map(|parts| {
            (parts[0].0, SendOp::of_pieces(ranks.member(parts[0].0), Pieces::joined(parts)))
        });
        let receives = receives.iter_mut().map(|scatter| {
            let source = scatter.0[0].0;
            if scatter.0.len() == 1 {
                return (source, ranks.copy_from(source, scatter.0[0].1));
            }
            let length = Length::Exactly(scatter.0.iter().map(|part| part.1.len() as u64).sum());
            (source, ranks.append_from(source, scatter, length))
        });
        self.transfer(sends, receives).await;
        Ok(())
    }

    /// Sends parts to other ranks, and receives those that others send.
    ///
    /// Every rank takes its parts by their turns, and a turn's send and receive in one step. So both
    /// ranks of the earliest unfinished part have reached it.
    pub(super) async fn transfer<'s, 'r>(
        &mut self,
        sends: impl Iterator<Item = (usize, SendOp<'s>)>,
        receives: impl Iterator<Item = (usize, Incoming<'r>)>,
    ) {
        let mut sends =
            Queue::new(sends.map(|(dest, part)| (self.distance(self.rank, dest), part)));
        let mut receives =
            Queue::new(receives.map(|(source, part)| (self.distance(source, self.rank), part)));
        while let Some(first) = sends.turn(0).into_iter().chain(receives.turn(0)).min() {
            // A step has at most one message to each rank and one from it, so it ends with its round.
            let next_round = Turn { round: first.round + 1, distance: 0 };
            let past_batch = sends.turn(BATCH).into_iter().chain(receives.turn(BATCH));
            let end = past_batch.fold(next_round, Turn::min);
            self.step(&sends.take_before(end), &mut receives.take_before(end)).await;
        }
    }
}

impl Append for Scatter<'_, '_> {
    fn unit(&self) -> usize {
        1
    }

    fn append(&mut self, mut bytes: &[u8], _: u64) -> Result<(), TryReserveError> {
        let mut rooms = std::mem::take(&mut self.0);
        while let Some((_, room)) = rooms.first_mut() {
            let Some(whole) = bytes.split_off(..room.len()) else {
                spmd_kernels::copy(room.split_off_mut(..bytes.len()).unwrap_or_default(), bytes);
                break;
            };
            spmd_kernels::copy(room, whole);
            rooms = &mut rooms[1..];
        }
        self.0 = rooms;
        Ok(())
    }
}

impl<T> Queue<T> {
    /// Takes each part with its distance.
    fn new(parts: impl Iterator<Item = (usize, T)>) -> Self {
        let mut parts =
            Vec::from_iter(parts.map(|(distance, part)| (Turn { round: 0, distance }, part)));
        parts.sort_by_key(|&(turn, _)| turn);
        for of_one_rank in parts.chunk_by_mut(|a, b| a.0 == b.0) {
            for (round, (turn, _)) in of_one_rank.iter_mut().enumerate() {
                turn.round = round;
            }
        }
        parts.sort_by_key(|&(turn, _)| turn);
        Self(parts.into_iter())
    }

    fn turn(&self, place: usize) -> Option<Turn> {
        self.0.as_slice().get(place).map(|&(turn, _)| turn)
    }

    fn take_before(&mut self, end: Turn) -> ArrayVec<T, BATCH> {
        let count = self.0.as_slice().partition_point(|&(turn, _)| turn < end);
        self.0.by_ref().take(count).map(|(_, part)| part).collect()
    }
}
