//! Transports that have no world yet, and those under a wrapper that does not forward `attach`.

use std::thread::{self, sleep};
use std::time::Duration;

use spmd_core::transport::{Frame, Inbox};
use spmd_core::{ErrorKind, Options, Result, Transport};
use spmd_tcp::{Config, Listener, Tcp, join_transport};

use crate::support::*;

/// Forwards what it takes to lose no frames, but not `attach`.
#[derive(Debug)]
struct Wrapper(Tcp);

impl Transport for Wrapper {
    fn rank(&self) -> usize {
        self.0.rank()
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        self.0.send(dest, frame);
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        self.0.poll(inbox, wait)
    }

    fn flushed(&self, dest: usize) -> bool {
        self.0.flushed(dest)
    }

    fn relaying(&self) -> bool {
        self.0.relaying()
    }

    fn close(&mut self, wait: Duration) -> Result<()> {
        self.0.close(wait)
    }
}

fn transports(size: usize, config: &Config) -> Vec<Tcp> {
    let listener = Listener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr();
    thread::scope(|scope| {
        let join = |rank| scope.spawn(move || join_transport(addr, &config.clone().rank(rank)));
        let joiners = Vec::from_iter((1..size).map(join));
        let root = listener.accept_transport(size, config);
        let all = [root].into_iter().chain(joiners.into_iter().map(|it| it.join().unwrap()));
        all.map(Result::unwrap).collect()
    })
}

pub(crate) fn a_transport_that_is_kept_for_long_before_its_world_is_alive() {
    watched(|| {
        side_by_side(under(SETUPS, [0, 2]), |(setup, late)| {
            side_by_side(transports(3, &config(setup).liveness(Some(2 * SECOND))), |transport| {
                if transport.rank() == late {
                    sleep(6 * SECOND);
                }
                let mut world = World::new(transport, Options::default()).unwrap();
                exercise(&mut world).and_then(|()| world.close()).unwrap();
            });
        });
    });
}

#[test]
fn a_rank_can_close_before_the_world_of_its_peer_starts() {
    each(SETUPS, |config| {
        for early in [0, 1] {
            let mut transports = transports(2, &config);
            World::new(transports.remove(early), Options::default()).unwrap().close().unwrap();
            let late = World::new(transports.remove(0), Options::default()).unwrap();
            assert_error(late.recv::<u8>(early, 0), ErrorKind::Left, Some(early), &[]);
        }
    });
}

/// Rank 1 sends to rank 2 while that computes, as does rank 0, which may have to route.
pub(crate) fn a_wrapped_rank_that_computes_is_alive_reads_and_routes() {
    each(SETUPS, |config| {
        let (sent, all_sent) = std::sync::mpsc::channel();
        let (all_sent, message) = (std::sync::Mutex::new(all_sent), pattern(12 * MIB, 0));
        side_by_side(transports(3, &config.liveness(Some(2 * SECOND))), |transport| {
            let world = spmd_core::World::new(Wrapper(transport), Options::default()).unwrap();
            if world.rank() == 1 {
                world.send(2, 0, &message).unwrap();
                sent.send(()).and(sent.send(())).unwrap();
            } else {
                all_sent.lock().unwrap().recv().unwrap();
                sleep(6 * SECOND);
            }
            if world.rank() == 2 {
                assert!(world.recv::<u8>(1, 0).unwrap() == message);
            }
            world.barrier().and_then(|()| world.close()).unwrap();
        });
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_rank_that_freezes_before_its_world_starts_is_lost() {
    use crate::support::job::{Part, Program};

    let program = Program::new(|part, cues| {
        let transport = part.transport()?;
        if part.rank == 1 {
            cues.wait();
        }
        World::new(transport, Options::default())?.barrier()
    });
    side_by_side(SETUPS, |setup| {
        let mut job = program.start(&Part { liveness: SECOND, ..Part::new(2, setup) });
        job.expect(1, "ready");
        job.signal(1, rustix::process::Signal::STOP);
        job.expect_loss_of(1);
    });
}
