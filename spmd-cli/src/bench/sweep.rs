//! Finds the place in a page at which a buffer makes a case slowest.
//!
//! On some processors a copy is many times slower at a few distances between its source and its
//! destination, modulo a page. An ordinary case meets only the one that its allocator happens to
//! give. `bench/sweep.h` in the repository does the same with MPI. Change both together.

use super::timing::median;

pub(crate) const PAGE: usize = 4096;
/// Every place at which an `f64` can start.
const OFFSETS: usize = PAGE / size_of::<f64>();
/// Offsets are compared only within a group, which is timed in about a millisecond. So the ranks'
/// cores seldom move during one. A group's offsets are far apart, so that few of them are slow.
const GROUPS: usize = 16;
/// An offset's median pass counts, so one that meets an interruption or a move does no harm.
const PASSES: usize = 3;

/// The offset in bytes for which `time` is the longest.
pub(crate) fn worst_offset<E>(mut time: impl FnMut(usize) -> Result<f64, E>) -> Result<usize, E> {
    let mut slowness = vec![Vec::new(); OFFSETS];
    for _ in 0..PASSES {
        for group in 0..GROUPS {
            let places = (group..OFFSETS).step_by(GROUPS);
            let seconds = places.clone().map(|place| time(place * size_of::<f64>()));
            let seconds = seconds.collect::<Result<Vec<_>, _>>()?;
            let usual = median(seconds.clone());
            for (place, seconds) in places.zip(seconds) {
                slowness[place].push(seconds / usual);
            }
        }
    }
    let slowness = Vec::from_iter(slowness.into_iter().map(median));
    let worst = (0..OFFSETS).max_by(|&a, &b| slowness[a].total_cmp(&slowness[b]));
    Ok(worst.unwrap_or_default() * size_of::<f64>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_slow_offset_is_found_though_the_machine_changes_speed_and_interrupts() {
        for slow in [0, 8, 1000, PAGE - 8] {
            for change in [100, 700, 1400] {
                let mut calls = 0;
                let found = worst_offset(|offset| {
                    calls += 1;
                    let machine = if calls < change { 5.0 } else { 1.0 };
                    let interruption = if calls % 97 == 0 { 100.0 } else { 0.0 };
                    Ok::<_, ()>(machine * if offset == slow { 1.5 } else { 1.0 } + interruption)
                });
                assert_eq!(found, Ok(slow), "with a change at call {change}");
            }
        }
    }
}
