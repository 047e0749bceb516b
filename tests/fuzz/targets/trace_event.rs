// SPDX-License-Identifier: GPL-2.0-only OR MIT

#![no_main]

#[path = "../../../rust/cli/events/tests/events/properties.rs"]
mod properties;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| properties::check(bytes));
