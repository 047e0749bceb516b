// SPDX-License-Identifier: MIT OR Apache-2.0

//! The runtime for instrumented programs.
//!
//! The compiler's calls arrive in `hooks`, which looks up the `edges` entry for the function and its
//! return address, and puts that edge's stub in the return address's place. A stub knows where to
//! go on by itself, so the program runs correctly whatever happens to its stacks. The `shadow` stack
//! serves only the trace: the `tracker` compares it with the real one to find the calls that were
//! left without returning, and tells the `writer`.
//!
//! Outside `process::exclusive`, no code here may call the C library, not even `memcpy`: that would
//! clear the upper halves of vector registers, which may hold the program's arguments.

#![no_std]
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod alternate;
mod backtrace;
mod contexts;
mod edges;
mod frames;
mod hooks;
mod interpose;
mod late;
mod loader;
mod maps;
mod objects;
mod process;
mod replacement;
mod shadow;
mod sys;
mod thread;
mod tracker;
mod unwinder;
mod writer;

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: the instruction only raises SIGILL.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}
