// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What work that comes before an entry, such as a fetch program, needs of the task's stack.

use super::{ShadowFrame, StackTracker};
use crate::util::local::{Local64, StableSlice};

/// What encloses a call that is about to begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Surroundings {
    /// No call.
    Nothing,
    /// A traced call, perhaps one that has been interrupted.
    Traced,
    /// A call that hides all inside it.
    Hidden,
}

impl<W: StableSlice> StackTracker<W> {
    /// What encloses the running task's next call.
    #[inline(always)]
    pub fn surroundings(&self, word: &Local64) -> Surroundings {
        match self.current(word) {
            None => Surroundings::Nothing,
            Some(stack)
                if !stack.is_locked() && stack.top().is_some_and(ShadowFrame::is_notrace) =>
            {
                Surroundings::Hidden
            }
            Some(_) => Surroundings::Traced,
        }
    }

    /// Takes a fixed-point `cost` that has just been measured out of the open calls.
    #[inline(always)]
    pub fn subtract(&self, word: &Local64, cost: u32) {
        if let Some(stack) = self.current_unlocked(word) {
            stack.advance_last_event(cost);
            stack.add_tracing(cost.into());
        }
    }
}
