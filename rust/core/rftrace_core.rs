// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The module's logic, free of the kernel so that it is tested on the host.
//!
//! A folder says in which context its code may run. [`probe`] runs in callbacks, even in an NMI, and
//! so does [`util`]. [`config`], [`symbols`] and [`read`] run in a task that may sleep; with storage that
//! takes no lock, they also make the dump of a crash.

// Kbuild defines MODULE, and adds `no_std` itself.
#![cfg_attr(not(any(MODULE, test)), no_std)]
#![deny(unsafe_code)]
#![warn(missing_docs)]
// A panic here is an oops there.
#![cfg_attr(
    not(test),
    deny(
        clippy::arithmetic_side_effects,
        clippy::expect_used,
        clippy::float_arithmetic,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::unwrap_used
    )
)]

// The unit tests share `tests/sim` with the integration tests.
#[cfg(test)]
extern crate self as rftrace_core;

pub mod config;
pub mod probe;
pub mod read;
pub mod symbols;
pub mod util;
