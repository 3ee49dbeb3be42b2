//! A barrier is an all-reduce of nothing.

use super::context::{Context, Scratch};
use crate::work::{Gate, suspend};

impl Context<'_> {
    #[inline]
    pub(crate) async fn barrier(&mut self, scratch: &mut Scratch) {
        suspend(|step| step.gate(Gate::Receipts)).await;
        self.all_reduce_short(&mut [], scratch).await;
    }
}
