// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`replay`] shows calls as text: a tree for each task, or a line for each call in order of time.

mod call_graph;
mod flat;

use crate::{
    backtrace::Backtraces,
    call_graph::SelectedGraph,
    calls::{Arguments, CallEnd, InstantEvent, OpenCall, TaskContext, Visitor, NO_TIMELINE},
    describe::{arguments, chain, comment, has_chosen_arguments},
    input::{Input, Summary},
    muting,
    names::{file_and_line, FunctionRef, Names},
    output::{Output, Spool},
    show::taken_out,
    tree_printer::{Layout, Line, Shape, TreePrinter},
    values,
};
use anyhow::{ensure, Result};
use rustc_hash::FxHashMap;
use std::io::{self, Write};

/// How [`replay`] shows calls.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReplayOptions {
    /// A line for each call, in order of time across all tasks. The other options are for trees.
    pub is_flat: bool,
    /// Calls that took fewer nanoseconds are left out.
    pub min_duration: u64,
    /// Whether neighbouring calls that are alike become one.
    pub folds_repeats: bool,
    pub has_times: bool,
    pub has_sources: bool,
    pub has_colour: bool,
}

/// Writes the calls of a trace as text. Returns the warnings.
pub fn replay(input: &Input, options: ReplayOptions, out: &mut dyn Write) -> Result<Vec<String>> {
    let input = &input.with_lines(options.has_sources);
    if options.is_flat {
        return Ok(flat::write(input, Output::new(out))?.warnings(&input.path));
    }
    Ok(write_trees(input, options, Output::new(out))?.warnings(&input.path))
}

fn write_trees(input: &Input, options: ReplayOptions, output: Output) -> Result<Summary> {
    let mut trees = Trees {
        layout: Layout {
            has_colour: options.has_colour,
            has_times: options.has_times,
            // A folded line stands for calls at several times.
            folds_repeats: options.folds_repeats && !options.has_times,
            min_duration: options.min_duration,
            negligible: 0,
        },
        has_sources: options.has_sources || input.debug_paths.vmlinux.is_some(),
        tasks: FxHashMap::default(),
        backtraces: Backtraces::default(),
        callers: None,
        first: None,
        tracing: 0,
        output,
        spool: Spool::default(),
    };
    let mut summary = input.read(&mut trees)?;
    let hint = summary.names.hint_on_lines(&summary.recording.tracer);
    trees.spool.drain(&mut trees.output)?;
    let footer = taken_out(trees.tracing).map_or(String::new(), |text| format!("# {text}\n"))
        + &muting::footer("# ", &summary.names.muted_functions.list())
        + &hint.map_or(String::new(), |text| format!("# {text}\n"));
    trees.output.put(footer.as_bytes());
    trees.output.finish()?;
    Ok(summary)
}

/// Each task's tree, one after the other.
struct Trees<'a> {
    layout: Layout,
    has_sources: bool,
    /// By the tasks' serial numbers.
    tasks: FxHashMap<u64, TaskTree>,
    backtraces: Backtraces,
    /// The comment for the call that is about to be entered.
    callers: Option<String>,
    /// The first task to be shown need not wait in the spool.
    first: Option<u64>,
    /// The cost of tracing that has been taken out of the outermost calls.
    tracing: u64,
    output: Output<'a>,
    spool: Spool,
}

struct TaskTree {
    printer: TreePrinter,
    has_heading: bool,
}

impl Trees<'_> {
    fn change(
        &mut self,
        TaskContext { task, .. }: TaskContext,
        change: impl FnOnce(&mut TreePrinter),
    ) {
        let is_first = *self.first.get_or_insert(task.serial) == task.serial;
        let entry = self.tasks.entry(task.serial);
        let TaskTree {
            printer,
            has_heading,
        } = entry.or_insert_with(|| TaskTree {
            printer: TreePrinter::new(self.layout),
            has_heading: false,
        });
        change(printer);
        if printer.text.is_empty() {
            return;
        }
        if !std::mem::replace(has_heading, true) {
            let process = match task.pid {
                pid if pid == task.tid => String::new(),
                pid => format!(" of process {pid}"),
            };
            let heading = TreePrinter::heading(self.layout);
            let gap = if is_first { "" } else { "\n" };
            printer
                .text
                .insert_str(0, &format!("{gap}# {}{process}\n{heading}", task.label()));
        }
        if is_first {
            self.output.put(printer.text.as_bytes());
        } else {
            self.spool.put(task.serial, printer.text.as_bytes());
        }
        printer.text.clear();
    }

    fn opening(&self, names: &Names, func: FunctionRef, given: Arguments) -> Line {
        let function = names.function(func.function);
        let source = function
            .identity
            .source
            .as_ref()
            .filter(|_| self.has_sources);
        Line {
            name: Some(function.label.clone()),
            arguments: arguments(names, func, given),
            keeps_arguments: has_chosen_arguments(names, func, given),
            comments: source.map(file_and_line).into_iter().collect(),
            is_muted: function.muted.is_some(),
            ..Line::default()
        }
    }
}

impl Visitor for Trees<'_> {
    fn names_tasks(&self) -> bool {
        true
    }

    fn callers(&mut self, cx: TaskContext, _: &mut OpenCall, stack: &[FunctionRef]) {
        let callers = stack.get(1..).filter(|callers| !callers.is_empty());
        self.callers = callers.map(|it| format!("from {}", chain(cx.names, it)));
    }

    fn enter(
        &mut self,
        cx: TaskContext,
        frame: &mut OpenCall,
        parent: Option<&OpenCall>,
        given: Arguments,
    ) {
        let mut line = self.opening(cx.names, frame.func, given);
        line.site = cx.names.shown_site(frame.func, parent.map(|it| it.func));
        (line.level, line.time) = (frame.level, frame.start);
        line.comments
            .extend(frame.is_backfilled.then(|| "began earlier".into()));
        line.comments.extend(self.callers.take());
        self.change(cx, |printer| printer.open(line));
    }

    fn leave(
        &mut self,
        cx: TaskContext,
        frame: &OpenCall,
        parent: Option<&OpenCall>,
        ending: &CallEnd,
    ) {
        self.backtraces.leave(cx, frame, parent, ending);
        if parent.is_none() {
            self.tracing = self.tracing.saturating_add(ending.times.tracing);
        }
        let has_delays = cx.names.knows_sleep_parts();
        let line = Line {
            level: frame.level,
            time: ending.time,
            duration: Some(ending.duration()),
            tracing: ending.times.tracing,
            delays: has_delays
                .then(|| ending.delays.clone())
                .unwrap_or_default(),
            is_partial: frame.is_backfilled || !ending.reason.is_complete(),
            is_origin: frame.is_origin,
            comments: ending
                .reason
                .description()
                .map(String::from)
                .into_iter()
                .collect(),
            ..closing(
                cx.names,
                Some(frame.func),
                ending.value,
                ending.fetched_result.as_deref(),
            )
        };
        self.change(cx, |printer| printer.close(line));
    }

    fn instant_event(&mut self, cx: TaskContext, time: u64, level: u32, instant: InstantEvent) {
        let mut line = match instant {
            InstantEvent::Function {
                callee, arguments, ..
            } => Line {
                shape: Shape::Leaf,
                ..self.opening(cx.names, callee, arguments)
            },
            InstantEvent::UnmatchedReturn { func, value } => closing(cx.names, func, value, None),
            _ => Line::default(),
        };
        // `min_duration` also hides the calls whose duration is unknown.
        if self.layout.min_duration == 0 || line.shape == Shape::Comment {
            (line.level, line.time) = (level, time);
            line.comments.extend(comment(cx.names, instant));
            self.change(cx, |printer| printer.add(line));
        }
    }

    fn call_graph(&mut self, graph: &SelectedGraph, names: &Names) -> Result<()> {
        // Without folding, the user has asked for each single call.
        ensure!(self.layout.folds_repeats, NO_TIMELINE);
        self.tracing = graph.total().tracing;
        call_graph::print(
            graph,
            names,
            self.layout,
            self.has_sources,
            &mut self.output,
        );
        Ok(())
    }

    fn task_ended(&mut self, cx: TaskContext) {
        self.backtraces.task_ended(cx);
        if self.tasks.contains_key(&cx.task.serial) {
            let backtrace = std::mem::take(&mut self.backtraces.text);
            self.change(cx, |printer| {
                printer.flush();
                printer.text += &backtrace;
            });
            self.tasks.remove(&cx.task.serial);
        }
    }

    fn check(&mut self) -> io::Result<()> {
        self.output.check().and(self.spool.check())
    }
}

fn closing(
    names: &Names,
    func: Option<FunctionRef>,
    value: Option<u64>,
    fetched: Option<&[u64]>,
) -> Line {
    let result = |register| match func {
        Some(func) => names.result(func, register, fetched),
        None => values::result_of("", register, None),
    };
    Line {
        shape: Shape::Close,
        name: func.map(|func| names.function(func.function).label.clone()),
        value: value.and_then(result),
        ..Line::default()
    }
}
