// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace replay`.

use crate::{
    backtrace::Backtraces,
    calls::{Arguments, Ending, Fate, Frame, Remark, Scene, Visitor},
    input::{Input, Summary},
    muting,
    names::{place, Named, Names},
    outline::{Layout, Line, Outline, Shape},
    output::{Sink, Spool},
    show::{counted, escaped, loss, taken_out, Time},
    values,
};
use anyhow::Result;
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
    let summary = if options.is_flat {
        write_flat(input, Sink::new(out))?
    } else {
        write_trees(input, options, Sink::new(out))?
    };
    Ok(summary.warnings(&input.path))
}

fn write_flat(input: &Input, sink: Sink) -> Result<Summary> {
    let mut flat = Flat {
        sink,
        backtraces: Backtraces::default(),
    };
    let summary = input.read(&mut flat)?;
    flat.sink.put(flat.backtraces.text.as_bytes());
    flat.sink.finish()?;
    Ok(summary)
}

fn write_trees(input: &Input, options: ReplayOptions, sink: Sink) -> Result<Summary> {
    let mut trees = Trees {
        layout: Layout {
            has_colour: options.has_colour,
            has_times: options.has_times,
            // A folded line stands for calls at several times.
            folds_repeats: options.folds_repeats && !options.has_times,
            min_duration: options.min_duration,
        },
        has_sources: options.has_sources || input.vmlinux.is_some(),
        outlines: FxHashMap::default(),
        backtraces: Backtraces::default(),
        first: None,
        tracing: 0,
        sink,
        spool: Spool::default(),
    };
    let summary = input.read(&mut trees)?;
    trees.spool.drain(&mut trees.sink)?;
    let footer = taken_out(trees.tracing).map_or(String::new(), |text| format!("# {text}\n"))
        + &muting::footer("# ", &summary.names.mutings.list());
    trees.sink.put(footer.as_bytes());
    trees.sink.finish()?;
    Ok(summary)
}

/// Each task's tree, one after the other.
struct Trees<'a> {
    layout: Layout,
    has_sources: bool,
    /// With whether its heading has been written.
    outlines: FxHashMap<u64, (Outline, bool)>,
    backtraces: Backtraces,
    /// The first task to be shown need not wait in the spool.
    first: Option<u64>,
    /// The cost of tracing that has been taken out of the outermost calls.
    tracing: u64,
    sink: Sink<'a>,
    spool: Spool,
}

impl Trees<'_> {
    fn change(&mut self, Scene { task, .. }: Scene, change: impl FnOnce(&mut Outline)) {
        let is_first = *self.first.get_or_insert(task.serial) == task.serial;
        let entry = self.outlines.entry(task.serial);
        let (outline, has_heading) = entry.or_insert_with(|| (Outline::new(self.layout), false));
        change(outline);
        if outline.text.is_empty() {
            return;
        }
        if !std::mem::replace(has_heading, true) {
            let process = match task.pid {
                pid if pid == task.tid => String::new(),
                pid => format!(" of process {pid}"),
            };
            let heading = Outline::heading(self.layout);
            let gap = if is_first { "" } else { "\n" };
            outline
                .text
                .insert_str(0, &format!("{gap}# {}{process}\n{heading}", task.label()));
        }
        let text = std::mem::take(&mut outline.text);
        match is_first {
            true => self.sink.put(text.as_bytes()),
            false => self.spool.put(task.serial, text.as_bytes()),
        }
    }

    fn opening(&self, names: &Names, named: Named, given: Arguments) -> Line {
        let function = names.function(named.function);
        let source = function
            .identity
            .source
            .as_ref()
            .filter(|_| self.has_sources);
        Line {
            name: Some(function.label.clone()),
            arguments: arguments(names, named, given),
            comments: source.map(place).into_iter().collect(),
            is_muted: function.muted.is_some(),
            ..Line::default()
        }
    }
}

impl Visitor for Trees<'_> {
    fn names_tasks(&self) -> bool {
        true
    }

    fn enter(&mut self, scene: Scene, frame: &mut Frame, _: Option<&Frame>, given: Arguments) {
        let mut line = self.opening(scene.names, frame.named, given);
        (line.level, line.time) = (frame.level, frame.start);
        let remark = frame.is_inherited.then(|| "began earlier".into());
        line.comments.extend(remark);
        self.change(scene, |outline| outline.open(line));
    }

    fn leave(&mut self, scene: Scene, frame: &Frame, parent: Option<&Frame>, ending: &Ending) {
        self.backtraces.leave(scene, frame, parent, ending);
        if parent.is_none() {
            self.tracing = self.tracing.saturating_add(ending.times.tracing);
        }
        let has_delays = scene.names.has_sched_records;
        let line = Line {
            level: frame.level,
            time: ending.time,
            duration: Some(ending.duration()),
            tracing: ending.times.tracing,
            delays: has_delays.then_some(ending.delays).unwrap_or_default(),
            is_partial: frame.is_inherited || !ending.fate.is_complete(),
            is_origin: frame.is_origin,
            comments: ending.fate.remark().map(String::from).into_iter().collect(),
            ..closing(scene.names, Some(frame.named), ending.value)
        };
        self.change(scene, |outline| outline.close(line));
    }

    fn remark(&mut self, scene: Scene, time: u64, level: u32, remark: Remark) {
        let mut line = match remark {
            Remark::Hit {
                callee, arguments, ..
            } => Line {
                shape: Shape::Leaf,
                ..self.opening(scene.names, callee, arguments)
            },
            Remark::Return { named, value } => closing(scene.names, named, value),
            _ => Line::default(),
        };
        // What has no duration is not known to be long.
        if self.layout.min_duration == 0 || line.shape == Shape::Comment {
            (line.level, line.time) = (level, time);
            line.comments.extend(comment(scene.names, remark));
            self.change(scene, |outline| outline.add(line));
        }
    }

    fn task_ended(&mut self, scene: Scene) {
        self.backtraces.task_ended(scene);
        if self.outlines.contains_key(&scene.task.serial) {
            let backtrace = std::mem::take(&mut self.backtraces.text);
            self.change(scene, |outline| {
                outline.flush();
                outline.text += &backtrace;
            });
            self.outlines.remove(&scene.task.serial);
        }
    }

    fn check(&mut self) -> io::Result<()> {
        self.sink.check().and(self.spool.check())
    }
}

/// A line for each call.
struct Flat<'a> {
    sink: Sink<'a>,
    backtraces: Backtraces,
}

impl Flat<'_> {
    fn line(&mut self, scene: Scene, time: u64, text: &str) {
        self.sink
            .put(format!("{} {:>20}  {text}\n", Time(time), scene.task.label()).as_bytes());
    }

    fn call(
        &mut self,
        scene: Scene,
        time: u64,
        callee: Named,
        caller: Option<Named>,
        given: Arguments,
    ) {
        let Scene { names, .. } = scene;
        let (function, site) = (names.function(callee.function), names.site(callee.site));
        let mut text = function.label.to_string();
        let arguments = arguments(names, callee, given);
        if !arguments.is_empty() {
            text += &format!("({arguments})");
        }
        let (caller, source) = match &site.called_from {
            Some(call) => (Some(escaped(&call.function)), &call.source),
            None => (
                caller.map(|it| (*names.function(it.function).label).into()),
                &function.identity.source,
            ),
        };
        text.extend(caller.map(|caller| format!(" <- {caller}")));
        text.extend(source.as_ref().map(|source| format!("  {}", place(source))));
        self.line(scene, time, &text);
    }
}

impl Visitor for Flat<'_> {
    const NEEDS_ORDER: bool = true;

    fn names_tasks(&self) -> bool {
        true
    }

    fn enter(&mut self, scene: Scene, frame: &mut Frame, parent: Option<&Frame>, given: Arguments) {
        if !frame.is_inherited {
            self.call(
                scene,
                frame.start,
                frame.named,
                parent.map(|it| it.named),
                given,
            );
        }
    }

    fn leave(&mut self, scene: Scene, frame: &Frame, parent: Option<&Frame>, ending: &Ending) {
        self.backtraces.leave(scene, frame, parent, ending);
        if ending.fate == Fate::Running {
            let text = format!("/* {} */", still_running(scene.names, frame));
            self.line(scene, ending.time, &text);
        }
    }

    fn remark(&mut self, scene: Scene, time: u64, _: u32, remark: Remark) {
        match (remark, comment(scene.names, remark)) {
            (
                Remark::Hit {
                    callee,
                    caller,
                    arguments,
                },
                _,
            ) => self.call(scene, time, callee, caller, arguments),
            (Remark::Gap | Remark::Return { .. }, _) | (_, None) => {}
            (_, Some(comment)) => self.line(scene, time, &format!("/* {comment} */")),
        }
    }

    fn lost(&mut self, cpu: Option<u32>, _: u64, events: u64) {
        self.sink
            .put(format!("# {}\n", loss(cpu, events)).as_bytes());
    }

    fn muted(&mut self, _: u64, text: &str) {
        self.sink.put(format!("# {text}\n").as_bytes());
    }

    fn task_ended(&mut self, scene: Scene) {
        self.backtraces.task_ended(scene);
    }

    fn check(&mut self) -> io::Result<()> {
        self.sink.check()
    }
}

fn closing(names: &Names, named: Option<Named>, value: Option<u64>) -> Line {
    let result = |register| match named {
        Some(named) => names.result(named, register),
        None => values::result_of("", register, None),
    };
    Line {
        shape: Shape::Close,
        name: named.map(|named| names.function(named.function).label.clone()),
        value: value.and_then(result),
        ..Line::default()
    }
}

/// What stands between a call's parentheses.
pub(crate) fn arguments(names: &Names, named: Named, given: Arguments) -> String {
    match given {
        Arguments::Registers(all) => {
            values::arguments(all, names.site(named.site).signature.as_ref())
        }
        Arguments::Text(text) => escaped(text).into(),
    }
}

/// Says that a call has not returned by the trace's end, where there is no line of its own for that.
pub(crate) fn still_running(names: &Names, frame: &Frame) -> String {
    format!(
        "{} still running",
        names.function(frame.named.function).label
    )
}

/// A remark in words.
pub(crate) fn comment(names: &Names, remark: Remark) -> Option<String> {
    let label = |named: &Named| &*names.function(named.function).label;
    Some(match remark {
        Remark::Hit { caller, .. } => format!("from {}", label(&caller?)),
        Remark::Return { .. } => "start not recorded".into(),
        Remark::Marker(text) => escaped(text).into(),
        Remark::Stack(callers) => {
            format!(
                "stack: {}",
                callers.iter().map(label).collect::<Vec<_>>().join(" <- ")
            )
        }
        Remark::Skipped(calls) => format!("{} not recorded", counted(calls, "call")),
        Remark::Gap => "events lost here".into(),
    })
}
