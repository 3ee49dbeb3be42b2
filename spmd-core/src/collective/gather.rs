//! Gather. Bundles climb a binomial tree, and long parts go straight to the root.

use bytemuck::{Pod, cast_slice};

use super::Round;
use super::broadcast::Binomial;
use super::bundle::{Bundle, SHORT_PART};
use crate::Result;

impl Round<'_, '_> {
    pub(crate) fn gather<E: Pod>(
        &mut self,
        root: usize,
        part: &[E],
    ) -> Result<Option<Vec<Vec<E>>>> {
        let (tree, bytes) = (Binomial::new(self, root), cast_slice::<E, u8>(part));
        self.check_part(self.rank, bytes.len() as u64)?;
        let mut bundle = Bundle::new(SHORT_PART);
        bundle.push(bytes);
        for child in tree.children() {
            bundle.append(&self.swap_bundles::<E>(
                None,
                tree.rank_at(child),
                tree.span(child),
                SHORT_PART,
            )?);
        }
        if let Some(parent) = tree.parent() {
            self.send(self.to(parent, bundle.all()))?;
            if bundle.is_long(bytes) {
                self.send(self.to(root, bytes))?;
            }
            return Ok(None);
        }
        let size = self.size;
        let part_of = |rank: usize| bundle.part((rank + size - root) % size);
        let mut parts =
            (0..size).map(|rank| self.unpack(rank, part_of(rank))).collect::<Result<Vec<_>>>()?;
        parts[root] = part.to_vec();
        self.with_all(
            |_| None,
            self.others(&mut parts),
            |round, rank, vector| Some(round.append_from(rank, vector, part_of(rank).long()?)),
        )?;
        Ok(Some(parts))
    }
}
