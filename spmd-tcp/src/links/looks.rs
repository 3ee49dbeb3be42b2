//! How often a rank that spins looks at its sockets.
//!
//! A look is a system call, which takes longer than a message through shared memory. A transport is
//! not told whom the rank waits for, so it goes by the traffic: each frame through a ring makes the
//! looks rarer, and each frame through a socket brings them back to every poll.

/// About 4 µs of spinning, which is less than a message between two hosts takes.
const RAREST: u32 = 128;

pub(super) struct SocketLooks {
    /// Whether any frames travel through sockets. If none do, no poll needs to look.
    uses_sockets: bool,
    /// How many polls skip the sockets after each look, and how many have done so since the last.
    gap: u32,
    skipped: u32,
}

impl SocketLooks {
    pub(super) fn new(uses_sockets: bool) -> Self {
        Self { uses_sockets, gap: 0, skipped: 0 }
    }

    #[inline]
    pub(super) fn frame_through_ring(&mut self) {
        self.gap = RAREST.min(self.gap + 1);
    }

    pub(super) fn frame_through_socket(&mut self) {
        self.gap = 0;
    }

    /// Counts a poll, and says whether it must look at the sockets.
    #[inline]
    pub(super) fn is_look_due(&mut self) -> bool {
        if !self.uses_sockets {
            return false;
        }
        let due = self.skipped >= self.gap;
        self.skipped = if due { 0 } else { self.skipped + 1 };
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(looks: &mut SocketLooks) -> usize {
        (0..1290).filter(|_| looks.is_look_due()).count()
    }

    #[test]
    fn looks_follow_the_traffic_but_never_stop_while_frames_use_sockets() {
        let mut looks = SocketLooks::new(true);
        (0..1000).for_each(|_| looks.frame_through_ring());
        assert_eq!(count(&mut looks), 10);
        looks.frame_through_socket();
        assert_eq!(count(&mut looks), 1290);
        assert_eq!(count(&mut SocketLooks::new(false)), 0);
    }
}
