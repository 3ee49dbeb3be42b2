//! Times a cache line between two ranks, which shows whether their cores share a cache.
//!
//! A virtual machine's cores move about, and every case changes several times over with them. The
//! line lies outside the library under test, so it says the same whichever library that is.
//!
//! `bench/line.h` in the repository does the same with MPI. Change both together.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;
use std::time::{Duration, Instant};

use spmd::op::{Max, Min};
use spmd::{BoxError, Transport, World};

use super::page;

/// A timing is the median of this many samples, so that an interrupt does not spoil it.
const SAMPLES: usize = 5;
const ROUND_TRIPS: u64 = 32;
/// Ranks that take longer over one timing are not running at the same time.
const LIMIT: Duration = Duration::from_millis(5);
/// A hypervisor places an idle core anew when it wakes. One in three pauses of this length moved
/// the cores on an EPYC host, and pauses of 2 ms hardly ever did.
const PAUSE: Duration = Duration::from_millis(20);
/// After this many pauses in a row that moved nothing, the machine is taken to have one placement.
const PAUSES: u32 = 25;

/// One rank's end of the line. Both ranks make every call, and get the same answers.
pub(crate) struct Line {
    /// Counts the passes. Rank 0 adds to it when it is even, and rank 1 when it is odd.
    counter: &'static AtomicU64,
    timings: u64,
    pauses_left: u32,
}

/// Whether two times of the line belong to one placement. Those of a placement differ by a fifth,
/// and those of two placements by four or five times.
pub(crate) fn alike(a: f64, b: f64) -> bool {
    a.max(b) < 2.0 * a.min(b)
}

impl Line {
    /// `None` unless the world is two ranks that can map the same memory.
    pub(crate) fn open<T: Transport>(world: &mut World<T>) -> Result<Option<Self>, BoxError> {
        if world.size() != 2 {
            return Ok(None);
        }
        let mut number = [getrandom::u64().map_err(|error| error.to_string())?];
        let _name = (world.rank() == 0).then(|| page::Name::create(number[0]));
        world.broadcast(0, &mut number)?;
        let counter = page::map(number[0]).ok();
        let both = world.all_reduce_scalar(u8::from(counter.is_some()), Min)? == 1;
        Ok(counter.filter(|_| both).map(|counter| Self {
            counter,
            timings: 0,
            pauses_left: PAUSES,
        }))
    }

    /// The seconds that the line takes one way, or `None` if the ranks take turns on a core. The
    /// ranks must have just left a barrier.
    pub(crate) fn time<T: Transport>(&mut self, world: &mut World<T>) -> spmd::Result<Option<f64>> {
        let ours = self.bounce(world.rank() as u64).unwrap_or(f64::INFINITY);
        let seconds = world.all_reduce_scalar(ours, Max)?;
        Ok(seconds.is_finite().then_some(seconds))
    }

    /// Idles until the line's time is unlike `seconds`, and says whether that happened.
    pub(crate) fn await_move<T: Transport>(
        &mut self,
        world: &mut World<T>,
        seconds: f64,
    ) -> spmd::Result<bool> {
        while self.pauses_left > 0 {
            self.pauses_left -= 1;
            thread::sleep(PAUSE);
            world.barrier()?;
            if self.time(world)?.is_some_and(|now| !alike(now, seconds)) {
                self.pauses_left = PAUSES;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn bounce(&mut self, rank: u64) -> Option<f64> {
        // Each timing has its own range of counts, so one that was given up cannot upset the next.
        self.timings += 1;
        let mut count = (self.timings << 32) + rank;
        if rank == 0 {
            self.counter.store(count, Release);
        }
        let deadline = Instant::now() + LIMIT;
        let mut samples = [0.0; SAMPLES];
        for sample in &mut samples {
            let start = Instant::now();
            for _ in 0..ROUND_TRIPS {
                let mut looks = 0_u32;
                while self.counter.load(Acquire) != count {
                    looks += 1;
                    if looks.is_multiple_of(4096) && Instant::now() > deadline {
                        return None;
                    }
                }
                self.counter.store(count + 1, Release);
                count += 2;
            }
            *sample = start.elapsed().as_secs_f64() / (2 * ROUND_TRIPS) as f64;
        }
        samples.sort_by(f64::total_cmp);
        Some(samples[SAMPLES / 2])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_whose_peer_never_answers_gives_up() {
        static COUNTER: AtomicU64 = AtomicU64::new(0);
        for rank in [0, 1] {
            let mut line = Line { counter: &COUNTER, timings: 7 * rank, pauses_left: 0 };
            assert_eq!(line.bounce(rank), None);
        }
    }
}
