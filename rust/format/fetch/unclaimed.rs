// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Unclaimed`] keeps a task's [`Body::Values`](crate::record::Body) until their call's record comes.

extern crate alloc;

use crate::record::{Call, FunctionId};
use alloc::{boxed::Box, vec::Vec};

/// One task's values, the outermost call's first. A reader drops it at a gap.
#[derive(Clone, Debug, Default)]
pub struct Unclaimed(Vec<(Call, Box<[u64]>)>);

impl Unclaimed {
    /// Whether no values wait.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Keeps a record's values. Those of calls that are no shallower have ended unrecorded.
    pub fn add(&mut self, call: Call, words: &[u64]) {
        self.0.retain(|(earlier, _)| earlier.depth < call.depth);
        self.0.push((call, words.into()));
    }

    /// The values of an entry, of a return without an entry, or of an unreturned call.
    pub fn take(&mut self, call: Call) -> Option<Box<[u64]>> {
        let index = self.0.iter().rposition(|(it, _)| *it == call)?;
        Some(self.0.remove(index).1)
    }

    /// The values of a call that the `function` tracer has recorded.
    pub fn take_function(&mut self, function: FunctionId) -> Option<Box<[u64]>> {
        let is_last = self.0.last()?.0.function == function;
        is_last.then(|| self.0.pop()).flatten().map(|it| it.1)
    }
}
