//! What only a test inside the crate can bring about. The rest are in `tests/engine`.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use crate::op::Sum;
use crate::transport::{Frame, Inbox, Packet};
use crate::{Options, Result, Transport, launch};

struct Pair(usize, Sender<Packet>, Receiver<Packet>);

impl Transport for Pair {
    fn rank(&self) -> usize {
        self.0
    }

    fn size(&self) -> usize {
        2
    }

    fn send(&mut self, _: usize, frame: Frame<'_>) {
        let _ = self.1.send(frame.detach());
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        if let Ok(packet) = self.2.recv_timeout(wait) {
            inbox.packet(1 - self.0, packet);
        }
        Ok(())
    }
}

#[test]
fn no_counter_limits_how_many_collectives_a_job_makes() {
    let ((to_1, from_0), (to_0, from_1)) = (channel(), channel());
    let options = Options::default().timeout(Some(Duration::from_secs(120)));
    let outcome = launch(vec![Pair(0, to_1, from_1), Pair(1, to_0, from_0)], options, |world| {
        let group = world.split(0, 0)?;
        world.within(&group, |group| group.broadcast(0, &mut [1]))?;
        for skipped in [1 << 15, 1 << 31, 1 << 32, 1 << 62] {
            world.broadcast(0, &mut [1])?;
            world.barrier()?;
            world.handle.group.skip_collectives(skipped);
            // Long enough for the other rank to ask, and compare what each has called.
            std::thread::sleep(Duration::from_millis(300) * world.rank() as u32);
            assert_eq!(world.all_reduce_scalar(1, Sum)?, 2);
        }
        Ok(())
    });
    outcome.unwrap();
}
