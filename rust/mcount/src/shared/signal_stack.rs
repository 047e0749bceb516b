// SPDX-License-Identifier: MIT OR Apache-2.0

//! The thread's alternate stack for signal handlers.
//!
//! While a handler runs on a stack with `SS_AUTODISARM`, the kernel reports none. So the runtime
//! interposes `sigaltstack`, and remembers such a stack in thread-local storage. One that was set
//! behind its back is found by a [`search`].

use crate::{
    arch::{
        cpu::{self, thread_local},
        frame::is_on,
        syscall::{call_raw, SIGALTSTACK},
    },
    sys::{
        peek,
        signal::{with_signals_blocked, SignalStack, SignalsBlocked},
    },
};
use core::ops::Range;

/// Empty if the thread has none.
pub fn get() -> Range<usize> {
    let armed = SignalStack::armed().range();
    if armed.is_empty() {
        remembered()
    } else {
        armed
    }
}

/// Looks within `bytes` above `position` for the kernel's signal frame, which describes the disarmed
/// stack that it is on. Says whether [`get`] has that stack now.
///
/// # Safety
///
/// The thread must be running at `position`.
#[cold]
pub unsafe fn search(position: usize, bytes: usize) -> bool {
    // SAFETY: the running stack stays mapped, and any bytes make a `stack_t`.
    let mut places = unsafe { peek::at_each_word::<SignalStack>(position..position + bytes) };
    let found = places.find_map(|(at, stack)| {
        let range = stack.range();
        (stack.has_autodisarm() && is_on(&range, position) && is_on(&range, at)).then_some(range)
    });
    found
        .map(|stack| with_signals_blocked(|blocked| remember(stack, blocked)))
        .is_some()
}

fn remembered() -> Range<usize> {
    // SAFETY: the words are this thread's own.
    unsafe { (&raw const (*thread_local()).autodisarm_stack).read_volatile() }
}

fn remember(stack: Range<usize>, _: &SignalsBlocked) {
    // SAFETY: the words are this thread's own, and no handler can see only one of them changed.
    unsafe { (&raw mut (*thread_local()).autodisarm_stack).write_volatile(stack) }
}

/// Makes the system call `sigaltstack`. Returns 0, or an error number negated.
///
/// # Safety
///
/// As for `sigaltstack`.
pub unsafe fn set(new: usize, old: usize) -> isize {
    with_signals_blocked(|blocked| {
        let was_disarmed = SignalStack::armed().range().is_empty();
        // SAFETY: the arguments are valid for this call, by the precondition.
        let result = unsafe { call_raw(SIGALTSTACK, [new, old]) };
        // The kernel undoes a handler's change when that returns.
        let is_in_handler = was_disarmed && is_on(&remembered(), cpu::stack_pointer());
        if new != 0 && result == 0 && !is_in_handler {
            let stack = Some(SignalStack::armed()).filter(SignalStack::has_autodisarm);
            remember(stack.map_or(0..0, |stack| stack.range()), blocked);
        }
        result
    })
}
