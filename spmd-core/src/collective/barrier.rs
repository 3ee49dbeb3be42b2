//! The dissemination barrier: in step `k`, each rank signals the one `2^k` ahead. After
//! `⌈log2(size)⌉` steps, each has heard from all, through others or not.

use super::Round;
use crate::Result;

impl Round<'_, '_> {
    pub(crate) fn barrier(&mut self) -> Result<()> {
        for distance in self.doublings() {
            let (dest, source) = (self.ahead(distance), self.behind(distance));
            self.swap(Some(self.to(dest, &[])), Some(self.copy_from(source, &mut [])))?;
        }
        Ok(())
    }
}
