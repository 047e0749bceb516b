// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The settings, and the parsers for what users write to them.

pub mod conditions;
pub mod cpumask;
pub mod events;
pub mod filter;
pub mod input;
pub mod nearest;
pub mod options;
pub mod pattern;
pub mod pids;
pub mod tiers;
pub mod triggers;
