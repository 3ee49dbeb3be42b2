//! The sparse exchange, in which a rank knows whom it sends to, but not who sends to it.
//!
//! Each part gets a notice, which has its source, its destination, its length, and the bytes of a
//! short part. Notices travel as in Bruck's algorithm: one that has `d` places to go moves `2^k` of
//! them in step `k` if `d` has that bit. A step carries only the notices that exist, so no rank
//! handles anything for each rank of the group. The long parts, now known, then go directly.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};

use super::bundle::elements;
use super::context::Context;
use crate::error::{Error, Result};
use crate::proto::Length;

/// The longest part that rides in its notice. The reason is that of the all-to-all's limit.
const SHORT: u64 = 256;
/// The notices of one step are no message of the program's, so `max_message` does not bound them.
const MOST_NOTICE_BYTES: u64 = 4 << 30;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Notice {
    source: u32,
    dest: u32,
    bytes: u64,
}

impl Context<'_> {
    /// `parts` are destinations and bytes. Returns sources and elements.
    pub(crate) async fn exchange<E: Pod>(
        &mut self,
        parts: &[(usize, &[u8])],
    ) -> Result<Vec<(usize, Vec<E>)>> {
        let arrived = self.route_notices(parts, size_of::<E>()).await?;
        let mut arrived = Vec::from_iter(notices(&arrived));
        // The notices of one pair of ranks take the same way, so they are still in the order given.
        arrived.sort_by_key(|(notice, _)| notice.source);
        let mut received = vec![(0, Vec::new()); arrived.len()];
        let (ranks, mut receives) = (**self, Vec::new());
        let is_long = |(_, part): &(usize, &[u8])| part.len() as u64 > SHORT;
        let long = parts.iter().copied().filter(is_long);
        let mut own = long.clone().filter(|&(dest, _)| dest == ranks.rank);
        for ((source, vector), (notice, short)) in received.iter_mut().zip(arrived) {
            *source = notice.source as usize;
            self.check_part(*source, notice.bytes)?;
            if notice.bytes <= SHORT {
                *vector = elements(self, short)?;
            } else if *source != self.rank {
                let length = Length::Exactly(notice.bytes);
                receives.push((*source, ranks.append_from(*source, vector, length)));
            } else if let Some((_, part)) = own.next() {
                *vector = elements(self, part)?;
            }
        }
        let sends = long.filter(|&(dest, _)| dest != ranks.rank);
        let sends = sends.map(|(dest, part)| (dest, ranks.to(dest, part)));
        self.transfer(sends, receives.into_iter()).await;
        Ok(received)
    }

    /// Returns the notices for this rank, end to end.
    async fn route_notices(&mut self, parts: &[(usize, &[u8])], unit: usize) -> Result<Vec<u8>> {
        let mut held = Vec::new();
        for &(dest, part) in parts {
            self.check_rank("destination", dest)?;
            let bytes = part.len() as u64;
            self.check_part(self.rank, bytes)?;
            let notice = Notice { source: self.rank as u32, dest: dest as u32, bytes };
            push(&mut held, notice, if bytes > SHORT { &[] } else { part });
        }
        for step in self.doublings() {
            let (mut staying, mut leaving, mut arriving) = (Vec::new(), Vec::new(), Vec::new());
            for (notice, short) in notices(&held) {
                let stays = self.distance(self.rank, notice.dest as usize) & step == 0;
                push(if stays { &mut staying } else { &mut leaving }, notice, short);
            }
            let (source, most) = (self.behind(step), Length::AtMost(MOST_NOTICE_BYTES));
            let send = [self.to(self.ahead(step), &leaving)];
            self.step(&send, &mut [self.append_from(source, &mut arriving, most)]).await;
            if !self.are_sound(&arriving, step, unit) {
                return Err(Error::protocol(self.member(source), "a malformed notice of a part"));
            }
            staying.append(&mut arriving);
            held = staying;
        }
        Ok(held)
    }

    /// Whether a peer's bytes are whole notices, each of which that step can have brought here.
    fn are_sound(&self, mut bytes: &[u8], step: usize, unit: usize) -> bool {
        while !bytes.is_empty() {
            let Some((notice, _)) = take_notice(&mut bytes) else { return false };
            let (source, dest) = (notice.source as usize, notice.dest as usize);
            if source.max(dest) >= self.size || !notice.bytes.is_multiple_of(unit as u64) {
                return false;
            }
            let (whole, behind) = (self.distance(source, dest), self.distance(source, self.rank));
            if whole & step == 0 || behind != whole % (2 * step) {
                return false;
            }
        }
        true
    }
}

fn push(notices: &mut Vec<u8>, notice: Notice, short: &[u8]) {
    notices.extend_from_slice(bytes_of(&notice));
    notices.extend_from_slice(short);
}

/// Each notice, with the bytes of its part if that is short.
fn notices(mut bytes: &[u8]) -> impl Iterator<Item = (Notice, &[u8])> {
    std::iter::from_fn(move || take_notice(&mut bytes))
}

fn take_notice<'a>(bytes: &mut &'a [u8]) -> Option<(Notice, &'a [u8])> {
    let notice: Notice = pod_read_unaligned(bytes.split_off(..size_of::<Notice>())?);
    let short = if notice.bytes > SHORT { 0 } else { notice.bytes as usize };
    Some((notice, bytes.split_off(..short)?))
}
