//! What a job says while it waits.

use std::time::Duration;

use parking_lot::Mutex;
use spmd_core::Options;

use super::deadlines::{SECOND, assert_ok, run};
use crate::Simulation;

/// The process has one logger, so each test picks out its own warnings by their text.
struct Log(Mutex<Vec<String>>);

static LOG: Log = Log(Mutex::new(Vec::new()));

#[test]
fn a_job_warns_once_for_one_stall_and_names_the_late_rank() {
    for (seed, size, late) in [(1, 2, 1), (2, 8, 0), (3, 8, 5), (4, 19, 7)] {
        let warnings = warnings_with("on 7771 u8", || {
            assert_ok(run(impatient(seed, size), move |world, clock| {
                clock.compute(if world.rank() == late { 1000 * SECOND } else { Duration::ZERO });
                world.all_reduce(&mut [0u8; 7771], spmd_core::op::Max)
            }));
        });
        assert_eq!(warnings.len(), 1, "{warnings:#?}");
        assert!(
            warnings[0].contains(&format!("because rank {late} has not arrived")),
            "{warnings:?}"
        );
        assert!(warnings[0].contains(file!()));
    }
}

#[test]
fn one_line_warns_ever_more_rarely() {
    let warnings = warnings_with("recv(tag 7772)", || {
        assert_ok(run(impatient(1, 2), |world, clock| {
            (0..20).try_for_each(|_| match world.rank() {
                0 => world.recv::<u8>(1, 7772).map(drop),
                _ => {
                    clock.compute(50 * SECOND);
                    world.send(0, 7772, &[0u8])
                }
            })
        }));
    });
    let waits = Vec::from_iter(warnings.iter().map(|text| &text[..21]));
    assert_eq!(waits, ["no progress for 10.0s", "no progress for 20.0s", "no progress for 40.0s"]);
}

#[test]
fn ranks_that_only_poll_each_other_are_warned_too() {
    for (way, pause) in
        [("try_probe", SECOND / 10), ("probe_timeout", SECOND), ("recv(tag 7773)", SECOND / 100)]
    {
        let warnings = warnings_with(&format!("it is polling in {way} at {}", file!()), || {
            assert_ok(run(impatient(1, 3), move |world, clock| {
                let next = (world.rank() + 1) % 3;
                while clock.now() < 15 * SECOND {
                    match way {
                        "try_probe" => {
                            world.try_probe(Some(next), None).map(|_| clock.compute(pause))?
                        }
                        "probe_timeout" => drop(world.probe_timeout(Some(next), None, pause)?),
                        _ => world.overlap(|ops| {
                            let message = ops.recv::<u8>(next, 7773);
                            while !message.is_done() && clock.now() < 15 * SECOND {
                                clock.compute(pause);
                            }
                            message.cancel().map(drop)
                        })?,
                    }
                }
                world.barrier()
            }));
        });
        assert_eq!(warnings.len(), 1, "{way}: {warnings:#?}");
    }
}

#[test]
fn closing_with_messages_unreceived_warns() {
    let warnings = warnings_with("tag 7774", || {
        assert_ok(run(impatient(1, 2), |world, clock| {
            (0..3 * world.rank()).try_for_each(|_| world.send(0, 7774, &[0u8; 300_000]))?;
            clock.compute(SECOND);
            world.barrier()
        }));
    });
    assert_eq!(warnings.len(), 1);
    assert!(warnings[0].starts_with("rank 0 closed without receiving 3 messages"), "{warnings:?}");
}

fn impatient(seed: u64, size: usize) -> Simulation {
    Simulation::new(seed, size).options(Options::default().warn_after(Some(10 * SECOND)))
}

fn warnings_with(words: &str, work: impl FnOnce()) -> Vec<String> {
    let _ = log::set_logger(&LOG);
    log::set_max_level(log::LevelFilter::Warn);
    work();
    LOG.0.lock().extract_if(.., |text| text.contains(words)).collect()
}

impl log::Log for Log {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().push(record.args().to_string());
    }

    fn flush(&self) {}
}
