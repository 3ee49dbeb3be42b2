//! Scatter. Bundles go down a binomial tree, and long parts come straight from the root.

use bytemuck::Pod;

use super::Round;
use super::broadcast::Binomial;
use super::bundle::{Bundle, SHORT_PART, elements};
use crate::Result;

impl Round<'_, '_> {
    /// Only the root has `parts`.
    pub(crate) fn scatter<E: Pod>(&mut self, root: usize, parts: &[&[u8]]) -> Result<Vec<E>> {
        let tree = Binomial::new(self, root);
        let mut bundle = Bundle::new(SHORT_PART);
        if let Some(parent) = tree.parent() {
            bundle = self.swap_bundles::<E>(None, parent, tree.span(tree.place), SHORT_PART)?;
        }
        for place in 0..parts.len() {
            let part = parts[tree.rank_at(place)];
            self.check_part(root, part.len() as u64)?;
            bundle.push(part);
        }
        for child in tree.children().rev() {
            let first = child - tree.place;
            self.send(
                self.to(tree.rank_at(child), bundle.entries(first..first + tree.span(child))),
            )?;
        }
        if self.rank == root {
            self.send_to_all(|rank| Some(parts[rank]).filter(|part| bundle.is_long(part)))?;
            return Ok(elements(parts[root]));
        }
        let mut part = self.unpack(root, bundle.part(0))?;
        if let Some(len) = bundle.part(0).long() {
            self.recv(self.append_from(root, &mut part, len))?;
        }
        Ok(part)
    }
}
