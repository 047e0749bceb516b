// SPDX-License-Identifier: GPL-2.0-only

//! Writing to a file that holds one value.

use super::{Node, Store};
use kernel::prelude::*;
use rftrace_core::input::{self, MAX_VALUE_BYTES};
use rftrace_ffi::user::UserBuffer;

pub(super) struct ValueWriter {
    store: Store,
    has_stored: bool,
}

impl ValueWriter {
    pub(super) fn new(store: Store) -> Self {
        Self {
            store,
            has_stored: false,
        }
    }

    pub(super) fn write(&mut self, node: &Node, input: &mut UserBuffer) -> Result {
        // One byte more shows that there is too much.
        let mut buffer = [0; MAX_VALUE_BYTES + 1];
        let text = input
            .take(&mut buffer)
            .map_err(|error| node.refuse(error, b""))?;
        let value = input::value(text).map_err(|refusal| node.refuse(refusal, text))?;
        // Some programs write the newline separately.
        if !(value.is_empty() && self.has_stored) {
            (self.store)(node, value).map_err(|failure| node.refuse(failure, value))?;
        }
        self.has_stored = true;
        Ok(())
    }
}
