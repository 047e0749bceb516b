// SPDX-License-Identifier: MIT OR Apache-2.0

//! On-stack replacement: a running interpreter hands its frame over to other code.
//!
//! ```
//! use rftrace_osr::{call, Counter, Frame};
//!
//! extern "C-unwind" fn interpret(sum: &mut i64, mut frame: Frame<'_, i64>) -> i64 {
//!     let mut counter = Counter::new(100);
//!     while *sum < 7000 {
//!         *sum += 7;
//!         if counter.is_hot() && frame.replace(&mut counter, || Some(native)) {
//!             return 0; // Nobody sees this value.
//!         }
//!     }
//!     *sum
//! }
//!
//! extern "C-unwind" fn native(sum: &mut i64, _: Frame<'_, i64>) -> i64 {
//!     assert_eq!(*sum, 700);
//!     -7000
//! }
//!
//! assert_eq!(call(interpret, &mut 0), -7000);
//! ```
//!
//! `rftrace_osr.h` offers the same to C. Neither needs the tracer.

#![no_std]
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]
#![warn(missing_docs)]

mod c_api;
mod pads;

use core::marker::PhantomData;

/// An interpreter, or the code that replaces one. `S` holds all the state that the two share.
pub type Code<S> = for<'a> extern "C-unwind" fn(&'a mut S, Frame<'a, S>) -> i64;

/// Calls `code` so that it can be replaced. This adds no frame: `code` returns straight here.
#[inline(always)]
pub fn call<S>(code: Code<S>, state: &mut S) -> i64 {
    // SAFETY: the assembly passes `code` the state, and a frame with its return address's slot.
    unsafe { pads::rftrace_osr_enter((&raw mut *state).cast(), code as *const ()) }
}

/// Counts one loop's iterations, in one thread.
#[derive(Clone, Debug)]
pub struct Counter {
    count: u64,
    /// The count from which the loop is hot.
    hot_from: u64,
    threshold: u64,
}

impl Counter {
    /// For a loop that is hot after `threshold` iterations.
    pub const fn new(threshold: u64) -> Self {
        Self {
            count: 0,
            hot_from: threshold,
            threshold,
        }
    }

    /// Counts a pass of the back edge, and says whether it is time for [`Frame::replace`].
    #[inline(always)]
    pub fn is_hot(&mut self) -> bool {
        self.count = self.count.wrapping_add(1);
        self.count >= self.hot_from
    }

    /// The iterations so far.
    pub fn count(&self) -> u64 {
        self.count
    }
}

/// A running call of some [`Code`].
///
/// # Invariants
///
/// `slot` holds the call's return address, and `state` is what it was given.
#[repr(C)]
pub struct Frame<'a, S> {
    slot: *mut usize,
    state: *mut S,
    call: PhantomData<&'a mut S>,
}

impl<S> Frame<'_, S> {
    /// Asks `compile` for code to go on in. On `true`, the call should return: its locals are
    /// dropped, and that code then runs with the same state and returns to the same caller.
    ///
    /// On `false` nothing has changed, and the counter is hot again after another threshold.
    #[must_use]
    pub fn replace(
        &mut self,
        counter: &mut Counter,
        compile: impl FnOnce() -> Option<Code<S>>,
    ) -> bool {
        let is_replaced = pads::rftrace_osr_is_possible()
            && compile().is_some_and(|code| {
                let (code, state) = (code as *const (), self.state.cast());
                // SAFETY: by the invariants, the slot is this call's. `code` has its type, and the
                // state stays borrowed until `call` returns.
                unsafe { pads::arm(self.slot, code, state, counter.count) }
            });
        if !is_replaced {
            counter.hot_from = counter.count.saturating_add(counter.threshold);
        }
        is_replaced
    }
}
