// SPDX-License-Identifier: MIT OR Apache-2.0

//! The runtime for instrumented programs.
//!
//! The compiler's call of `mcount` arrives in `hooks`. That finds the *edge* for the function and
//! its return address, records the entry, and replaces the return address with the edge's *stub*.
//! The stub records the return and jumps to the real address. It needs nothing but its edge for
//! that, so the program runs correctly whatever happens to its stacks. The shadow stack serves only
//! the trace: compared with the real stack, it shows the calls that were left without returning.
//!
//! A module uses only those below it, which `tests/layers.rs` checks:
//!
//! | Layer | Job |
//! |---|---|
//! | `hooks` | Every way into the runtime: the compiler's hooks, stubs, interposed functions |
//! | `thread` | A thread's state, its life cycle, and the recursion guard |
//! | `tracker` | Keeps the trace balanced through jumps, exceptions, signals and coroutines |
//! | `edges`, `writer`, `shadow_stack`, `values` | The table of edges, a thread's ring, its open calls, their arguments |
//! | `shared` | The memory shared with the recorder, between threads, and with signal handlers |
//! | `sys` | System calls, the dynamic loader and the unwinder |
//! | `arch` | All that depends on the CPU |
//!
//! Outside `shared::lock::exclusive`, a hook's code must not call the C library, which
//! would clear the upper halves of vector registers, which may hold the program's arguments.

#![no_std]
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod arch;
mod edges;
mod hooks;
mod shadow_stack;
mod shared;
mod sys;
mod thread;
mod tracker;
mod values;
mod writer;

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    arch::cpu::trap()
}
