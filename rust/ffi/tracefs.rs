// SPDX-License-Identifier: GPL-2.0-only

//! rftrace's directory in tracefs.
//!
//! tracefs installs a module's operations as they are, and its removal waits for nobody. So:
//!
//! - An open file holds a reference on this module, and a clone of its node. It needs nothing of
//!   the tree that it came from.
//! - An inode's `i_private` is read and cleared only under the shim's `open_lock`. Whoever holds that
//!   lock can tell that no file of a tree is open, and that none will be.
//! - An inode's own table only has `open`, and its owner is a stand-in that is never going. The VFS
//!   warns if an owner is, and the stand-in's reference count tells how many opens are in flight.
//! - A removed inode gets a table of the kernel's that refuses opens, since an `O_PATH` descriptor
//!   can keep it past the unload. The unload then waits for the opens in flight.
//!
//! C header: `include/linux/tracefs.h`.

mod operations;
mod root;
mod tree;

pub use root::{Instances, Root};
pub use tree::{Builder, Directory};

use crate::user::UserBuffer;
use kernel::prelude::*;

/// How a file is being opened.
#[derive(Clone, Copy)]
pub struct OpenMode {
    /// For reading.
    pub reads: bool,
    /// For writing.
    pub writes: bool,
    /// For writing, with `O_TRUNC`.
    pub truncates: bool,
}

/// An open file. A mutex of its own surrounds each call, which may sleep.
pub trait File: Send + Sized + Unpin + 'static {
    /// What tells the files apart.
    type Node: Clone + Send + Sync + Unpin;

    /// Opens the file that was created with `node`.
    fn open(node: Self::Node, mode: OpenMode) -> Result<Self>;

    /// Whether reading consumes it, so that it has no positions.
    fn is_stream(&self) -> bool;

    /// Puts what lies at `position` into `out`; nothing at the end of the file. With `EAGAIN`, a
    /// blocking read sleeps a little and asks again.
    fn read(&mut self, position: u64, out: &mut UserBuffer) -> Result;

    /// Takes all of `input`.
    fn write(&mut self, input: &mut UserBuffer) -> Result;

    /// Whether a read would not give `EAGAIN`.
    fn is_readable(&mut self) -> bool;

    /// Called once, when the last descriptor is closed.
    fn release(&mut self);
}
