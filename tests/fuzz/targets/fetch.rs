// SPDX-License-Identifier: GPL-2.0-only OR MIT

#![no_main]

#[path = "../../../rust/core/tests/support/fetch.rs"]
mod properties;

// The first byte says how many instructions there are. The rest is their memory.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some((&count, rest)) = bytes.split_first() {
        let length = usize::from(count) * rftrace_format::fetch::INSTRUCTION_BYTES;
        let (code, memory) = rest.split_at(length.min(rest.len()));
        properties::check(code, memory);
    }
});
