// SPDX-License-Identifier: MIT OR Apache-2.0

//! The memory that is shared: with the recorder (`session`, `windows`), between the threads of a process
//! (`lock`), and between a thread and its signal handlers (`tls`, `signal_stack`).

pub mod lock;
pub mod session;
pub mod signal_stack;
pub mod tls;
pub mod windows;
