// SPDX-License-Identifier: MIT OR Apache-2.0

//! The stubs that traced functions return through, and how an unwinder gets past them.
//!
//! There are two arrays of equal size, so each stub finds its edge at a fixed [`DISTANCE`]:
//!
//! ```text
//! rftrace_stubs + 32 n:  call rftrace_return      rftrace_edges + 32 n:  callee
//!                        jmp *caller  -------------------------------->  caller
//! ```
//!
//! One unwind entry covers all stubs, and finds the real return address in the same way. So
//! exceptions, cancellation and debuggers pass through, with any copy of any unwinder.

use core::{arch::global_asm, ffi::c_int, sync::atomic::AtomicUsize};

/// The size of a stub, and of an edge.
pub const STRIDE: usize = 32;
/// From a stub to its edge, and so the size of each array.
pub const DISTANCE: usize = STRIDE << 20;
/// Where an edge has the real return address.
pub const CALLER_OFFSET: usize = 8;

// The unwind entry has only the top byte of the distance.
const _: () = assert!(DISTANCE % (1 << 24) == 0);

/// Defines both arrays, as zeros. An unwinder calls `rftrace_personality` as it passes a stub.
macro_rules! define_stubs {
    () => {
        core::arch::global_asm!(
            ".pushsection .bss.rftrace_stubs, \"aw\", @nobits",
            ".globl rftrace_stubs, rftrace_edges",
            ".hidden rftrace_stubs, rftrace_edges, rftrace_personality",
            ".balign 4096",
            "rftrace_stubs:",
            ".cfi_startproc simple",
            ".cfi_personality 0x1b, rftrace_personality",
            // A stub's frame is empty, but libgcc tells frames apart by their CFA. So it claims 4
            // bytes, and says that the caller's stack pointer is CFA - 4.
            ".cfi_def_cfa rsp, 4",
            ".cfi_escape 0x16, 7, 2, 0x34, 0x1c",
            // The edge's `caller` is at E = (rip & -32) + its distance. libunwind stores a landing
            // pad where it has found a return address, so the personality routine first copies that
            // into the slot, S = rsp - 8. The return address is at E + (*E == *S) * (S - E).
            ".cfi_escape 0x10, 16, 24, 0x80, 0, 0x09, 0xe0, 0x1a, 0x0c, {caller}, 0, 0, {high}, 0x22",
            ".cfi_escape 0x12, 0x06, 0x77, 0x78, 0x06, 0x29, 0x14, 0x77, 0x78, 0x16, 0x1c, 0x1e, 0x22",
            ".zero {distance}",
            ".cfi_endproc",
            "rftrace_edges:",
            ".zero {distance}",
            ".popsection",
            caller = const $crate::arch::stubs::CALLER_OFFSET,
            high = const $crate::arch::stubs::DISTANCE >> 24,
            distance = const $crate::arch::stubs::DISTANCE,
        );
    };
}
pub(crate) use define_stubs;

extern "C" {
    static mut rftrace_stubs: [u8; DISTANCE];
    static mut rftrace_edges: [u8; DISTANCE];
    fn rftrace_return();
    /// A landing pad. It resumes the exception in [`EXCEPTION_REGISTER`], as if from a call that
    /// returns to the address in [`CALLER_REGISTER`].
    pub fn rftrace_resume();
}

pub fn first_stub() -> *mut u8 {
    (&raw mut rftrace_stubs).cast()
}

pub fn first_edge() -> *mut u8 {
    (&raw mut rftrace_edges).cast()
}

/// The machine code of the stub at `address`.
pub fn code(address: usize) -> [u8; 13] {
    const CALL_END: usize = 5;
    const JUMP_END: usize = CALL_END + 7;
    let to_hook = (rftrace_return as *const () as usize).wrapping_sub(address + CALL_END);
    let [a, b, c, d] = (to_hook as u32).to_le_bytes();
    let [e, f, g, h] = ((DISTANCE + CALLER_OFFSET - JUMP_END) as u32).to_le_bytes();
    // call rftrace_return; notrack jmp *caller(%rip); int3
    [0xe8, a, b, c, d, 0x3e, 0xff, 0x25, e, f, g, h, 0xcc]
}

/// DWARF's number for rip.
pub const INSTRUCTION_REGISTER: usize = 16;
/// DWARF's numbers for rax and rdx, the two registers that the ABI gives a landing pad.
pub const EXCEPTION_REGISTER: c_int = 0;
pub const CALLER_REGISTER: c_int = 1;
/// The address of the `_Unwind_Resume` that [`rftrace_resume`] jumps to.
pub static UNWIND_RESUME: AtomicUsize = AtomicUsize::new(0);

global_asm!(
    ".pushsection .text.rftrace_resume, \"ax\", @progbits",
    ".globl rftrace_resume",
    ".hidden rftrace_resume",
    "rftrace_resume:",
    ".cfi_startproc",
    ".cfi_def_cfa_offset 0",
    ".cfi_register rip, rdx",
    "endbr64",
    "push rdx",
    ".cfi_def_cfa_offset 8",
    "mov rdi, rax",
    "jmp qword ptr [rip + {resume}]",
    ".cfi_endproc",
    ".popsection",
    resume = sym UNWIND_RESUME,
);
