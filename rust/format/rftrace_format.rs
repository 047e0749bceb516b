// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the module, the command and the runtime for user programs must agree on.
//!
//! Writers encode [`record`]s and [`tree`]s of calls, which reach a reader in [`page`]s. The rules
//! that every reader shares are here too: [`pairing`] a return with its entry, dividing a call's
//! time in the [`account`], matching a [`name`], and recognising an [`errno`].
//!
//! The crate has no allocator: what must grow comes from the caller's [`storage`].

// Kbuild defines MODULE, and adds `no_std` itself.
#![cfg_attr(not(any(MODULE, test)), no_std)]
#![deny(unsafe_code)]
#![warn(missing_docs)]
// This code also runs in the kernel, where a panic is an oops.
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

pub mod account;
pub mod address;
pub mod architecture;
pub mod clock;
pub mod context;
pub mod cost;
pub mod demangle;
pub mod empty_levels;
pub mod errno;
pub mod event;
pub mod fetch;
pub mod glob;
pub mod name;
pub mod page;
pub mod pairing;
pub mod record;
pub mod sched;
pub mod storage;
pub mod tree;
pub mod wait;
