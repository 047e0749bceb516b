// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reads a trace, and makes trees, tables and exports of it. It knows no command line.
//!
//! ```text
//! input ----events----> pairing ----calls----> a Visitor ----> report, diff, replay or export
//! file or text          each task's stack  ^
//!                                          selection
//! ```
//!
//! A file can hold a `call_graph` in place of events. That goes to the visitor as a whole.

#![forbid(unsafe_code)]

mod backtrace;
mod call_graph;
mod calls;
mod delays;
pub mod demangled;
mod describe;
mod diff;
mod export;
mod figures;
mod histogram;
mod input;
mod muting;
mod names;
mod output;
mod pairing;
mod profile;
mod replay;
mod report;
mod schedule;
mod selection;
pub mod show;
pub mod sources;
mod threads;
mod trace_events;
pub mod tree;
mod tree_printer;
mod values;
mod waits;

pub use diff::diff;
pub use export::{export, ExportOptions, Format};
pub use figures::Column;
pub use input::Input;
pub use names::ShownLines;
pub use replay::{replay, ReplayOptions};
pub use report::{report, Rendered, TableOptions};
pub use selection::{Filters, TimeBound};
