// SPDX-License-Identifier: MIT OR Apache-2.0

//! The thunks through which library calls are traced. Each acts as a function that was built with
//! `-mfentry` and makes a tail call:
//!
//! ```text
//! rftrace_thunks + 16 n:  call __fentry__      rftrace_targets + 16 n:  the library's function
//!                         jmp *target  ------------------------------^  the import's CodeAddress
//! ```

use core::arch::global_asm;

/// The size of a thunk, and of its target.
pub const STRIDE: usize = 16;
/// From a thunk to its target, and so the size of each array.
pub const DISTANCE: usize = STRIDE << 16;

global_asm!(
    ".pushsection .bss.rftrace_thunks, \"aw\", @nobits",
    ".globl rftrace_thunks",
    ".hidden rftrace_thunks",
    ".balign 4096",
    "rftrace_thunks:",
    ".cfi_startproc",
    ".zero {distance}",
    ".cfi_endproc",
    ".zero {distance}",
    ".popsection",
    distance = const DISTANCE,
);

extern "C" {
    static mut rftrace_thunks: [u8; 2 * DISTANCE];
    fn rftrace_fentry();
}

pub fn first() -> *mut u8 {
    (&raw mut rftrace_thunks).cast()
}

/// The machine code of the thunk at `address`.
pub fn code(address: usize) -> [u8; STRIDE] {
    const CALL_END: usize = 9;
    const JUMP_END: usize = CALL_END + 7;
    let to_hook = (rftrace_fentry as *const () as usize).wrapping_sub(address + CALL_END);
    let [a, b, c, d] = (to_hook as u32).to_le_bytes();
    let [e, f, g, h] = ((DISTANCE - JUMP_END) as u32).to_le_bytes();
    // endbr64; call __fentry__; notrack jmp *target(%rip)
    [
        0xf3, 0x0f, 0x1e, 0xfa, 0xe8, a, b, c, d, 0x3e, 0xff, 0x25, e, f, g, h,
    ]
}

/// What the 32 bits at `address`, which end an instruction, must be to refer to `target`.
pub fn displacement(address: usize, target: usize) -> Option<[u8; 4]> {
    let distance = target.wrapping_sub(address + 4) as isize;
    i32::try_from(distance).ok().map(i32::to_le_bytes)
}

/// Where to write what, so that the wrapper of a system call at `function` jumps to `replacement`.
/// A function that makes no system call is not the C library's, and is left alone.
///
/// # Safety
///
/// `function` must be readable code, with more of that after it.
pub unsafe fn detour(function: usize, replacement: usize) -> Option<(usize, [u8; 5])> {
    const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    // SAFETY: by the precondition, that much can be read.
    let code = unsafe { &*(function as *const [u8; 160]) };
    code.windows(2).find(|it| it == b"\x0f\x05")?;
    let start = function + usize::from(code.starts_with(&ENDBR64)) * ENDBR64.len();
    let [a, b, c, d] = displacement(start + 1, replacement)?;
    Some((start, [0xe9, a, b, c, d]))
}
