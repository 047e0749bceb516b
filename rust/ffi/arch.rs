// SPDX-License-Identifier: GPL-2.0-only

//! All that depends on the processor: the instructions that callbacks use in place of the kernel
//! crate's accessors, which go through traceable C helpers.

mod x86_64;

pub use x86_64::*;
