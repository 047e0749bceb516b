// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Calls and tasks for the tests of records. The tests of `rftrace_core` use them too.

// Each test binary uses some of it.
#![allow(dead_code)]

use rftrace_format::{
    address::function_id,
    record::{Call, Task},
};

/// Where the first function starts.
pub const TEXT: u64 = 0xffff_ffff_8100_0000;
pub const FUNCTION_BYTES: u64 = 0x40;

/// A call of the function with this number, counting from [`TEXT`].
pub fn call(function: u32, depth: u32) -> Call {
    let function = function_id(TEXT + u64::from(function) * FUNCTION_BYTES + 4);
    Call { function, depth }
}

pub fn task(pid: u32, name: &[u8]) -> Task {
    let mut bytes = [0; 16];
    bytes[..name.len()].copy_from_slice(name);
    let name = u128::from_le_bytes(bytes);
    Task {
        pid,
        migrations: 0,
        name: [name as u64, (name >> 64) as u64],
    }
}
