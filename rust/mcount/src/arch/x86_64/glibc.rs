// SPDX-License-Identifier: MIT OR Apache-2.0

//! How glibc saves a place to go on from.

use core::{arch::asm, ops::Range};

/// The start of a `jmp_buf`.
#[repr(C)]
pub struct JumpBuffer {
    _registers: [usize; 6],
    mangled_stack_pointer: usize,
}

impl JumpBuffer {
    pub fn stack_pointer(&self) -> usize {
        let guard: usize;
        // SAFETY: the thread's control block has the pointer guard there.
        unsafe { asm!("mov {}, qword ptr fs:[0x30]", out(reg) guard, options(nostack, readonly)) };
        self.mangled_stack_pointer.rotate_right(17) ^ guard
    }
}

/// The start of a `ucontext_t`.
#[repr(C)]
pub struct UserContext {
    _flags_and_link: [usize; 2],
    stack_start: usize,
    _stack_flags: usize,
    stack_bytes: usize,
    _registers: [usize; 15],
    pub stack_pointer: usize,
    pub instruction: usize,
}

impl UserContext {
    /// The stack that `makecontext` is to use.
    pub fn stack(&self) -> Range<usize> {
        self.stack_start..self.stack_start.saturating_add(self.stack_bytes)
    }
}
