// SPDX-License-Identifier: GPL-2.0-only

//! Proving that [`ReturnStack`] pushes what this kernel's fgraph pushes.
//!
//! Each of the two fills the running task's return stack with frames for a call that is never
//! made, and all are dropped again. Both must leave the same words and stop at the same length.

use super::return_stack::{ReturnStack, FIRST_USER, SEEN, WORDS_PER_CALL};
use crate::{
    bindings::{self, RFTRACE_FRAME_FUNC, RFTRACE_FRAME_RET, RFTRACE_FRAME_RETP},
    context::PreemptDisabled,
};
use core::mem::MaybeUninit;
use kernel::ffi::{c_int, c_ulong};

/// Stands for a return address.
const ADDRESS: u64 = 0x5a17_c0de;

/// What pushing has done.
#[derive(PartialEq, Eq)]
struct Outcome {
    /// The first frame's fields and its top word, and what stood in place of the return address.
    frame: [Option<u64>; 5],
    /// The length and the depth when no more would fit.
    full: (usize, u32),
}

/// Whether the frames are the same, or `None` if that cannot be told now.
///
/// # Safety
///
/// `rftrace_fgraph` is filled in for a user that is registered on `site` with the refusing entry
/// callback. No other proof is running.
pub(super) unsafe fn compare(site: u64) -> Option<bool> {
    let (mut guard, mut is_same) = (MaybeUninit::uninit(), None);
    // SAFETY: The guard is filled in by the first call, and turns interrupts off until the second.
    // So no other user can finish registering meanwhile, and be told of the calls.
    unsafe {
        bindings::rftrace_guard_enter(guard.as_mut_ptr(), false);
        if bindings::rftrace_fgraph_user_count() == 1 {
            is_same = compare_on(PreemptDisabled::assume(), site);
        }
        bindings::rftrace_guard_exit(guard.as_ptr());
    }
    is_same
}

/// # Safety
///
/// As for [`compare`], and interrupts are off.
unsafe fn compare_on(cpu: PreemptDisabled<'_>, site: u64) -> Option<bool> {
    let mut address = ADDRESS;
    let place = &raw mut address;
    // SAFETY: `rftrace_fgraph` is filled in. `place` is valid, and `fill` drops each frame again.
    unsafe {
        let stack = ReturnStack::for_call(cpu, place)?;
        stack.length_with_room()?;
        let overruns = cpu.task().return_stack_overruns();
        let theirs = fill(stack, place, || {
            bindings::rftrace_push_by_fgraph(site as c_ulong, place.cast());
        });
        bindings::rftrace_add_overruns(
            overruns.wrapping_sub(cpu.task().return_stack_overruns()) as c_int
        );
        let ours = fill(stack, place, || {
            if let Some(length) = stack.length_with_room() {
                stack.push(length, site, place);
            }
        });
        Some(ours == theirs)
    }
}

/// # Safety
///
/// `place` is valid, and `push` pushes at most one frame for it.
unsafe fn fill(stack: ReturnStack<'_>, place: *mut u64, push: impl Fn()) -> Outcome {
    let (start, depth) = (stack.length(), stack.depth());
    let field = |index| stack.word(start + index);
    push();
    let top_word = field(WORDS_PER_CALL - 1).map(|word| word | SEEN | FIRST_USER);
    let frame = [
        field(RFTRACE_FRAME_RET),
        field(RFTRACE_FRAME_FUNC),
        field(RFTRACE_FRAME_RETP),
        top_word,
        // SAFETY: `place` is valid.
        Some(unsafe { place.read_volatile() }),
    ];
    let mut length = start;
    while core::mem::replace(&mut length, stack.length()) != stack.length() {
        push();
    }
    let full = (stack.length(), stack.depth());
    // SAFETY: The stack had this length and this depth, and nothing returns through what is above.
    unsafe {
        stack.truncate(start, depth);
        place.write_volatile(ADDRESS);
    }
    Outcome { frame, full }
}
