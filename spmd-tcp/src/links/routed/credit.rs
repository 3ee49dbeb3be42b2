//! Flow control for the frames that rank 0 passes on.
//!
//! All of a rank's routed frames share its one link to rank 0. If rank 0 stopped reading that link
//! for the sake of a slow destination, it would hold up the frames for all the others too. So each
//! source has a window for each destination, keeps what exceeds it, and gets credit back from rank
//! 0 while that destination's queue is short.

use std::collections::{BTreeMap, BTreeSet};

use crate::links::queue::{Queue, Spares};

/// Rank 0 gives no credit for a destination while it has more than this queued for it.
const BACKLOG: usize = 4 << 20;

/// The bytes that one source may have on their way through rank 0 to one destination.
fn window(size: usize) -> usize {
    ((16 << 20) / size).clamp(512 << 10, 2 << 20)
}

/// A source's side.
pub(super) struct Windows {
    window: usize,
    /// The bytes for which no credit has come back, by destination.
    spent: BTreeMap<usize, usize>,
    /// What waits for credit, by destination. No queue in it is empty.
    held: BTreeMap<usize, Queue>,
    spares: Spares,
}

/// Rank 0's side.
pub(super) struct Relay {
    window: usize,
    /// The credit that has not been given back, by destination and source.
    owed: BTreeMap<(usize, usize), usize>,
    /// The pairs that are owed enough to be worth a record.
    due: BTreeSet<(usize, usize)>,
}

/// A peer has sent more than its window, or given back credit that was never spent.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::links) struct Overrun;

impl Windows {
    pub(super) fn new(size: usize) -> Self {
        let (spent, held, spares) = Default::default();
        Self { window: window(size), spent, held, spares }
    }

    /// Spends credit on as much of a frame as may go now, and returns that part. Keeps the rest.
    pub(super) fn admit<'a>(
        &mut self,
        dest: usize,
        [header, payload]: [&'a [u8]; 2],
    ) -> [&'a [u8]; 2] {
        let spent = self.spent.entry(dest).or_default();
        let len = (header.len() + payload.len()).min(self.window - *spent);
        *spent += len;
        if len < header.len() + payload.len() {
            self.held.entry(dest).or_default().push_after(
                len,
                &[header, payload],
                &mut self.spares,
            );
        }
        [&header[..len.min(header.len())], &payload[..len.saturating_sub(header.len())]]
    }

    /// Takes credit back, and spends it on what is held for that destination.
    pub(super) fn refund(
        &mut self,
        dest: usize,
        credit: usize,
        mut send: impl FnMut(&[u8]),
    ) -> Result<(), Overrun> {
        let spent = self.spent.entry(dest).or_default();
        *spent = spent.checked_sub(credit).ok_or(Overrun)?;
        let Some(held) = self.held.get_mut(&dest) else { return Ok(()) };
        held.drain_with(&mut self.spares, |piece| {
            let len = piece.len().min(self.window - *spent);
            if len > 0 {
                send(&piece[..len]);
            }
            *spent += len;
            len
        });
        if held.is_empty() {
            self.held.remove(&dest);
        }
        Ok(())
    }

    pub(super) fn holds(&self, dest: usize) -> bool {
        self.held.contains_key(&dest)
    }

    /// The lowest destination for which something is held.
    pub(super) fn first_held(&self) -> Option<usize> {
        self.held.keys().next().copied()
    }

    /// Discards what is held for a destination that can no longer be reached.
    pub(super) fn discard(&mut self, dest: usize) {
        self.held.remove(&dest);
    }
}

impl Relay {
    pub(super) fn new(size: usize) -> Self {
        Self { window: window(size), owed: BTreeMap::new(), due: BTreeSet::new() }
    }

    /// Notes bytes that are passed on.
    pub(super) fn charge(&mut self, source: usize, dest: usize, len: usize) -> Result<(), Overrun> {
        let owed = self.owed.entry((dest, source)).or_default();
        *owed += len;
        if *owed >= self.window / 4 {
            self.due.insert((dest, source));
        }
        if *owed <= self.window { Ok(()) } else { Err(Overrun) }
    }

    /// The source, destination and amount of some credit that can go back now.
    pub(super) fn next_credit(
        &mut self,
        queued: impl Fn(usize) -> usize,
    ) -> Option<(usize, usize, usize)> {
        let &(dest, source) = self.due.iter().find(|&&(dest, _)| queued(dest) <= BACKLOG)?;
        self.due.remove(&(dest, source));
        Some((source, dest, self.owed.remove(&(dest, source))?))
    }

    /// The sources whose credit waits for that destination.
    pub(super) fn held_up_by(&self, dest: usize) -> impl Iterator<Item = usize> {
        self.due.range((dest, 0)..(dest + 1, 0)).map(|&(_, source)| source)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn a_full_window_holds_only_its_own_destination_and_credit_releases_it_in_order() {
        let mut windows = Windows::new(4);
        let long = Vec::from_iter((0..3 * MIB).map(|i| (i % 251) as u8));
        let mut sent = windows.admit(2, [&long[..64], &long[64..]]).concat();
        assert_eq!((sent.len(), windows.first_held()), (2 * MIB, Some(2)));
        assert_eq!(windows.admit(2, [b"ab", b"c"]).concat(), b"");
        assert_eq!(windows.admit(3, [b"ab", b"c"]).concat(), b"abc");
        for credit in [1000, 2 * MIB] {
            windows.refund(2, credit, |piece| sent.extend(piece)).unwrap();
        }
        assert!(sent == [&long[..], b"abc"].concat() && !windows.holds(2));
        assert_eq!(windows.refund(3, 4, |_| {}), Err(Overrun));
    }

    #[test]
    fn credit_waits_while_the_destination_has_a_backlog_and_an_overrun_is_refused() {
        let mut relay = Relay::new(4);
        relay.charge(1, 2, 2 * MIB).unwrap();
        relay.charge(1, 3, MIB).unwrap();
        let queued = |dest| if dest == 2 { BACKLOG + 1 } else { 0 };
        assert_eq!(relay.next_credit(queued), Some((1, 3, MIB)));
        assert_eq!(relay.next_credit(queued), None);
        assert_eq!(Vec::from_iter(relay.held_up_by(2)), [1]);
        assert_eq!(relay.charge(1, 2, 1), Err(Overrun));
    }
}
