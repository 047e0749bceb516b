// SPDX-License-Identifier: MIT OR Apache-2.0

//! A file for trace-cmd and KernelShark, as trace-cmd.dat.v6(5) describes it: descriptions of the
//! events, names, and for each CPU pages in the form of the kernel's ring buffer.

mod buffers;
mod formats;
mod header;
mod ring;
mod switches;

use super::timeline;
use crate::{
    calls::{Arguments, CallEnd, EndReason, InstantEvent, OpenCall, Task, TaskContext, Visitor},
    delays::Delays,
    describe::still_running,
    input::{Input, Summary},
    names::{FunctionRef, Names},
    output::Output,
    schedule::{SchedEvent, TreeWait},
    show::escaped,
};
use anyhow::Result;
use buffers::{ring_of, Buffers};
use formats::{Event, Format, ENTRY, EXIT, FUNCTION, MARKER, SWITCH, WAKING};
use header::Header;
use rftrace_file::Recording;
use std::{collections::BTreeMap, io};
use switches::Switches;

/// Modules reuse their addresses and processes share theirs, so each function gets a new one.
const FIRST_ADDRESS: u64 = 0xffff_ffff_8100_0000;
const FUNCTION_BYTES: u64 = 16;

#[derive(Default)]
struct TraceDat {
    out: Buffers,
    switches: Switches,
    tasks: BTreeMap<u32, String>,
    cpus: u32,
    /// The CPU of the latest event. Markers without a task go to its ring.
    latest: u32,
    /// That event was of a call that was found on a stack.
    is_after_backfill: bool,
}

/// A function's made-up address. `FIRST_ADDRESS` itself is that of the markers.
fn address(func: FunctionRef) -> u64 {
    FIRST_ADDRESS + (u64::from(func.function) + 1) * FUNCTION_BYTES
}

impl TraceDat {
    /// The ring for the next event of `task`.
    #[inline]
    fn ring(&mut self, task: &Task, time: u64) -> u32 {
        self.latest = ring_of(self.switches.cpu_at(task, time));
        self.switches.settle(&mut self.out, self.latest);
        self.latest
    }

    fn event(&mut self, task: &Task, time: u64, format: &Format, values: &[u64]) {
        let ring = self.ring(task, time);
        (self.out).event(ring, time, Event::new(format, timeline::tid(task), values));
    }

    fn marker(&mut self, task: &Task, time: u64, text: &str) {
        let ring = self.ring(task, time);
        self.out.marker(ring, time, timeline::tid(task), text);
    }
}

impl Visitor for TraceDat {
    const NEEDS_ORDER: bool = true;
    const NEEDS_SCHED: bool = true;

    fn names_tasks(&self) -> bool {
        true
    }

    fn begin(&mut self, recording: &Recording) {
        self.cpus = recording.cpus;
        self.out.must_sort = recording.threshold_ns > 0 || recording.tracer == "capture";
    }

    fn begin_schedule(&mut self, time: u64) {
        self.switches.begin(&mut self.out, time, self.cpus);
    }

    fn sched_event(&mut self, cx: TaskContext, time: u64, event: SchedEvent) {
        let is_after_backfill = std::mem::take(&mut self.is_after_backfill);
        if is_after_backfill && matches!(event, SchedEvent::FoundOff(_)) {
            let time = self.out.in_order(self.latest, time);
            self.switches.give_back(&mut self.out, self.latest, time);
        }
        self.switches.add(&mut self.out, cx.task, time, event);
    }

    /// A switch needs the CPU, which a tree does not know, so this is a marker.
    fn tree_wait(&mut self, cx: TaskContext, wait: &TreeWait) {
        let delays = Delays {
            sleep: wait.sleep,
            ..Delays::default()
        };
        let more = timeline::of_wait(wait).map(|(name, text)| format!("{name}: {text}"));
        let text = Vec::from_iter(delays.comments().chain(more)).join("; ");
        self.marker(cx.task, wait.start, &text);
    }

    fn enter(&mut self, cx: TaskContext, frame: &mut OpenCall, _: Option<&OpenCall>, _: Arguments) {
        let values = [address(frame.func), frame.level.into()];
        self.event(cx.task, frame.start, &ENTRY, &values);
        self.is_after_backfill = frame.is_backfilled;
    }

    fn leave(&mut self, cx: TaskContext, frame: &OpenCall, _: Option<&OpenCall>, ending: &CallEnd) {
        if matches!(ending.reason, EndReason::Returned | EndReason::Unwound) {
            let elapsed = ending.duration().saturating_add(ending.times.tracing);
            let start = ending.time.saturating_sub(elapsed);
            let values = [
                address(frame.func),
                frame.level.into(),
                0,
                start,
                ending.time,
            ];
            self.event(cx.task, ending.time, &EXIT, &values);
        } else if ending.reason == EndReason::Running {
            self.marker(cx.task, ending.time, &still_running(cx.names, frame));
        }
    }

    fn instant_event(&mut self, cx: TaskContext, time: u64, _: u32, instant: InstantEvent) {
        match instant {
            InstantEvent::Function { callee, caller, .. } => {
                let values = [address(callee), caller.map_or(0, address)];
                self.event(cx.task, time, &FUNCTION, &values);
            }
            InstantEvent::Marker(text) => self.marker(cx.task, time, &escaped(text)),
            _ => {}
        }
    }

    fn lost(&mut self, cpu: Option<u32>, time: u64, events: u64) {
        self.switches.settle(&mut self.out, ring_of(cpu));
        self.out.lose(ring_of(cpu), time, events);
    }

    fn muted(&mut self, time: u64, text: &str) {
        self.switches.settle(&mut self.out, self.latest);
        let tid = self.switches.current(self.latest).unwrap_or(0);
        self.out.marker(self.latest, time, tid, text);
    }

    fn task_ended(&mut self, TaskContext { task, .. }: TaskContext) {
        self.switches.end_task(task);
        if !task.name.trim().is_empty() {
            (self.tasks).insert(timeline::tid(task), escaped(&task.name).into());
        }
    }

    fn check(&mut self) -> io::Result<()> {
        self.out.spool.check()
    }
}

fn symbols(names: &Names) -> String {
    // In kallsyms's format a space would end the name.
    let mut symbols = format!("{FIRST_ADDRESS:x} t tracing_mark_write\n");
    for (index, label) in (1..).zip(names.distinct_labels()) {
        let name = if label.is_empty() {
            "?".into()
        } else {
            label.replace(" [", "[").replace(' ', "\\x20")
        };
        symbols += &format!("{:x} t {name}\n", FIRST_ADDRESS + index * FUNCTION_BYTES);
    }
    symbols
}

pub(super) fn write(input: &Input, output: &mut Output) -> Result<Summary> {
    let mut dat = TraceDat::default();
    let summary = input.read(&mut dat)?;
    dat.switches.finish(&mut dat.out);
    let (cpus, spool) = (dat.out.finish(), dat.out.spool);
    let mut systems = BTreeMap::new();
    if summary.recording.has_sched_records {
        systems.insert("sched".into(), vec![SWITCH.text(), WAKING.text()]);
    }
    let header = Header {
        ftrace_formats: [FUNCTION, MARKER, EXIT, ENTRY].map(|it| it.text()).into(),
        systems,
        symbols: symbols(&summary.names),
        tasks: dat.switches.names.into_iter().chain(dat.tasks).collect(),
        sizes: cpus.iter().map(|&cpu| spool.size(cpu.into())).collect(),
    };
    output.put(&header.bytes());
    spool.drain(output)?;
    Ok(summary)
}
