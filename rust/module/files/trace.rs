// SPDX-License-Identifier: GPL-2.0-only

//! `trace`: what the buffers held when it was opened.

use super::{
    rows::{Rows, BATCH_BYTES},
    Node,
};
use crate::{
    storage::{enomem, List, Text},
    tracers::Tracer,
};
use kernel::prelude::*;
use rftrace_core::{ring::Stats, storage::List as _, text};
use rftrace_ffi::{cpu, sched, user::UserBuffer};

pub(super) struct Trace {
    rows: Rows,
    tracer: Tracer,
    stats: Stats,
    online_cpus: u32,
    /// The part of the file that was made last, and its position.
    window: Text,
    window_start: u64,
}

impl Trace {
    pub(super) fn open(node: &Node) -> Result<Self> {
        let session = &node.session;
        let tracer = session.tracer();
        let (mut lanes, mut stats) = (List::default(), Stats::default());
        for buffer in session.buffers.lock().of(node.cpus) {
            let (lane, own) = buffer.freeze(&session.recorder.clock)?;
            lanes.try_push(lane).map_err(enomem)?;
            stats = stats.plus(&own);
        }
        let mut this = Self {
            rows: Rows::new(node, lanes)?,
            tracer,
            stats,
            online_cpus: cpu::online_count(),
            window: Text::default(),
            window_start: 0,
        };
        this.rewind()?;
        Ok(this)
    }

    pub(super) fn read(&mut self, position: u64, out: &mut UserBuffer) -> Result {
        if position < self.window_start {
            self.rewind()?;
        }
        loop {
            let rest = self.window.get((position - self.window_start) as usize..);
            if let Some(rest @ [_, ..]) = rest {
                return out.put(rest).map(drop);
            }
            sched::pause()?;
            self.window_start += self.window.len() as u64;
            self.window.clear();
            self.rows.print(&mut self.window, BATCH_BYTES, u64::MAX)?;
            if self.window.is_empty() {
                return Ok(());
            }
        }
    }

    /// Only the first call needs memory.
    fn rewind(&mut self) -> Result {
        self.rows.timeline.rewind();
        self.window_start = 0;
        self.window.clear();
        let (name, layout) = (self.tracer.name(), self.tracer.layout());
        self.window
            .print(|out| text::header(out, name, layout, &self.stats, self.online_cpus))
    }
}
