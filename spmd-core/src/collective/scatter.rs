//! Scatter. Bundles go down a binomial tree, and long parts come straight from the root.

use bytemuck::Pod;

use super::binomial::Binomial;
use super::bundle::{Bundle, Part, SHORT_PART, elements};
use super::context::Context;
use crate::error::Result;
use crate::proto::Length;

impl Context<'_> {
    /// Only the root has `parts`.
    pub(crate) async fn scatter<E: Pod>(&mut self, root: usize, parts: &[&[u8]]) -> Result<Vec<E>> {
        let (tree, mut bundle) = (Binomial::new(self, root), Bundle::new(SHORT_PART));
        if let Some(parent) = tree.parent() {
            let subtree = (parent, tree.span(tree.place()));
            bundle = self.swap_bundles(&[], subtree, (size_of::<E>(), SHORT_PART)).await?;
        } else {
            self.check_parts(parts.len())?;
        }
        for place in 0..parts.len() {
            let part = parts[tree.rank_at(place)];
            self.check_part(root, part.len() as u64)?;
            bundle.push(part);
        }
        for child in tree.children().rev() {
            let first = child - tree.place();
            let entries = bundle.entries(first..first + tree.span(child));
            self.send(&[self.to(tree.rank_at(child), entries)]).await;
        }
        if self.rank == root {
            let long = |rank: usize| Some(parts[rank]).filter(|part| bundle.is_long(part));
            self.with_all(long, std::iter::empty(), |_, _, ()| None).await;
            return elements(self, parts[root]);
        }
        match bundle.part(0) {
            Part::Short(bytes) => {
                self.check_part(root, bytes.len() as u64).and_then(|()| elements(self, bytes))
            }
            Part::Long(len) => {
                self.check_part(root, len)?;
                let mut part = Vec::new();
                self.step(&[], &mut [self.append_from(root, &mut part, Length::Exactly(len))])
                    .await;
                Ok(part)
            }
        }
    }
}
