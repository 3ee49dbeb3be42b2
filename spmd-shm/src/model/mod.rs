//! Checks the rings with loom. A race on the data is a panic, and a lost wake-up is a deadlock.

use loom::sync::{Arc, Condvar, Mutex};
use loom::thread;

use crate::layout::{LINE, Layout};
use crate::{Rings, Sleep};

/// Stands for the socket on which a process sleeps.
#[derive(Clone, Default)]
struct Socket(Arc<(Mutex<bool>, Condvar)>);

struct Process {
    rings: Rings,
    peer: usize,
    own: Socket,
    theirs: Socket,
}

impl Socket {
    fn wake(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_one();
    }

    fn wait(&self) {
        let mut woken = self.0.0.lock().unwrap();
        while !std::mem::take(&mut *woken) {
            woken = self.0.1.wait(woken).unwrap();
        }
    }
}

impl Process {
    /// Their rings have four cells, and buffers of two lines.
    fn pair() -> [Self; 2] {
        let layout = Layout { slots: 2, cells: 4, buffer: 2 * LINE, chunks: 0, window: 0 };
        let made = [0, 1].map(|slot| Rings::with_layout(slot, layout).unwrap());
        let (memories, sockets) =
            ([made[0].1.clone(), made[1].1.clone()], <[Socket; 2]>::default());
        let mut peer = 2;
        made.map(|(mut rings, _)| {
            peer -= 1;
            rings.attach(peer, memories[peer].clone()).unwrap();
            Self { rings, peer, own: sockets[1 - peer].clone(), theirs: sockets[peer].clone() }
        })
    }

    fn send(&mut self, mut bytes: &[u8]) {
        loop {
            bytes = &bytes[self.rings.write(self.peer, &[], bytes, || self.theirs.wake())..];
            if bytes.is_empty() {
                return;
            }
            self.sleep(Sleep::Deep, &[self.peer]);
        }
    }

    fn receive(&mut self, len: usize, sleep: Sleep) -> Vec<u8> {
        let mut received = Vec::new();
        while received.len() < len {
            if self.rings.next_with_input(0).is_none() {
                self.sleep(sleep, &[]);
                continue;
            }
            self.rings
                .read(self.peer, |parts| received.extend(parts.concat()), || self.theirs.wake())
                .unwrap();
        }
        received
    }

    fn sleep(&mut self, sleep: Sleep, full: &[usize]) {
        if self.rings.fall_asleep(sleep, full) {
            self.own.wait();
        } else {
            thread::yield_now();
        }
        self.rings.wake_up();
    }
}

/// One process sends pieces of these lengths, and the other waits for the first `awaited` bytes.
fn check(lengths: &'static [usize], sleep: Sleep, awaited: usize) {
    loom::model(move || {
        let [mut writer, mut reader] = Process::pair();
        let sent = Vec::from_iter((0..lengths.iter().sum()).map(|i: usize| i as u8));
        let expected = sent.clone();
        let reading =
            thread::spawn(move || assert!(expected.starts_with(&reader.receive(awaited, sleep))));
        lengths.iter().fold(0, |at, len| {
            writer.send(&sent[at..][..*len]);
            at + len
        });
        reading.join().unwrap();
    });
}

#[test]
fn a_reader_that_falls_asleep_misses_no_message() {
    check(&[8, 8], Sleep::Light, 16);
}

#[test]
fn a_block_is_written_again_only_after_it_has_been_read() {
    check(&[3 * LINE], Sleep::Light, 3 * LINE);
}

#[test]
fn a_cell_is_written_again_only_after_it_has_been_read() {
    check(&[16; 5], Sleep::Light, 80);
}

#[test]
fn a_writer_without_room_wakes_a_reader_that_sleeps_deeply() {
    check(&[3 * LINE], Sleep::Deep, LINE);
}
