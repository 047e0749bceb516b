// SPDX-License-Identifier: GPL-2.0-only OR MIT

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rftrace_fuzz::properties::demangle(bytes));
