// SPDX-License-Identifier: GPL-2.0-only OR MIT

#![no_main]

// Not in the library, which would link the readers into every target.
#[expect(dead_code)]
#[path = "../../../rust/cli/read/tests/read/properties.rs"]
mod properties;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| properties::file(bytes));
