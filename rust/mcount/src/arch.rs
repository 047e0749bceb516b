// SPDX-License-Identifier: MIT OR Apache-2.0

//! All that depends on the CPU and its ABI.
//!
//! Assembly that leads into the upper layers is a macro here. They expand it with their own
//! functions and field offsets, so this layer knows nothing of them.

mod x86_64 {
    pub mod cpu;
    pub mod entry;
    pub mod frame;
    pub mod glibc;
    pub mod probes;
    pub mod registers;
    mod string;
    pub mod stubs;
    pub mod syscall;
    pub mod thunks;
}

pub use x86_64::*;
