// SPDX-License-Identifier: MIT OR Apache-2.0

//! A file for trace-cmd and KernelShark, as trace-cmd.dat.v6(5) describes it: descriptions of the
//! events, names, and for each CPU pages in the form of the kernel's ring buffer.

mod buffers;
mod formats;
mod header;
mod kernel_events;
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
    selection::Selection,
    show::escaped,
    trace_events::TraceEvent,
};
use anyhow::Result;
use buffers::{ring_of, Buffers};
use formats::{Event, Format, ENTRY, EXIT, FUNCTION, MARKER, STACK};
use header::Header;
use kernel_events::KernelEvents;
use rftrace_file::Recording;
use std::{collections::BTreeMap, io, mem};
use switches::Switches;

/// Modules reuse their addresses and processes share theirs, so each function gets a new one. No
/// kernel has code here, so the real addresses in trace events keep their meaning.
const FIRST_ADDRESS: u64 = 0xffff_0000_0000_0000;
const FUNCTION_BYTES: u64 = 16;
/// So many callers fit an event.
const MAX_CALLERS: usize = 256;

#[derive(Default)]
struct TraceDat {
    out: Buffers,
    switches: Switches,
    tasks: BTreeMap<u32, String>,
    kernel_events: KernelEvents,
    cpus: u32,
    has_sched_records: bool,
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
        (self.out).event(
            ring,
            time,
            Event::new(format, self.switches.tid(task), values),
        );
    }

    fn marker(&mut self, task: &Task, time: u64, text: &str) {
        let ring = self.ring(task, time);
        self.out.marker(ring, time, self.switches.tid(task), text);
    }

    fn trace_event(&mut self, cx: TaskContext, event: TraceEvent) {
        let (cpu, time) = (ring_of(Some(event.cpu)), event.time);
        self.switches.settle(&mut self.out, cpu);
        if self.kernel_events.admit(event, cx.names) {
            self.out.kernel_event(cpu, time, event.entry.bytes());
        } else {
            let text = event.line(cx.names);
            self.out.marker(cpu, time, event.entry.pid(), &text);
        }
        if self.writes_switches() {
            (self.switches).after_trace_event(&mut self.out, cpu, cx.task, time);
        }
    }

    fn writes_switches(&self) -> bool {
        self.has_sched_records && !self.kernel_events.has_switches
    }
}

impl Visitor for TraceDat {
    const NEEDS_ORDER: bool = true;
    const NEEDS_SCHED: bool = true;

    fn names_tasks(&self) -> bool {
        true
    }

    fn begin(&mut self, recording: &Recording, names: &Names, selection: &Selection) {
        (self.cpus, self.has_sched_records) = (recording.cpus, recording.has_sched_records);
        let has_events = names.trace_events.formats().next().is_some();
        self.out.must_sort =
            has_events || recording.threshold_ns > 0 || recording.tracer == "capture";
        self.switches.uses_global_ids = has_events;
        self.kernel_events =
            KernelEvents::new(names, self.has_sched_records, selection.is_everything);
    }

    fn begin_schedule(&mut self, time: u64) {
        if self.writes_switches() {
            self.switches.begin(&mut self.out, time, self.cpus);
        }
    }

    fn sched_event(&mut self, cx: TaskContext, time: u64, event: SchedEvent) {
        let (writes_switches, out) = (self.writes_switches(), &mut self.out);
        let is_after_backfill = mem::take(&mut self.is_after_backfill);
        if out.must_sort {
            self.switches.note_cpu(cx.task, time, event);
        }
        match event {
            SchedEvent::Wakeup(_) if self.kernel_events.has_wakings => {}
            SchedEvent::Wakeup(wakeup) => {
                if self.switches.write_waking(out, cx.task, time, wakeup) && writes_switches {
                    self.switches
                        .give_back(out, ring_of(Some(wakeup.cpu)), time);
                }
            }
            SchedEvent::FoundOff(_) if is_after_backfill => {
                let time = out.in_order(self.latest, time);
                self.switches.give_back(out, self.latest, time);
            }
            _ if writes_switches => self.switches.add(out, cx.task, time, event),
            _ => {}
        }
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

    fn enter(
        &mut self,
        cx: TaskContext,
        frame: &mut OpenCall,
        _: Option<&OpenCall>,
        given: Arguments,
    ) {
        let values = [address(frame.func), frame.level.into()];
        self.event(cx.task, frame.start, &ENTRY, &values);
        self.is_after_backfill = frame.is_backfilled;
        // trace-cmd prints an entry in its own way, whatever other fields it has.
        if self.has_sched_records && !frame.is_backfilled {
            for (name, text) in timeline::opening(cx, frame, given) {
                self.marker(cx.task, frame.start, &format!("{name}: {text}"));
            }
        }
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
            InstantEvent::Stack(callers @ [_, ..]) => {
                let callers = callers.iter().take(MAX_CALLERS);
                let tail = Vec::from_iter(callers.flat_map(|&it| address(it).to_le_bytes()));
                let (ring, tid) = (self.ring(cx.task, time), self.switches.tid(cx.task));
                let event = Event {
                    tail: &tail,
                    ..Event::new(&STACK, tid, &[])
                };
                self.out.event(ring, time, event);
            }
            InstantEvent::Trace(event) => self.trace_event(cx, event),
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
            (self.tasks).insert(self.switches.tid(task), escaped(&task.name).into());
        }
    }

    fn check(&mut self) -> io::Result<()> {
        self.out.spool.check()
    }
}

/// trace-cmd gives an address the name before it, so an unnamed symbol ends each `real` function.
fn symbols(names: &Names, real: &BTreeMap<u64, Option<String>>) -> String {
    let labels = names.distinct_labels();
    let labels = labels.iter().map(|label| &**label);
    let end = (!real.is_empty()).then_some("");
    let own = ["tracing_mark_write"].into_iter().chain(labels).chain(end);
    let own = (0..)
        .map(|index| FIRST_ADDRESS + index * FUNCTION_BYTES)
        .zip(own);
    let real = (real.iter()).map(|(&address, name)| (address, name.as_deref().unwrap_or("")));
    own.chain(real)
        .fold(String::new(), |lines, (address, label)| {
            // In kallsyms's format a space would end the name.
            let name = label.replace(" [", "[").replace(' ', "\\x20");
            let name = if name.is_empty() { "?" } else { &name };
            lines + &format!("{address:x} t {name}\n")
        })
}

pub(super) fn write(input: &Input, output: &mut Output) -> Result<Summary> {
    let mut dat = TraceDat::default();
    let summary = input.read(&mut dat)?;
    dat.switches.finish(&mut dat.out);
    let (cpus, spool) = (dat.out.finish(), dat.out.spool);
    let header = Header {
        ftrace_formats: [FUNCTION, STACK, MARKER, EXIT, ENTRY]
            .map(|it| it.text())
            .into(),
        systems: dat.kernel_events.systems(&summary.names),
        strings: kernel_events::strings(&summary.names),
        symbols: symbols(&summary.names, &dat.kernel_events.symbols),
        tasks: dat.switches.names.into_iter().chain(dat.tasks).collect(),
        sizes: cpus.iter().map(|&cpu| spool.size(cpu.into())).collect(),
    };
    output.put(&header.bytes());
    spool.drain(output)?;
    Ok(summary)
}
