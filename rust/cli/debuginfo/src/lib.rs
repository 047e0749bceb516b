// SPDX-License-Identifier: MIT OR Apache-2.0

//! Files and lines for the addresses of the kernel and its modules. [`ProgramInfo`] has a program's, and
//! its functions' types.
//!
//! ```text
//! Search --build id--> DebugFile --the trace's symbols--> LoadedFile --return address--> CallSite
//! ```
//!
//! A `vmlinux` has thousands of compilation units, and a tree touches a few dozen. So nothing is
//! parsed before an address needs it.

mod call_site;
mod content;
mod dwarf;
mod elf;
mod loaded;
mod program;
pub mod prototype;
mod search;

pub use call_site::{is_same_function, CallSite, Frame};
pub use content::{is_compressed, Content};
pub use elf::{build_id, build_id_text, DebugFile, Elf};
pub use loaded::LoadedFile;
pub use program::ProgramInfo;
pub use search::Search;
