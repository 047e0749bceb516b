// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Everything in rftrace that does not depend on where it runs.
//!
//! A callback appends [`record`]s to a [`ring`]. A reader takes [`page`]s from each ring through a
//! [`lane`], the [`timeline`] merges the lanes and pairs the calls, and [`text`] prints them
//! with names from the function [`table`].
//!
//! The tracers that write no event for each call [`follow`] the open calls instead, to build a
//! [`profile`] or to [`capture`] some trees.
//!
//! The crate has no allocator: what must grow comes from the caller's [`storage`].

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

pub mod account;
pub mod bitmap;
mod calls;
pub mod capture;
pub mod clock;
pub mod commands;
pub mod conditions;
pub mod context;
pub mod cpumask;
pub mod demangle;
pub mod depth;
pub mod empty_levels;
pub mod errno;
pub mod filter;
pub mod follow;
pub mod glob;
pub mod heat;
mod index;
pub mod input;
pub mod lane;
pub mod nearest;
pub mod object;
pub mod options;
pub mod overhead;
pub mod page;
pub mod pairing;
pub mod pattern;
pub mod pids;
pub mod profile;
pub mod record;
pub mod ring;
pub mod sched;
pub mod site_set;
pub mod sleep;
pub mod storage;
pub mod table;
pub mod text;
pub mod tiers;
pub mod timeline;
pub mod tree;
pub mod unreturned;
#[allow(unsafe_code)]
pub mod word;
