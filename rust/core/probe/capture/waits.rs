// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Adding a finished wait to a tree, followed by the cells of its cause.

use super::{chain::Chain, Capture, CapturePolicy};
use crate::{probe::shadow_stack::ShadowStack, util::local::StableSlice};
use rftrace_format::{
    account::Sleep,
    tree::{Cell, CELL_WORDS},
    wait::WAKER_CELLS,
};

impl<W: StableSlice> Capture<'_, W> {
    /// The task has a CPU again at `time`.
    #[inline(always)]
    pub(super) fn add_wait(
        &self,
        ctx: &impl CapturePolicy,
        stack: ShadowStack<'_>,
        time: u64,
        sleep: Sleep,
    ) {
        let chain = self.chain(stack);
        let (depth, start) = (chain.open_calls(), time.wrapping_sub(sleep.total()));
        if depth == 0 || sleep.total() == 0 || !ctx.counts_sleep() {
            return;
        }
        // A task that was never blocked has had no wakeup, so the waker would be an earlier one.
        let has_cause =
            sleep.blocked > 0 && self.make_room(ctx, stack, const { WAKER_CELLS as u32 + 2 });
        if has_cause || self.make_room(ctx, stack, 1) {
            chain.push(Cell::wait(depth, start, sleep));
        }
        if has_cause {
            chain.push_cause(ctx);
        }
    }
}

impl<W: StableSlice> Chain<'_, W> {
    /// Its words stay off the stack while the tree is folded.
    #[inline(never)]
    fn push_cause(&self, ctx: &impl CapturePolicy) {
        if let Some(holder) = ctx.holder() {
            self.push(holder);
        }
        let Some(waker) = ctx.waker() else {
            return;
        };
        let mut rest = waker.as_slice();
        while let Some((&cell, after)) = rest.split_first_chunk::<CELL_WORDS>() {
            self.push(Cell(cell));
            rest = after;
        }
    }
}
