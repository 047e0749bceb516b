// SPDX-License-Identifier: GPL-2.0-only

//! `trace_pipe` and `trace_pipe_raw`: the readers that consume.

use super::{rows::Rows, window::BATCH_BYTES, Node};
use crate::{
    buffers::Role,
    recorder::Reasons,
    storage::{enomem, List, Text},
};
use kernel::prelude::*;
use rftrace_core::read::text::MAX_LINE_BYTES;
use rftrace_ffi::user::UserBuffer;
use rftrace_format::{
    page::{PAGE_BYTES, PAGE_WORDS},
    storage::List as _,
};

/// The sole right to consume some CPUs' events.
struct Claim {
    node: Node,
    has_delivered: bool,
}

impl Claim {
    fn new(node: &Node) -> Result<Self> {
        node.session.buffers().claim(node.cpus)?;
        Ok(Self {
            node: node.clone(),
            has_delivered: false,
        })
    }

    /// Whether an empty buffer is the end of the file. As in ftrace, a reader can start before
    /// tracing is turned on, and ends when it is turned off.
    fn is_finished(&self) -> bool {
        self.has_delivered && !self.node.session.recorder.is_on()
    }

    fn is_readable(&self) -> bool {
        let mut buffers = self.node.session.buffers();
        let mut buffers = buffers.of(Role::Live, self.node.cpus);
        buffers.any(|buffer| buffer.cursor().is_behind(&buffer.ring.end())) || self.is_finished()
    }

    /// Copies out what is `pending`, after calling `refill` if nothing is. What has been consumed
    /// stays pending until the reader has it, even if its address is bad.
    fn deliver(
        &mut self,
        pending: &mut Pending,
        out: &mut UserBuffer,
        refill: impl FnOnce(&Node, &mut Text) -> Result,
    ) -> Result {
        if pending.is_empty() {
            // Asked first, so that the events from just before tracing stopped are not left behind.
            let is_finished = self.is_finished();
            pending.text.clear();
            pending.delivered = 0;
            let result = refill(&self.node, &mut pending.text);
            if pending.is_empty() {
                return result.and(if is_finished { Ok(()) } else { Err(EAGAIN) });
            }
        }
        pending.delivered += out.put(&pending.text[pending.delivered..])?;
        self.has_delivered = true;
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.node.session.buffers().unclaim(self.node.cpus);
    }
}

#[derive(Default)]
struct Pending {
    text: Text,
    delivered: usize,
}

impl Pending {
    fn is_empty(&self) -> bool {
        self.delivered == self.text.len()
    }
}

pub(super) struct Pipe {
    claim: Claim,
    pending: Pending,
    rows: Rows,
    was_monotonic: bool,
}

impl Pipe {
    pub(super) fn open(node: &Node) -> Result<Self> {
        let claim = Claim::new(node)?;
        let mut lanes = List::default();
        for buffer in node.session.buffers().of(Role::Live, node.cpus) {
            lanes
                .try_push(buffer.lane(node.session.recorder.now())?)
                .map_err(enomem)?;
        }
        Ok(Self {
            claim,
            pending: Pending::default(),
            rows: Rows::new(node, lanes)?,
            was_monotonic: false,
        })
    }

    pub(super) fn is_readable(&self) -> bool {
        !self.pending.is_empty() || self.rows.timeline.is_inside_tree() || self.claim.is_readable()
    }

    /// Consumes no more rows than the reader has asked for, so that closing loses at most the rest
    /// of one, or of a tree.
    pub(super) fn read(&mut self, out: &mut UserBuffer) -> Result {
        let (rows, was_monotonic) = (&mut self.rows, &mut self.was_monotonic);
        let wanted = out.remaining().min(BATCH_BYTES);
        self.claim.deliver(&mut self.pending, out, |node, text| {
            let (mut buffers, recorder) = (node.session.buffers(), &*node.session.recorder);
            let is_monotonic = recorder.gate.get().has(Reasons::MONOTONIC);
            if core::mem::replace(was_monotonic, is_monotonic) != is_monotonic {
                rows.timeline.forget_calls();
            }
            let now = recorder.now();
            buffers.steadily(recorder, |buffers| {
                let lanes = rows.timeline.lanes().iter_mut();
                for (lane, buffer) in lanes.zip(buffers.of(Role::Live, node.cpus)) {
                    lane.resume(buffer.ring.clone(), buffer.cursor(), now);
                }
            });
            rows.refresh(&node.session);
            let result = rows.print(text, wanted, now);

            let (lanes, now) = (rows.timeline.lanes().iter(), recorder.now());
            for (lane, buffer) in lanes.zip(buffers.of(Role::Live, node.cpus)) {
                buffer.consume(lane.cursor(), now);
            }
            result
        })
    }
}

pub(super) struct RawPipe {
    claim: Claim,
    pending: Pending,
    page: List<u64>,
}

impl RawPipe {
    pub(super) fn open(node: &Node) -> Result<Self> {
        Ok(Self {
            claim: Claim::new(node)?,
            pending: Pending::default(),
            page: List::try_filled(0, PAGE_WORDS).map_err(enomem)?,
        })
    }

    pub(super) fn is_readable(&self) -> bool {
        !self.pending.is_empty() || self.claim.is_readable()
    }

    /// Delivers whole pages.
    pub(super) fn read(&mut self, out: &mut UserBuffer) -> Result {
        let wanted = out.remaining().min(BATCH_BYTES) / PAGE_BYTES;
        if wanted == 0 {
            return Err(EINVAL);
        }
        let page = self.page.first_chunk_mut().ok_or(EINVAL)?;
        self.claim.deliver(&mut self.pending, out, |node, text| {
            let (mut buffers, recorder) = (node.session.buffers(), &*node.session.recorder);
            let end = buffers.steadily(recorder, |buffers| {
                let buffer = buffers.of(Role::Live, node.cpus).next();
                buffer.map(|buffer| buffer.ring.end())
            });
            let (buffer, end) = buffers
                .of(Role::Live, node.cpus)
                .next()
                .zip(end)
                .ok_or(ENODEV)?;
            let (mut cursor, now) = (buffer.cursor(), recorder.now());
            for _ in 0..wanted {
                text.reserve(MAX_LINE_BYTES)?;
                let has_page = cursor.take_page(&buffer.ring, &end, page);
                buffer.consume(cursor, now);
                if !has_page {
                    break;
                }
                text.print(|out| page.iter().for_each(|word| out.bytes(&word.to_le_bytes())))?;
            }
            Ok(())
        })
    }
}
