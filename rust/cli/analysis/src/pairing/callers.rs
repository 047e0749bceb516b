// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Callers`] holds a stack of `record --stack` until its call is known. Under a threshold that is
//! when the call returns, or never.

use super::Stack;
use crate::{calls::OpenCall, names::FunctionRef};

#[derive(Default)]
pub(super) struct Callers {
    time: u64,
    /// The called function first.
    functions: Vec<FunctionRef>,
}

impl Callers {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    /// The stack, if it is that of `call`.
    pub(super) fn take_for(&mut self, call: &OpenCall) -> Option<Vec<FunctionRef>> {
        let called = self.functions.first()?;
        let is_its =
            call.depth == 0 && called.function == call.func.function && self.time <= call.start;
        is_its.then(|| std::mem::take(&mut self.functions))
    }
}

impl Stack {
    /// Notes the stack of the outermost call that the task is about to enter.
    pub(crate) fn expect_call(&mut self, time: u64, functions: Vec<FunctionRef>) {
        self.callers = Callers { time, functions };
    }
}
