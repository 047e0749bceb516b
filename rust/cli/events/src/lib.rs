// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel's trace events: their `format` files, and the pages of ftrace's ring buffer.
//!
//! Only little-endian kernels with 64-bit pointers are understood. No input causes a panic.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod entry;
mod field;
mod format;
mod page;
mod print;
mod types;

pub use entry::{Context, Entry};
pub use format::{Constants, Format, Kernel, MalformedFormat, Reference, Symbol};
pub use page::{MalformedPage, Page};
