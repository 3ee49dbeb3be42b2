//! Keeps the processes' copies of a [`Board`] alike, over a transport of the kind under test.
//!
//! That transport may be broken, and the report must still say how. So each note has a checksum and
//! names its own sender, and an entry is sent again until every peer has answered it.

use std::hash::{DefaultHasher, Hasher};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use spmd_core::Transport;
use spmd_core::transport::{Bare, Event};

use super::board::{Board, Entry};
use super::rig::caught;
use super::{Outcome, SHORT_PATIENCE};

/// A write to the board waits for up to this long before the courier sees it.
const NAP: Duration = Duration::from_millis(1);
const SEND_AGAIN: Duration = Duration::from_millis(100);
/// A breach is cut to this many characters, so that it fits into a frame.
const LONGEST_TEXT: usize = 8 << 10;

/// The thread that carries the entries. Dropping this ends it.
pub(super) struct Courier {
    is_dismissed: Arc<AtomicBool>,
    until_done: mpsc::Receiver<()>,
}

struct Rounds {
    bare: Bare<Box<dyn Transport>>,
    board: Arc<Board>,
    rank: usize,
    /// For each rank, how many of its entries have come, and how many of this one's it has.
    taken: Vec<u64>,
    answered: Vec<u64>,
    last_sent: Option<Instant>,
}

/// An entry with its number, or with no entry the answer to it.
struct Note {
    sender: usize,
    number: u64,
    entry: Option<Entry>,
}

impl Courier {
    pub(super) fn start(transport: Box<dyn Transport>, board: Arc<Board>) -> Outcome<Self> {
        let (rank, counts) = (transport.rank(), vec![0; transport.size()]);
        let (bare, taken) = (Bare::new(transport), counts.clone());
        let mut rounds =
            Rounds { bare, board: board.clone(), rank, taken, answered: counts, last_sent: None };
        let (is_dismissed, (done, until_done)) =
            (Arc::new(AtomicBool::new(false)), mpsc::channel());
        let courier = Self { is_dismissed: is_dismissed.clone(), until_done };
        thread::Builder::new().name("courier".into()).spawn(move || {
            let _done = done;
            if let Err(why) = caught(move || rounds.make(&is_dismissed)) {
                board.give_up(why.to_string());
            }
        })?;
        Ok(courier)
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        self.is_dismissed.store(true, SeqCst);
        // A thread that is stuck in its transport is left behind.
        let _ = self.until_done.recv_timeout(2 * SHORT_PATIENCE);
    }
}

impl Rounds {
    fn make(&mut self, is_dismissed: &AtomicBool) -> Outcome {
        while !is_dismissed.load(SeqCst) {
            self.send_oldest()?;
            for event in self.bare.poll(NAP)? {
                match event {
                    Event::Frame(_, bytes) => {
                        Note::decode(&bytes).map_or(Ok(()), |it| self.read(it))?
                    }
                    Event::Ended(peer) => {
                        return Err(format!("the link to rank {peer} ended").into());
                    }
                    _ => {}
                }
            }
        }
        // The last answers may still be queued.
        let (start, mut peers) = (Instant::now(), self.peers().peekable());
        while let Some(&peer) = peers.peek().filter(|_| start.elapsed() < SHORT_PATIENCE) {
            match self.bare.transport().flushed(peer) {
                true => _ = peers.next(),
                false => _ = self.bare.poll(NAP)?,
            }
        }
        Ok(self.bare.transport().close(SHORT_PATIENCE)?)
    }

    fn peers(&self) -> impl Iterator<Item = usize> + use<> {
        let rank = self.rank;
        (0..self.taken.len()).filter(move |&peer| peer != rank)
    }

    fn send_oldest(&mut self) -> Outcome {
        let Some((number, entry)) = self.board.undelivered() else { return Ok(()) };
        let lacking = Vec::from_iter(self.peers().filter(|&peer| self.answered[peer] <= number));
        if lacking.is_empty() {
            self.board.mark_delivered();
            self.last_sent = None;
        } else if self.last_sent.is_none_or(|time| time.elapsed() >= SEND_AGAIN) {
            let note = Note { sender: self.rank, number, entry: Some(entry) }.encode();
            lacking.into_iter().try_for_each(|peer| self.bare.send(peer, &note))?;
            self.last_sent = Some(Instant::now());
        }
        Ok(())
    }

    fn read(&mut self, Note { sender, number, entry }: Note) -> Outcome {
        let Some(entry) = entry else {
            self.answered[sender] = self.answered[sender].max(number + 1);
            return Ok(());
        };
        if number == self.taken[sender] {
            self.board.copy(entry);
            self.taken[sender] += 1;
        }
        Ok(self.bare.send(sender, &Note { sender: self.rank, number, entry: None }.encode())?)
    }
}

impl Note {
    fn encode(self) -> Vec<u8> {
        let (kind, key, rest) = match self.entry {
            None => ("answer", 0, String::new()),
            Some(Entry::Count { key, amount }) => ("count", key, amount.to_string()),
            Some(Entry::Breach { key, seen }) => {
                ("breach", key, seen.chars().take(LONGEST_TEXT).collect())
            }
        };
        let text = format!("{} {} {kind} {key} {rest}", self.sender, self.number);
        format!("{} {text}", checksum(&text)).into()
    }

    /// `None` if it has been changed on its way.
    fn decode(bytes: &[u8]) -> Option<Self> {
        let (sum, text) = str::from_utf8(bytes).ok()?.split_once(' ')?;
        let words = Vec::from_iter(text.splitn(5, ' '));
        let [sender, number, kind, key, rest] = words[..] else { return None };
        let entry = match (kind, key.parse().ok()?) {
            ("count", key) => Some(Entry::Count { key, amount: rest.parse().ok()? }),
            ("breach", key) => Some(Entry::Breach { key, seen: rest.to_owned() }),
            _ => None,
        };
        let note = Self { sender: sender.parse().ok()?, number: number.parse().ok()?, entry };
        (sum == checksum(text)).then_some(note)
    }
}

fn checksum(text: &str) -> String {
    let mut hasher = DefaultHasher::new();
    hasher.write(text.as_bytes());
    format!("{:x}", hasher.finish())
}
