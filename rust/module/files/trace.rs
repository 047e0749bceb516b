// SPDX-License-Identifier: GPL-2.0-only

//! `trace` and `snapshot`: what the buffers held when the file was opened.

use super::{
    rows::{Rows, BATCH_BYTES},
    Node,
};
use crate::{
    buffers::{Buffers, Role},
    session::Pause,
    storage::{enomem, List, Text},
    tracers::Tracer,
};
use kernel::prelude::*;
use rftrace_core::{options::Switch, ring::Stats, storage::List as _, text};
use rftrace_ffi::{cpu, sched, user::UserBuffer};

const NO_STACKS: &str =
    "# func_stack_trace is waiting for set_ftrace_filter to name functions\n#\n";
const EMPTY_SNAPSHOT: &str = "# * Snapshot is allocated *\n#\n";
const NO_SNAPSHOT: &str = "# * Snapshot is freed *\n#\n";

pub(super) struct Trace {
    _pause: Option<Pause>,
    notice: &'static str,
    rows: Rows,
    tracer: Tracer,
    stats: Stats,
    online_cpus: u32,
    /// The part of the file that was made last, and its position.
    window: Text,
    window_start: u64,
}

impl Trace {
    pub(super) fn open(node: &Node, role: Role) -> Result<Self> {
        let session = &node.session;
        let pauses = role == Role::Live && session.style().options.has(Switch::PauseOnTrace);
        let pause = pauses.then(|| Pause::new(session));
        let freeze = |buffers: &mut Buffers| {
            let (mut lanes, mut stats) = (List::default(), Stats::default());
            for buffer in buffers.of(role, node.cpus) {
                let (lane, own) = buffer.freeze(&session.recorder)?;
                lanes.try_push(lane).map_err(enomem)?;
                stats = stats.plus(&own);
            }
            Ok::<_, Error>((lanes, stats))
        };
        let (tracer, rows, stats) = session.with_tracer(|tracer| {
            let (lanes, stats) = session.buffers().steadily(&session.recorder, freeze)?;
            Ok::<_, Error>((tracer, Rows::new(node, lanes)?, stats))
        })?;
        let notice = match role {
            Role::Live if session.withholds_stacks() => NO_STACKS,
            Role::Snapshot if !session.buffers().has_snapshot() => NO_SNAPSHOT,
            Role::Snapshot if stats.entries == 0 => EMPTY_SNAPSHOT,
            _ => "",
        };
        let mut this = Self {
            _pause: pause,
            notice,
            rows,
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
        let (name, style) = (self.tracer.name(), &self.rows.style);
        self.window
            .print(|out| text::header(out, name, self.notice, style, &self.stats, self.online_cpus))
    }
}
