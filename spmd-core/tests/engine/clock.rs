//! Bounds on time, on a clock that jumps where a rank would sleep, so that they are exact.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use spmd_core::ErrorKind::{Failed, Timeout};
use spmd_core::transport::{Frame, Inbox};
use spmd_core::{Result, Transport, World};
use spmd_mem::Mem;

use crate::support::{assert_error, defaults, millis};
use crate::watchdog::watched;

#[test]
fn the_default_timeout_is_ten_minutes() {
    let (clock, [first, _absent]) = (Clock::default(), pair());
    let world = World::new(Hurried::new(first, &clock), defaults()).unwrap();
    assert_error(watched(|| world.barrier()), Timeout, Some(1), &["600s"]);
    assert_eq!(clock.lock().unwrap().as_secs(), 600);
}

#[test]
fn a_launch_of_threads_has_no_timeout() {
    let clocks = [Clock::default(), Clock::default()];
    let transports = pair().into_iter().zip(&clocks).map(|(mem, clock)| Hurried::new(mem, clock));
    let outcome = watched(|| {
        spmd_core::launch(transports.collect(), defaults(), |world| {
            while world.rank() == 1 && clocks[0].lock().unwrap().as_secs() < 3600 {
                world.try_probe(None, None)?;
                std::thread::sleep(millis(1));
            }
            Ok(world.barrier()?)
        })
    });
    outcome.unwrap();
}

#[test]
fn a_drop_during_a_panic_waits_at_most_a_second_for_a_stuck_link() {
    let (clock, [first, second]) = (Clock::default(), pair());
    let transport = Hurried { stuck: true, ..Hurried::new(first, &clock) };
    let panics = AssertUnwindSafe(|| {
        let _world = World::new(transport, defaults().timeout(None)).unwrap();
        panic!("on purpose");
    });
    assert!(watched(|| catch_unwind(panics)).is_err());
    assert!(*clock.lock().unwrap() <= millis(1000));
    let peer = World::new(second, defaults()).unwrap();
    assert_error(watched(|| peer.barrier()), Failed, Some(0), &["rank 0 panicked"]);
}

#[test]
fn close_gives_up_on_a_stuck_link_at_the_timeout() {
    let (clock, [first, _second]) = (Clock::default(), pair());
    let transport = Hurried { stuck: true, ..Hurried::new(first, &clock) };
    let world = World::new(transport, defaults().timeout(Some(millis(30_000)))).unwrap();
    assert_error(watched(|| world.close()), Timeout, Some(1), &["close"]);
    assert_eq!(clock.lock().unwrap().as_secs(), 30);
}

/// The time that has passed.
type Clock = Arc<Mutex<Duration>>;

struct Hurried {
    inner: Mem,
    start: Instant,
    elapsed: Clock,
    /// Whether it never calls a destination flushed.
    stuck: bool,
}

impl Hurried {
    fn new(inner: Mem, elapsed: &Clock) -> Self {
        Self { inner, start: Instant::now(), elapsed: elapsed.clone(), stuck: false }
    }
}

impl Transport for Hurried {
    fn rank(&self) -> usize {
        self.inner.rank()
    }

    fn size(&self) -> usize {
        self.inner.size()
    }

    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        self.inner.send(dest, frame);
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        *self.elapsed.lock().unwrap() += wait.max(Duration::from_micros(100));
        self.inner.poll(inbox, Duration::ZERO)
    }

    fn flushed(&self, _: usize) -> bool {
        !self.stuck
    }

    fn now(&self) -> Instant {
        self.start + *self.elapsed.lock().unwrap()
    }
}

fn pair() -> [Mem; 2] {
    spmd_mem::connect(2).unwrap().try_into().unwrap()
}
