//! Gather. Bundles climb a binomial tree, and long parts go straight to the root.

use bytemuck::Pod;

use super::binomial::Binomial;
use super::bundle::{Bundle, SHORT_PART, unpack};
use super::context::Context;
use super::parts::{Parts, Slot};
use crate::error::Result;
use crate::proto::Length;

impl Context<'_> {
    /// The root gets the parts that have not gone into `flat`.
    pub(crate) async fn gather<E: Pod>(
        &mut self,
        root: usize,
        own: &[u8],
        flat: Option<&mut Parts<E>>,
    ) -> Result<Option<Vec<Vec<E>>>> {
        let (tree, size) = (Binomial::new(self, root), self.size);
        self.check_part(self.rank, own.len() as u64)?;
        let mut bundle = Bundle::new(SHORT_PART);
        bundle.push(own);
        for child in tree.children() {
            let subtree = (tree.rank_at(child), tree.span(child));
            bundle.append(&self.swap_bundles(&[], subtree, (size_of::<E>(), SHORT_PART)).await?);
        }
        if let Some(parent) = tree.parent() {
            self.send(&[self.to(parent, bundle.all())]).await;
            if bundle.is_long(own) {
                self.send(&[self.to(root, own)]).await;
            }
            return Ok(None);
        }
        let part_of = |rank: usize| bundle.part((rank + size - root) % size);
        let mut slots = unpack(self, own, part_of, flat)?;
        let (_, others) = self.split(&mut slots);
        self.with_all(
            |_| None,
            others,
            |ranks, rank, slot| {
                Some(ranks.append_from(rank, slot, Length::Exactly(part_of(rank).long()?)))
            },
        )
        .await;
        Ok(Some(Slot::into_vectors(slots)))
    }
}
