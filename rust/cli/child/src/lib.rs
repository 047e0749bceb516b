// SPDX-License-Identifier: MIT OR Apache-2.0

//! Starts and supervises the command that is traced, as a shell would.
//!
//! [`Program::find`] looks the command up before anything is changed, and spawning it gives a
//! [`Child`]. A signal that would end the tracer must not cost the trace, so it is caught:
//!
//! | With | The signal | For |
//! |---|---|---|
//! | [`Signals::catch`] | waits until the tracer has stopped and calls [`Child::signal`] | `record`, `why`, `slow`, `top` |
//! | [`Program::spawn_with_relay`] | goes to the child at once, and tracing goes on | `run` |

#![deny(unsafe_code)]
#![warn(missing_docs)]

mod child;
mod descendants;
mod inherited;
mod program;
mod signals;
mod witness;

pub use child::{shell_status, Child};
pub use descendants::{is_descendant, process_ids, Descendants};
pub use program::{Program, StartError};
pub use rustix::process::Signal;
pub use signals::Signals;
