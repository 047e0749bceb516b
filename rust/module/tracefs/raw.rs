// SPDX-License-Identifier: GPL-2.0-only

//! `trace_pipe_raw` and `trace_raw`: one CPU's events in binary pages.

use super::{
    pipe::{Claim, Pending},
    seq_reader::BATCH_BYTES,
    Node,
};
use crate::{
    instance::buffers::{BufferPair, Frozen, Role},
    storage::{enomem, List, Text},
};
use kernel::prelude::*;
use rftrace_core::read::text::MAX_LINE_BYTES;
use rftrace_ffi::user::UserBuffer;
use rftrace_format::{
    page::{Page, PAGE_BYTES, PAGE_WORDS},
    storage::List as _,
};

/// How many pages to deliver at once. Only whole pages are.
fn pages_wanted(out: &UserBuffer) -> Result<usize> {
    match out.remaining().min(BATCH_BYTES) / PAGE_BYTES {
        0 => Err(EINVAL),
        pages => Ok(pages),
    }
}

/// Room for a page, which is too large for the stack.
struct Scratch(List<u64>);

impl Scratch {
    fn new() -> Result<Self> {
        List::try_filled(0, PAGE_WORDS).map(Self).map_err(enomem)
    }

    /// Appends up to `wanted` pages from `take_page` to `text`. An error loses none.
    fn append(
        &mut self,
        text: &mut Text,
        wanted: usize,
        mut take_page: impl FnMut(&mut Page) -> bool,
    ) -> Result {
        let page = self.0.first_chunk_mut().ok_or(EINVAL)?;
        for _ in 0..wanted {
            text.reserve(MAX_LINE_BYTES)?;
            if !take_page(page) {
                break;
            }
            text.print(|out| out.words(page))?;
        }
        Ok(())
    }
}

/// It locks only its own CPU's buffer, so that all CPUs can be drained at once.
pub(super) struct RawPipe {
    claim: Claim,
    buffers: BufferPair,
    pending: Pending,
    scratch: Scratch,
}

impl RawPipe {
    pub(super) fn open(node: &Node) -> Result<Self> {
        let buffers = node.instance.buffers().pair_of(node.cpus).ok_or(ENODEV)?;
        Ok(Self {
            claim: Claim::new(node)?,
            buffers,
            pending: Pending::default(),
            scratch: Scratch::new()?,
        })
    }

    pub(super) fn is_readable(&self) -> bool {
        let (buffer, end) = self.buffers.lock_live(self.claim.instance());
        !self.pending.is_empty() || buffer.cursor().is_behind(&end) || self.claim.is_finished()
    }

    pub(super) fn read(&mut self, out: &mut UserBuffer) -> Result {
        let wanted = pages_wanted(out)?;
        self.claim.deliver(&mut self.pending, out, |node, text| {
            let (mut buffer, end) = self.buffers.lock_live(&node.instance);
            let (mut cursor, now) = (buffer.cursor(), node.instance.recorder.now());
            self.scratch.append(text, wanted, |page| {
                let has_page = cursor.take_page(&buffer.ring, &end, page);
                buffer.consume(cursor, now);
                has_page
            })
        })
    }
}

/// What the CPU's buffer held when the file was opened. It consumes nothing.
pub(super) struct RawTrace {
    node: Node,
    frozen: Frozen,
    pending: Pending,
    scratch: Scratch,
}

impl RawTrace {
    pub(super) fn open(node: &Node) -> Result<Self> {
        let (recorder, scratch) = (&*node.instance.recorder, Scratch::new()?);
        let mut buffers = node.instance.buffers();
        let frozen = buffers.between_snapshots(recorder, |buffers| {
            buffers
                .of(Role::Live, node.cpus)
                .next()
                .map(|buffer| buffer.freeze(recorder))
        });
        let frozen = frozen.ok_or(ENODEV)?;
        buffers.raw_traces += 1;
        Ok(Self {
            node: node.clone(),
            frozen,
            pending: Pending::default(),
            scratch,
        })
    }

    pub(super) fn read(&mut self, out: &mut UserBuffer) -> Result {
        let wanted = pages_wanted(out)?;
        let Frozen {
            ring, cursor, end, ..
        } = &mut self.frozen;
        let refill = |text: &mut _| {
            self.scratch
                .append(text, wanted, |page| cursor.take_page(ring, end, page))
        };
        self.pending.deliver(out, refill).map(drop)
    }
}

impl Drop for RawTrace {
    fn drop(&mut self) {
        self.node.instance.buffers().raw_traces -= 1;
    }
}
