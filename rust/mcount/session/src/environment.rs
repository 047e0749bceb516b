// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a program's environment needs for the runtime to start. The recorder adds it for the first
//! program. The runtime hides it from each program, and adds it again at an `execve`.

use core::{ffi::CStr, str};

/// The variable that holds a [`Locator`].
pub const VARIABLE: &str = "RFTRACE_SESSION";

/// Where a run's runtime and memory are.
#[derive(Clone, Copy)]
pub struct Locator<'a> {
    /// The path of the preloaded library, which has no colon.
    pub library: &'a [u8],
    /// The memory's path in `/proc`.
    pub path: &'a [u8],
    /// The name of an abstract socket that hands the memory to a process which cannot open that path.
    pub socket: &'a [u8],
    /// A secret that the memory holds too. Once the run is over, its path and its socket may be
    /// anybody's.
    pub key: &'a [u8],
}

impl<'a> Locator<'a> {
    /// Takes [`Self::fields`], with colons between them.
    pub fn parse(value: &'a CStr) -> Option<Self> {
        let mut fields = value.to_bytes().split(|&byte| byte == b':');
        Some(Self {
            library: fields.next()?,
            path: fields.next()?,
            socket: fields.next()?,
            key: fields.next()?,
        })
    }

    /// In their order in the variable.
    pub fn fields(self) -> [&'a [u8]; 4] {
        [self.library, self.path, self.socket, self.key]
    }

    /// The key as a number.
    pub fn key(self) -> Option<u64> {
        str::from_utf8(self.key).ok()?.parse().ok()
    }

    /// The variables that are lists with colons, each with the items to put at its end.
    pub fn additions(self) -> [(&'static str, &'a [u8]); 3] {
        [
            ("LD_PRELOAD", self.library),
            // AddressSanitizer would refuse to run behind a preloaded library.
            ("ASAN_OPTIONS", b"verify_asan_link_order=0"),
            // The sanitizers' fast unwinder follows frame pointers, and would find stubs.
            ("LSAN_OPTIONS", b"fast_unwind_on_malloc=0"),
        ]
    }
}
