// SPDX-License-Identifier: MIT OR Apache-2.0

//! The text of ftrace's function_graph tracer, and of rftrace's, as a trace. It can also be a kernel's
//! log with the module's dump of a crash.
//!
//! The text has durations to the nanosecond but times only to the microsecond, if at all. So each
//! task has a clock that durations push forward.

mod dump;
mod flat;
mod line;
mod log;
mod open_calls;

use super::Summary;
use crate::{
    calls::{Arguments, EndReason, InstantEvent, Visitor},
    pairing::{Entry, Exit, Pairer, Stack},
    show::{counted, escaped},
};
use anyhow::{bail, Result};
use indicatif::ProgressBar;
use line::{Body, Columns, Line, TaskName};
use log::Log;
use rftrace_format::record::Outcome;
use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader, Read, Seek},
    mem,
};

const MAX_LINE_BYTES: u64 = 1 << 16;

/// A thread's id, and for id 0 the CPU.
type Key = (u32, u32);

/// What must be known of the whole text before its first line can be imported.
#[derive(Default)]
struct FirstPass {
    /// Without a column for it, a CPU's first task is named only when it is switched out.
    first_tasks: BTreeMap<u32, (String, u32)>,
    least_indent: Option<usize>,
    has_entries: bool,
    has_cpus: bool,
    start: Option<u64>,
    /// The earliest beginning of a call, going by returns and their durations.
    earliest: Option<u64>,
    unread: u64,
    first_unread: Option<(u64, String)>,
}

#[derive(Default)]
struct Cpu {
    task: Option<(String, u32)>,
    clock: u64,
    /// Calls that were skipped by the task of its next line.
    skipped: u64,
}

struct Importer<'a, 'b, V> {
    pairer: &'a mut Pairer<'b, V>,
    summary: &'a mut Summary,
    first_pass: FirstPass,
    cpus: BTreeMap<u32, Cpu>,
    stacks: BTreeMap<Key, Stack>,
}

pub(super) fn read(
    file: &File,
    wanted_dump: Option<usize>,
    pairer: &mut Pairer<impl Visitor>,
    summary: &mut Summary,
    progress: &ProgressBar,
) -> Result<()> {
    progress.inc_length(file.metadata()?.len());
    let (mut first_pass, mut log) = (FirstPass::default(), Log::default());
    let long_line = each_line(file, progress, |number, text| {
        log.take(text);
        match line::parse(text) {
            Some(line) => first_pass.take(line),
            None => first_pass.pass_over(number, text),
        }
        Ok(())
    })?;
    let dump = log.choose(wanted_dump, &mut summary.caveats)?;
    let dumped = dump.as_ref().map(|dump| dump.events(&mut summary.caveats));
    let dumped = dumped.transpose()?;
    if let Some(events) = &dumped {
        summary.is_cut_short = dump.as_ref().is_some_and(dump::Dump::is_cut_short);
        first_pass = FirstPass::default();
        events.iter().for_each(|&line| first_pass.take(line));
        first_pass.least_indent = Some(dump::LEAST_INDENT);
    } else if let Some(number) = long_line {
        bail!("it is not a trace file, and line {number} is too long for function_graph text");
    } else if first_pass.least_indent.is_none() {
        bail!(
            "it is neither a trace file nor text with calls from the function_graph tracer, \
             nor a log with rftrace's dump of a crash"
        );
    }
    if let Some((number, text)) = &first_pass.first_unread {
        let lines = counted(first_pass.unread, "line");
        summary.unread = Some(format!(
            "{lines} not understood, first line {number}: {text}"
        ));
    }
    let start = if first_pass.has_entries {
        first_pass.start
    } else {
        first_pass.earliest
    };
    pairer.selection.start = start.unwrap_or(0);
    let (cpus, stacks) = Default::default();
    let mut importer = Importer {
        pairer,
        summary,
        first_pass,
        cpus,
        stacks,
    };
    match dumped {
        Some(events) => events.into_iter().try_for_each(|it| importer.take(it))?,
        None => {
            each_line(file, progress, |_, text| {
                line::parse(text).map_or(Ok(()), |line| importer.take(line))
            })?;
        }
    }

    let mut stacks: Vec<_> = importer.stacks.into_values().collect();
    stacks.sort_by_key(|stack| stack.task.serial);
    for stack in stacks {
        let reason = if stack.is_exiting() {
            EndReason::NeverReturned
        } else {
            EndReason::Unfinished
        };
        pairer.end_task(stack, reason);
    }
    Ok(())
}

/// A line that is too long comes in pieces. Returns the number of the first such line.
fn each_line(
    mut file: &File,
    progress: &ProgressBar,
    mut take: impl FnMut(u64, &str) -> Result<()>,
) -> Result<Option<u64>> {
    file.rewind()?;
    let mut reader = BufReader::with_capacity(1 << 16, progress.wrap_read(file));
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = reader.fill_buf()? {
        bail!("it is in UTF-16; convert it with `iconv -f utf-16 -t utf-8`");
    }
    let (mut bytes, mut long_line) = (Vec::new(), None);
    for number in 1.. {
        bytes.clear();
        match (&mut reader)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut bytes)? as u64
        {
            0 => break,
            MAX_LINE_BYTES => long_line = long_line.or(Some(number)),
            _ => {}
        }
        take(number, &String::from_utf8_lossy(&bytes))?;
    }
    Ok(long_line)
}

impl FirstPass {
    fn take(&mut self, line: Line) {
        match line {
            Line::Call(_, Body::Comment(_))
            | Line::Lost { .. }
            | Line::Skipped { .. }
            | Line::Gap
            | Line::Decoration => {}
            Line::Call(columns, body) => {
                let least = self.least_indent.get_or_insert(columns.indent);
                *least = columns.indent.min(*least);
                self.has_entries |= !matches!(body, Body::Close { .. }) && !body.is_backfilled();
                self.has_cpus |= columns.cpu.is_some();
                self.start = self.start.or(columns.time);
                let began = columns
                    .time
                    .map(|it| it.saturating_sub(columns.duration.unwrap_or(0)));
                self.earliest = self.earliest.into_iter().chain(began).min();
            }
            Line::Switch {
                cpu,
                from: (name, tid),
                ..
            } => {
                let cpu = if self.has_cpus { cpu } else { 0 };
                self.first_tasks
                    .entry(cpu)
                    .or_insert_with(|| (name.into(), tid));
            }
        }
    }

    fn pass_over(&mut self, number: u64, text: &str) {
        self.unread += 1;
        let start = || text.trim().chars().take(60).collect::<String>();
        self.first_unread
            .get_or_insert_with(|| (number, escaped(&start()).into()));
    }
}

impl<V: Visitor> Importer<'_, '_, V> {
    fn take(&mut self, line: Line) -> Result<()> {
        match line {
            Line::Call(columns, body) => self.call(columns, body),
            Line::Switch {
                cpu,
                to: (name, tid),
                ..
            } => {
                let cpu = if self.first_pass.has_cpus { cpu } else { 0 };
                self.cpus.entry(cpu).or_default().task = Some((name.into(), tid));
            }
            Line::Lost { cpu, events } => {
                self.summary.lost = self.summary.lost.saturating_add(events);
                let time = self.summary.end.max(self.pairer.selection.start);
                self.pairer.visitor.lost(Some(cpu), time, events);
                self.gap();
            }
            Line::Gap => self.gap(),
            Line::Skipped { cpu, calls } => {
                let cpu = if self.first_pass.has_cpus { cpu } else { 0 };
                let skipped = &mut self.cpus.entry(cpu).or_default().skipped;
                *skipped = skipped.saturating_add(calls);
            }
            Line::Decoration => {}
        }
        Ok(self.pairer.visitor.check()?)
    }

    /// The text does not tell whose events are missing.
    fn gap(&mut self) {
        for stack in self.stacks.values_mut().filter(|stack| stack.depth() > 0) {
            self.pairer.gap(stack, false);
        }
    }

    fn call(&mut self, columns: Columns, body: Body) {
        let (pairer, number) = (&mut *self.pairer, columns.cpu.unwrap_or(0));
        let cpu = self.cpus.entry(number).or_default();
        let known = cpu
            .task
            .as_ref()
            .or(self.first_pass.first_tasks.get(&number));
        let known = known.map(|(name, tid)| (name.as_str(), *tid));
        let (name, tid): TaskName = columns.task.or(known).unwrap_or(("<...>", 0));
        let stack = self.stacks.entry((tid, if tid == 0 { number } else { 0 }));
        let stack = stack.or_insert_with(|| pairer.new_task(tid, tid, name.into()));
        if stack.task.name != name {
            pairer.rename(stack, name.into());
        }
        stack.task.cpu = Some(number);

        let depth = (columns
            .indent
            .saturating_sub(self.first_pass.least_indent.unwrap_or(0))
            / 2) as u32;
        let guess = if stack.depth() == 0 { cpu.clock } else { 0 };
        let time = columns.time.unwrap_or(guess).max(stack.now);
        if cpu.skipped > 0 {
            pairer.instant_event(
                stack,
                time,
                InstantEvent::Skipped(mem::take(&mut cpu.skipped)),
            );
        }
        let after = |start: u64| {
            columns
                .duration
                .map(|duration| start.saturating_add(duration))
        };
        let outcome = |value| Outcome {
            value,
            duration: columns.duration,
            overhead: None,
            is_unwound: false,
        };
        match body {
            Body::Open {
                name, arguments, ..
            }
            | Body::Leaf {
                name, arguments, ..
            } => {
                let (func, arguments) = (pairer.names.of_text(name), Arguments::Text(arguments));
                pairer.enter_kernel(
                    stack,
                    Entry {
                        func,
                        time,
                        depth,
                        arguments,
                    },
                    body.is_backfilled(),
                );
                if let Body::Leaf { value, .. } = body {
                    pairer.leave_kernel(
                        stack,
                        Exit {
                            func: None,
                            time: after(time).unwrap_or(time),
                            depth,
                            outcome: outcome(value),
                        },
                    );
                }
            }
            Body::Close { name, value } => {
                let func = name.map(|name| pairer.names.of_text(name));
                let (end, outcome) = match stack.start_at(depth, func) {
                    // A duration can include an interrupt that is printed before its call. That
                    // must not push the task's clock ahead of the text's.
                    Some(start) => {
                        let latest = columns.time.map_or(u64::MAX, |it| it.saturating_add(999));
                        (after(start).map(|end| end.min(latest)), outcome(value))
                    }
                    // The entry is missing, and with it some callees. With its duration, the call's
                    // self time would be too long.
                    None if self.first_pass.has_entries => (
                        None,
                        Outcome {
                            value,
                            ..Outcome::default()
                        },
                    ),
                    None => (
                        after(stack.pending_since(depth).unwrap_or(time))
                            .filter(|_| columns.time.is_none()),
                        outcome(value),
                    ),
                };
                pairer.leave_kernel(
                    stack,
                    Exit {
                        func,
                        time: end.unwrap_or(time),
                        depth,
                        outcome,
                    },
                );
            }
            Body::Comment(text) => pairer.instant_event(stack, time, InstantEvent::Marker(text)),
            Body::Function {
                name,
                arguments,
                caller,
            } => {
                let call = InstantEvent::Function {
                    callee: pairer.names.of_text(name),
                    caller: caller.map(|name| pairer.names.of_text(name)),
                    arguments: Arguments::Text(arguments),
                };
                pairer.instant_event(stack, time, call);
            }
            Body::Stack(frames) => {
                let names = frames.split(flat::FRAME).skip(1);
                let callers: Vec<_> = names.map(|name| pairer.names.of_text(name)).collect();
                pairer.instant_event(stack, time, InstantEvent::Stack(&callers));
            }
        }
        cpu.clock = cpu.clock.max(stack.now);
        self.summary.end = self.summary.end.max(stack.now);
    }
}
