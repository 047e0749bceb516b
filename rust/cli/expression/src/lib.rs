// SPDX-License-Identifier: MIT OR Apache-2.0

//! Compiles what `-A`, `--show` and `--if` ask for to the module's fetch programs, and describes
//! their values for the readers. It knows no tracer and no command line.
//!
//! ```text
//! text --syntax--> Expression --compile--> Operand --capture--> Steps ----code----> program
//!                                 ^                     |
//!                            btf, syscalls              +--> Argument, for the function's symbol
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod btf;
mod capture;
mod code;
mod compile;
mod error;
mod operand;
mod programs;
mod request;
mod syntax;
mod syscalls;

pub use error::{Error, Span};
pub use programs::{Function, Programs, Signatures};
pub use request::Request;
pub use syntax::{MAX_BYTES, MAX_NESTING};
