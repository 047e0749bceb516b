// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`EmptyLevels`] corrects the depths of a task's first records, for which a reader knows no
//! enclosing call.
//!
//! A writer raises its task's depth before it records an entry, and lowers it after it has recorded
//! an exit. An interrupt in between is recorded one level too deep, inside a level that holds no
//! call. A reader can tell afterwards, when the task's depth falls past that level without an exit:
//!
//! ```text
//! entry irq, depth 1    shown at 0
//! exit  irq, depth 1    shown at 0
//! entry f,   depth 0    level 0 was empty
//! ```

use crate::record::Body;

/// How many writers can be interrupted at once: the task's, a softirq's and a hardirq's.
const MAX_NESTING: u32 = 3;

/// Bounds the time that a search takes. An interrupt makes far fewer records.
const MAX_RECORDS: usize = 1 << 14;

/// A bit for each depth that holds no call.
#[derive(Clone, Copy, Debug, Default)]
pub struct EmptyLevels(u128);

impl EmptyLevels {
    /// Finds the empty levels around the first of one task's consecutive `records` on one CPU.
    ///
    /// The task must not be inside an unrecorded call from before the trace: such a call has no
    /// exit either, and would look like an empty level.
    pub fn find(records: impl Iterator<Item = Body>) -> Self {
        let (mut empty, mut outermost, mut has_returned) = (0, None, false);
        for body in records.take(MAX_RECORDS) {
            let (depth, is_exit) = match body {
                Body::Entry(call) => (call.depth, false),
                Body::Exit(call) | Body::Return(call, _) => (call.depth, true),
                _ => continue,
            };
            let open = depth.saturating_add(is_exit.into());
            let least = outermost.unwrap_or(depth);
            match least.saturating_sub(open) {
                0 => {}
                1..=MAX_NESTING if has_returned => empty |= enclosing(least) & !enclosing(open),
                // Calls have ended while tracing was off.
                _ => break,
            }
            if depth == 0 {
                break;
            }
            if depth <= least {
                (outermost, has_returned) = (Some(depth), is_exit);
            }
        }
        Self(empty)
    }

    /// The true depth of the task's next call that no known call encloses.
    #[inline(always)]
    pub fn correct(&mut self, depth: u32) -> u32 {
        if self.0 == 0 {
            return depth;
        }
        // A call outside an empty level shows that the level's interrupt has ended.
        self.0 &= enclosing(depth);
        depth.saturating_sub(self.0.count_ones())
    }
}

/// The bits of the levels that enclose `depth`.
fn enclosing(depth: u32) -> u128 {
    !u128::MAX.checked_shl(depth).unwrap_or(0)
}
