// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The properties that the core's own tests check on seeded input.

#[path = "../../rust/core/tests/support/properties.rs"]
pub mod properties;
#[path = "../../rust/core/tests/support/mod.rs"]
mod support;
