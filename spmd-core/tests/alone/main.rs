//! Tests that measure the whole process, or fill it. They run one at a time.

#![forbid(unsafe_code)]

mod huge;
mod memory;
mod threads;
#[path = "../engine/watchdog.rs"]
mod watchdog;

use std::sync::Mutex;

use peak_alloc::PeakAlloc;
use stats_alloc::StatsAlloc;

#[global_allocator]
static HEAP: StatsAlloc<PeakAlloc> = StatsAlloc::new(PeakAlloc);

const MIB: usize = 1 << 20;

#[track_caller]
fn alone(test: impl FnOnce()) {
    static TURN: Mutex<()> = Mutex::new(());
    // A test that failed has poisoned it, but holds it no more.
    let _turn = TURN.lock();
    watchdog::watched(test);
}
