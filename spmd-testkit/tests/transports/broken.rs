//! Transports with one flaw each, and what `check` says of them.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use spmd_core::transport::{Frame, Inbox};
use spmd_core::{Result, Transport};
use spmd_testkit::{check, check_rank};

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    Drops,
    Duplicates,
    Reorders,
    CorruptsPayload,
    CorruptsHeader,
    MisreportsSource,
    SleepsThrough,
    LosesLastAtClose,
    NeverEnds,
    NeverReturns,
    Panics,
    /// Only frames of a length that no bare case sends.
    CorruptsRarely,
    /// Each rank has its own copy of every window.
    CopiesWindows,
}

/// The frame of each rank that is mishandled.
const UNLUCKY: usize = 30;

struct Flawed {
    flaw: Flaw,
    rank: usize,
    peers: Vec<mpsc::Sender<(usize, Option<Vec<u8>>)>>,
    letters: mpsc::Receiver<(usize, Option<Vec<u8>>)>,
    sent: usize,
    /// Frames that are kept back, with their destinations.
    held: Vec<(usize, Vec<u8>)>,
    window: [AtomicU64; 1],
}

#[test]
fn the_same_transport_with_no_flaw_passes() {
    // It is neither `Send` nor `'static`.
    let calls = Cell::new(0);
    let make = |size| {
        calls.set(calls.get() + 1);
        connect(Flaw::None, size)
    };
    check(make).unwrap();
    assert!(calls.get() > 100);
}

#[test]
fn a_dropped_frame() {
    caught(Flaw::Drops, &["frames_arrive_as_sent", "in place of frame 30", "came frame 31"]);
}

#[test]
fn a_duplicated_frame() {
    caught(Flaw::Duplicates, &["frames_arrive_as_sent", "in place of frame 31", "came frame 30"]);
}

#[test]
fn a_reordered_frame() {
    caught(Flaw::Reorders, &["frames_arrive_as_sent", "in place of frame 30", "came frame 31"]);
}

#[test]
fn a_corrupted_payload() {
    caught(Flaw::CorruptsPayload, &["frames_arrive_as_sent", "bytes that nobody sent"]);
}

#[test]
fn a_corrupted_header() {
    caught(Flaw::CorruptsHeader, &["frames_arrive_as_sent", "a header that arrived changed"]);
}

#[test]
fn a_misreported_source() {
    caught(Flaw::MisreportsSource, &["frames_arrive_as_sent", "at size 3"]);
}

/// Each of these shows only when a wait runs out, so they share the time.
#[test]
fn sleeping_through_an_arrival_losing_the_last_frame_or_never_ending() {
    let flaws = [
        (Flaw::SleepsThrough, ["not run", "an_arrival_ends_the_sleep", "poll slept"]),
        (Flaw::LosesLastAtClose, ["not run", "close_loses_nothing", "got 8 of 9 frames"]),
        (Flaw::NeverEnds, ["broke 2 of", "a_dropped_transport_ends_its_links", "end of a link"]),
        (Flaw::NeverReturns, ["broke 1 of", "poll_returns_with_nothing", "stuck in a call"]),
    ];
    thread::scope(|scope| {
        for (flaw, says) in flaws {
            scope.spawn(move || caught(flaw, &says));
        }
    });
}

#[test]
fn a_window_that_is_not_shared() {
    caught(Flaw::CopiesWindows, &["a_window_is_shared", "lacks what its owner has written"]);
}

#[test]
fn panicking() {
    caught(Flaw::Panics, &["frames_arrive_as_sent", "panicked: unlucky"]);
}

#[test]
fn a_flaw_that_only_a_world_meets() {
    let report =
        caught(Flaw::CorruptsRarely, &["all_reduce_follows_the_tree", "is wrong from element"]);
    assert!(!report.contains("not run"), "{report}");
}

#[test]
fn a_make_that_returns_the_wrong_transports() {
    let reversed = check(|size| connect(Flaw::None, size).into_iter().rev().collect());
    assert!(reversed.unwrap_err().to_string().contains("transport 0 says it is rank 1 of 2"));
    let too_many = check(|size| connect(Flaw::None, size + 1));
    assert!(too_many.unwrap_err().to_string().contains("at size 1, make returned 2 transports"));
}

#[test]
fn with_one_rank_in_each_process_no_flaw_passes() {
    assert_eq!(check_apart(Flaw::None, 4), [const { Ok(()) }; 4]);
}

#[test]
fn with_one_rank_in_each_process_every_flaw_is_reported_by_all() {
    let flaws = [
        (Flaw::Drops, 2, "in place of frame 30"),
        (Flaw::Duplicates, 2, "in place of frame 31"),
        (Flaw::Reorders, 2, "in place of frame 30"),
        (Flaw::CorruptsPayload, 2, "bytes that nobody sent"),
        (Flaw::CorruptsHeader, 2, "a header that arrived changed"),
        (Flaw::MisreportsSource, 3, "frames_arrive_as_sent"),
        (Flaw::SleepsThrough, 2, "an_arrival_ends_the_sleep"),
        (Flaw::LosesLastAtClose, 2, "close_loses_nothing"),
        (Flaw::NeverEnds, 2, "a_dropped_transport_ends_its_links"),
        (Flaw::NeverReturns, 1, "stuck in a call"),
        (Flaw::Panics, 2, "panicked: unlucky"),
        (Flaw::CorruptsRarely, 2, "for lack of ranks, left out these cases: "),
    ];
    thread::scope(|scope| {
        for (flaw, size, words) in flaws {
            scope.spawn(move || {
                for report in check_apart(flaw, size).into_iter().map(Result::unwrap_err) {
                    assert!(report.contains(words), "no {words:?} in {report}");
                }
            });
        }
    });
}

/// Runs `check_rank` on threads that share nothing but their transports, as processes would.
fn check_apart(flaw: Flaw, size: usize) -> Vec<std::result::Result<(), String>> {
    let (senders, supplies): (Vec<_>, Vec<_>) = (0..size).map(|_| mpsc::channel()).unzip();
    let senders = &Mutex::new(senders);
    let process = |supply: mpsc::Receiver<Flawed>| {
        let make = || {
            let senders = senders.lock().unwrap();
            supply.try_recv().unwrap_or_else(|_| {
                for (sender, end) in senders.iter().zip(connect(flaw, size)) {
                    let _ = sender.send(end);
                }
                supply.recv().unwrap()
            })
        };
        check_rank(make).map_err(|report| report.to_string())
    };
    thread::scope(|scope| {
        let spawned =
            Vec::from_iter(supplies.into_iter().map(|it| scope.spawn(move || process(it))));
        spawned.into_iter().map(|process| process.join().unwrap()).collect()
    })
}

fn caught(flaw: Flaw, says: &[&str]) -> String {
    let start = Instant::now();
    let report = check(|size| connect(flaw, size)).unwrap_err().to_string();
    assert!(says.iter().all(|words| report.contains(words)), "{report}");
    assert!(start.elapsed() < Duration::from_secs(60), "it took {:?}", start.elapsed());
    report
}

fn connect(flaw: Flaw, size: usize) -> Vec<Flawed> {
    let (peers, inboxes): (Vec<_>, Vec<_>) = (0..size).map(|_| mpsc::channel()).unzip();
    let end = |(rank, letters)| {
        let (peers, held) = (peers.clone(), Vec::new());
        Flawed { flaw, rank, peers, letters, sent: 0, held, window: Default::default() }
    };
    inboxes.into_iter().enumerate().map(end).collect()
}

impl Flawed {
    fn post(&self, from: usize, dest: usize, bytes: Vec<u8>) {
        let _ = self.peers[dest].send((from, Some(bytes)));
    }

    fn release(&mut self) {
        for (dest, bytes) in std::mem::take(&mut self.held) {
            self.post(self.rank, dest, bytes);
        }
    }
}

impl Transport for Flawed {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.peers.len()
    }

    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        let (mut bytes, mut from) = (frame.bytes().concat(), self.rank);
        let unlucky = self.sent == UNLUCKY;
        self.sent += 1;
        match self.flaw {
            Flaw::Drops if unlucky && bytes.len() < 1000 => return,
            Flaw::Duplicates if unlucky => self.post(from, dest, bytes.clone()),
            Flaw::Reorders if unlucky => return self.held.push((dest, bytes)),
            Flaw::CorruptsPayload if unlucky => *bytes.last_mut().unwrap() ^= 1,
            Flaw::CorruptsHeader if unlucky => bytes[20] ^= 1,
            Flaw::MisreportsSource if unlucky => {
                from = (0..self.size()).find(|&rank| rank != from && rank != dest).unwrap_or(from);
            }
            Flaw::Panics if unlucky => panic!("unlucky"),
            Flaw::CorruptsRarely if bytes.len() >> 10 == 128 => *bytes.last_mut().unwrap() ^= 1,
            // The latest frame waits for the next call, which `close` fails to be.
            Flaw::LosesLastAtClose => {
                self.release();
                return self.held.push((dest, bytes));
            }
            _ => {}
        }
        self.post(from, dest, bytes);
        self.release();
    }

    fn shared_window(&self, _: usize) -> Option<&[AtomicU64]> {
        (self.flaw == Flaw::CopiesWindows).then_some(&self.window)
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, mut wait: Duration) -> Result<()> {
        self.release();
        match self.flaw {
            Flaw::SleepsThrough => thread::sleep(std::mem::take(&mut wait)),
            Flaw::NeverReturns if self.size() == 1 && wait.as_millis() > 10 => wait = Duration::MAX,
            _ => {}
        }
        let first = self.letters.recv_timeout(wait).ok();
        for (from, bytes) in first.into_iter().chain(self.letters.try_iter()) {
            match bytes {
                Some(bytes) => inbox.bytes(from, &bytes),
                None if self.flaw == Flaw::NeverEnds => {}
                None => inbox.ended(from, "its channel was dropped"),
            }
        }
        Ok(())
    }
}

impl Drop for Flawed {
    fn drop(&mut self) {
        for peer in &self.peers {
            let _ = peer.send((self.rank, None));
        }
    }
}
