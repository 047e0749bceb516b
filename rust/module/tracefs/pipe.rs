// SPDX-License-Identifier: GPL-2.0-only

//! `trace_pipe`, and what it shares with the other reader that consumes.

use super::{lines::TraceLines, seq_reader::BATCH_BYTES, Node};
use crate::{
    instance::{buffers::Role, Instance},
    storage::{enomem, List, Text},
};
use kernel::prelude::*;
use rftrace_core::probe::flags::TraceFlags;
use rftrace_ffi::user::UserBuffer;
use rftrace_format::storage::List as _;

/// The sole right to consume some CPUs' events.
pub(super) struct Claim {
    node: Node,
    has_delivered: bool,
}

impl Claim {
    pub(super) fn new(node: &Node) -> Result<Self> {
        node.instance.buffers().claim(node.cpus)?;
        Ok(Self {
            node: node.clone(),
            has_delivered: false,
        })
    }

    pub(super) fn instance(&self) -> &Instance {
        &self.node.instance
    }

    /// Whether an empty buffer is the end of the file. As in ftrace, a reader can start before
    /// tracing is turned on, and ends when it is turned off.
    pub(super) fn is_finished(&self) -> bool {
        self.has_delivered && !self.node.instance.recorder.is_on()
    }

    /// [`Pending::deliver`], which fails with `EAGAIN` if there is nothing yet.
    pub(super) fn deliver(
        &mut self,
        pending: &mut Pending,
        out: &mut UserBuffer,
        refill: impl FnOnce(&Node, &mut Text) -> Result,
    ) -> Result {
        // Asked first, so that the events from just before tracing stopped are not left behind.
        let is_finished = self.is_finished();
        let has_delivered = pending.deliver(out, |text| refill(&self.node, text))?;
        self.has_delivered |= has_delivered;
        (has_delivered || is_finished).then_some(()).ok_or(EAGAIN)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.node.instance.buffers().unclaim(self.node.cpus);
    }
}

/// What has been taken from the buffers. It stays here until the reader has it, even if the reader's
/// address is bad.
#[derive(Default)]
pub(super) struct Pending {
    text: Text,
    delivered: usize,
}

impl Pending {
    pub(super) fn is_empty(&self) -> bool {
        self.delivered == self.text.len()
    }

    /// Copies out what is pending, after calling `refill` if nothing is. Returns whether there was any.
    pub(super) fn deliver(
        &mut self,
        out: &mut UserBuffer,
        refill: impl FnOnce(&mut Text) -> Result,
    ) -> Result<bool> {
        if self.is_empty() {
            self.text.clear();
            self.delivered = 0;
            let result = refill(&mut self.text);
            if self.is_empty() {
                return result.map(|()| false);
            }
        }
        self.delivered += out.put(&self.text[self.delivered..])?;
        Ok(true)
    }
}

pub(super) struct Pipe {
    claim: Claim,
    pending: Pending,
    lines: TraceLines,
    was_monotonic: bool,
}

impl Pipe {
    pub(super) fn open(node: &Node) -> Result<Self> {
        let claim = Claim::new(node)?;
        let mut iters = List::default();
        for buffer in node.instance.buffers().of(Role::Live, node.cpus) {
            iters
                .try_push(buffer.iter(node.instance.recorder.now())?)
                .map_err(enomem)?;
        }
        Ok(Self {
            claim,
            pending: Pending::default(),
            lines: TraceLines::new(node, iters)?,
            was_monotonic: false,
        })
    }

    pub(super) fn is_readable(&self) -> bool {
        let buffers = self.claim.instance().buffers();
        let has_events = buffers
            .of(Role::Live, self.claim.node.cpus)
            .any(|buffer| buffer.cursor().is_behind(&buffer.ring.end()));
        has_events
            || !self.pending.is_empty()
            || self.lines.events.is_inside_tree()
            || self.claim.is_finished()
    }

    /// Consumes no more lines than the reader has asked for, so that closing loses at most the rest
    /// of one, or of a tree.
    pub(super) fn read(&mut self, out: &mut UserBuffer) -> Result {
        let (lines, was_monotonic) = (&mut self.lines, &mut self.was_monotonic);
        let wanted = out.remaining().min(BATCH_BYTES);
        self.claim.deliver(&mut self.pending, out, |node, text| {
            let (mut buffers, recorder) = (node.instance.buffers(), &*node.instance.recorder);
            let is_monotonic = recorder.flags.get().has(TraceFlags::MONOTONIC);
            if core::mem::replace(was_monotonic, is_monotonic) != is_monotonic {
                lines.events.forget_calls();
            }
            let now = recorder.now();
            buffers.between_snapshots(recorder, |buffers| {
                let iters = lines.events.cpus_mut().iter_mut();
                for (iter, buffer) in iters.zip(buffers.of(Role::Live, node.cpus)) {
                    iter.resume(buffer.ring.clone(), buffer.cursor(), now);
                }
            });
            lines.refresh(&node.instance);
            let result = lines.print(text, wanted, now);

            let (iters, now) = (lines.events.cpus_mut().iter(), recorder.now());
            for (iter, mut buffer) in iters.zip(buffers.of(Role::Live, node.cpus)) {
                buffer.consume(iter.cursor(), now);
            }
            result
        })
    }
}
