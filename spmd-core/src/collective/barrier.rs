//! The dissemination barrier: in step `k`, each rank signals the one `2^k` ahead. After
//! `⌈log2(size)⌉` steps, each has heard from all, through others or not.

use super::context::{Context, Scratch};
use super::exchange::Exchange;
use crate::driver::Awaited;
use crate::error::Result;

impl<X: Exchange> Context<'_, X> {
    pub(crate) async fn barrier(&mut self) -> Result<()> {
        self.wait_for(Awaited::Receipts).await?;
        if self.is_crowded().await? {
            return self.through_hub(&mut [], &mut Scratch::default()).await;
        }
        for distance in self.doublings() {
            let (dest, source) = (self.ahead(distance), self.behind(distance));
            self.step(&[self.to(dest, &[])], &mut [self.copy_from(source, &mut [])]).await?;
        }
        Ok(())
    }
}
