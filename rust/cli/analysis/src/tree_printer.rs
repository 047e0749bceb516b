// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`TreePrinter`] prints one task's calls as indented lines. It holds back the latest lines, so
//! that a call which turns out to repeat the one before it, or to be too short, can still be
//! removed.

use crate::{
    delays::{Delays, Interrupts},
    show::{counted, lower_bound, Corrected, Duration, Time},
    sources::ShownSite,
    values::Value,
};
use std::{fmt::Write, mem, rc::Rc};

/// A call with more lines than this is not folded into its neighbour.
const HELD_LINES: usize = 256;
/// Deeper levels are given as a number.
const MAX_INDENT: u32 = 64;
const VARIOUS: &str = "...";

const PLAIN: &str = "\x1b[0m";
const BOLD: &str = "\x1b[1m";
const DIM: &str = "\x1b[2m";
const RED: &str = "\x1b[31m";
const YELLOW: &str = "\x1b[33m";
const CYAN: &str = "\x1b[36m";

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Layout {
    pub(crate) has_colour: bool,
    pub(crate) has_times: bool,
    pub(crate) folds_repeats: bool,
    pub(crate) min_duration: u64,
    /// Calls that end together share their last line, if their durations differ by less than this.
    /// Shorter interrupts are not mentioned.
    pub(crate) negligible: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Shape {
    Open,
    Leaf,
    Close,
    #[default]
    Comment,
}

/// A line. All its text is safe to print.
#[derive(Clone, Debug, Default)]
pub(crate) struct Line {
    pub(crate) shape: Shape,
    pub(crate) level: u32,
    pub(crate) time: u64,
    pub(crate) name: Option<Rc<str>>,
    pub(crate) arguments: String,
    /// Calls with other arguments are not alike, since those are what the user has asked to see.
    pub(crate) keeps_arguments: bool,
    pub(crate) value: Option<Value>,
    pub(crate) duration: Option<u64>,
    /// The cost of tracing that has been taken out of the duration.
    pub(crate) tracing: u64,
    /// For a call's last line. Calls that differ only in these are alike.
    pub(crate) delays: Delays,
    /// The duration is only as much as was seen.
    pub(crate) is_partial: bool,
    pub(crate) is_origin: bool,
    /// The name is not a function's, but such as `<irq 24>` or `[overflow]`.
    pub(crate) lacks_parentheses: bool,
    /// There may have been more calls than were recorded.
    pub(crate) is_muted: bool,
    pub(crate) comments: Vec<String>,
    /// For a call's first line: where the call was made. Calls that differ only in this are alike.
    pub(crate) site: Option<ShownSite>,
    /// How many repeats of the call have been folded into this line.
    pub(crate) repeats: u64,
    /// For a call's last line: how many calls inside it have no line.
    pub(crate) hidden_calls: u64,
    /// Sleep beside that in `delays`, whose parts are unknown.
    pub(crate) asleep: u64,
    /// How many calls inside this one also end on this line, and the innermost's duration.
    pub(crate) joined: Option<(u32, u64)>,
}

impl Line {
    fn is_like(&self, other: &Self) -> bool {
        fn error(line: &Line) -> Option<&Value> {
            line.value.as_ref().filter(|value| value.is_error)
        }
        (self.shape, self.level, self.is_origin) == (other.shape, other.level, other.is_origin)
            && (&self.name, &self.comments) == (&other.name, &other.comments)
            && (!(self.keeps_arguments || other.keeps_arguments)
                || self.arguments == other.arguments)
            && self.hidden_calls == other.hidden_calls
            && error(self) == error(other)
    }

    /// Makes this the line of both calls.
    pub(crate) fn absorb(&mut self, other: Self) {
        self.duration = self
            .duration
            .zip(other.duration)
            .map(|(a, b)| a.saturating_add(b));
        self.tracing = self.tracing.saturating_add(other.tracing);
        self.delays.add(&other.delays);
        self.site = ShownSite::of_both(self.site.take(), other.site);
        if self.arguments != other.arguments {
            self.arguments = VARIOUS.into();
        }
        if self.value != other.value {
            self.value = Some(Value {
                text: VARIOUS.into(),
                is_error: false,
            });
        }
    }

    /// Takes over the last line of the call's last child, if that tells next to nothing of its own.
    fn join(&mut self, inner: &Self, negligible: u64) -> bool {
        let (count, innermost) = inner.joined.unwrap_or((0, inner.duration.unwrap_or(0)));
        let delays = [
            inner.delays.sleep.total(),
            inner.delays.interrupts.time,
            inner.asleep,
        ];
        let is_error = inner.value.as_ref().is_some_and(|value| value.is_error);
        let joins = inner.shape == Shape::Close
            && !inner.lacks_parentheses
            && self
                .duration
                .is_some_and(|it| it.abs_diff(innermost) < negligible)
            && delays.into_iter().fold(0, u64::saturating_add) < negligible
            && (inner.comments.is_empty() && !inner.is_origin)
            && (!is_error || inner.value == self.value);
        if joins {
            self.joined = Some((count + 1, innermost));
            self.hidden_calls = self.hidden_calls.saturating_add(inner.hidden_calls);
            self.asleep = self.asleep.saturating_add(inner.asleep);
            self.delays.add(&inner.delays);
        }
        joins
    }
}

#[derive(Default)]
pub(crate) struct TreePrinter {
    layout: Layout,
    held: Vec<Line>,
    /// How many lines came before the held ones. Positions count from the first of all.
    printed: usize,
    /// Where each open call begins.
    open: Vec<usize>,
    /// Where the previous call began, inside each open call and outside them all.
    previous: Vec<Option<usize>>,
    /// What is ready to be written.
    pub(crate) text: String,
}

impl TreePrinter {
    pub(crate) fn new(layout: Layout) -> Self {
        Self {
            layout,
            previous: vec![None],
            ..Self::default()
        }
    }

    /// The names of the columns.
    pub(crate) fn heading(layout: Layout) -> String {
        let time = if layout.has_times {
            format!("{:>16} | ", "TIME")
        } else {
            String::new()
        };
        let heading = format!("{time}{:>12} | CALL\n", "DURATION");
        heading.replacen(' ', "#", 1)
    }

    pub(crate) fn open(&mut self, line: Line) {
        self.open.push(self.end());
        self.previous.push(None);
        self.held.push(Line {
            shape: Shape::Open,
            ..line
        });
    }

    /// Ends the innermost open call.
    pub(crate) fn close(&mut self, mut line: Line) {
        let Some(start) = self.open.pop() else { return };
        self.previous.pop();
        line.shape = Shape::Close;
        if let Some(index) = start.checked_sub(self.printed) {
            if line
                .duration
                .is_some_and(|duration| duration < self.layout.min_duration)
            {
                return self.held.truncate(index);
            }
            if index + 1 == self.held.len() {
                let mut opening = self.held.remove(index);
                opening.comments.append(&mut line.comments);
                (line.shape, line.time) = (Shape::Leaf, opening.time);
                (line.arguments, line.comments) = (opening.arguments, opening.comments);
                (line.is_muted, line.repeats) = (opening.is_muted, opening.repeats);
                (line.site, line.keeps_arguments) = (opening.site, opening.keeps_arguments);
            }
        }
        if line.shape == Shape::Close && self.layout.negligible > 0 {
            let negligible = self.layout.negligible;
            if self.held.last().is_some_and(|it| line.join(it, negligible)) {
                self.held.pop();
            }
        }
        self.finish(start, line);
    }

    /// Adds a line that stands alone.
    pub(crate) fn add(&mut self, line: Line) {
        self.finish(self.end(), line);
    }

    /// Prints all lines.
    pub(crate) fn flush(&mut self) {
        self.print(self.held.len());
    }

    fn end(&self) -> usize {
        self.printed + self.held.len()
    }

    /// Adds the last line of what began at `start`.
    fn finish(&mut self, start: usize, mut line: Line) {
        if line.delays.interrupts.time < self.layout.negligible {
            line.delays.interrupts = Interrupts::default();
        }
        self.held.push(line);
        let previous = self.previous.last().copied().flatten();
        if !(self.layout.folds_repeats
            && previous.is_some_and(|previous| self.fold(previous, start)))
        {
            self.previous.pop();
            self.previous.push(Some(start));
        }
        if self.held.len() > 4 * HELD_LINES {
            self.print(self.held.len() - 2 * HELD_LINES);
        }
    }

    fn fold(&mut self, previous: usize, start: usize) -> bool {
        let Some(first) = previous.checked_sub(self.printed) else {
            return false;
        };
        let second = start - self.printed;
        let (old, new) = self.held[first..].split_at(second - first);
        let is_alike = old.len() == new.len()
            && old.len() <= HELD_LINES
            && old.iter().zip(new).all(|(old, new)| old.is_like(new))
            && old
                .iter()
                .zip(new)
                .skip(1)
                .all(|(old, new)| old.repeats == new.repeats);
        if is_alike {
            for (index, line) in self.held.split_off(second).into_iter().enumerate() {
                self.held[first + index].absorb(line);
            }
            self.held[first].repeats += 1;
        }
        is_alike
    }

    fn print(&mut self, count: usize) {
        for line in &self.held[..count] {
            print(&mut self.text, line, self.layout);
        }
        self.held.drain(..count);
        self.printed += count;
    }
}

fn print(text: &mut String, line: &Line, layout: Layout) {
    let begin = |text: &mut String, colour: &str| {
        if layout.has_colour {
            text.push_str(colour);
        }
    };
    let end = |text: &mut String, colour: &str| {
        if layout.has_colour && !colour.is_empty() {
            text.push_str(PLAIN);
        }
    };
    let paint = |text: &mut String, colour: &str, part: &str| {
        begin(text, colour);
        text.push_str(part);
        end(text, colour);
    };
    // Writing to a string cannot fail.
    if layout.has_times {
        let _ = write!(text, "{} | ", Time(line.time));
    }
    match line.duration {
        Some(duration) => {
            let colour = match duration {
                1_000_000.. => RED,
                10_000.. => YELLOW,
                _ => "",
            };
            begin(text, colour);
            text.push(if line.is_partial { '>' } else { ' ' });
            let _ = write!(text, "{:>11}", Corrected(duration, line.tracing));
            end(text, colour);
        }
        None => text.push_str("            "),
    }
    text.push_str(" | ");
    (0..line.level.min(MAX_INDENT)).for_each(|_| text.push_str("  "));
    if line.level > MAX_INDENT {
        let _ = write!(text, "[{}] ", line.level);
    }

    let name = line.name.as_deref().unwrap_or_default();
    match line.shape {
        Shape::Open | Shape::Leaf => {
            paint(text, if line.is_origin { BOLD } else { CYAN }, name);
            // A demangled name can have its parameters' types.
            if !(line.lacks_parentheses || name.contains('(')) || !line.arguments.is_empty() {
                text.extend(["(", &line.arguments, ")"]);
            }
        }
        Shape::Close => (0..=line.joined.map_or(0, |it| it.0)).for_each(|_| text.push('}')),
        Shape::Comment => {}
    }
    if let Some(value) = &line.value {
        text.push_str(" = ");
        paint(text, if value.is_error { RED } else { "" }, &value.text);
    }
    text.push_str(match line.shape {
        Shape::Open => " {",
        Shape::Leaf => ";",
        _ => "",
    });

    let bound = lower_bound(line.is_muted);
    let times = (line.repeats > 0).then(|| format!("{bound}{} times", line.repeats + 1));
    let closed = Some(name).filter(|name| line.shape == Shape::Close && !name.is_empty());
    let mut has_comments = false;
    let mut add_comment = |comment: &str| {
        if mem::replace(&mut has_comments, true) {
            text.push_str("; ");
        } else {
            if line.shape != Shape::Comment {
                text.push(' ');
            }
            begin(text, DIM);
            text.push_str("/* ");
        }
        text.push_str(comment);
    };
    (closed.into_iter().chain(times.as_deref())).for_each(&mut add_comment);
    if line.hidden_calls > 0 {
        let place = if closed.is_some() { "folded" } else { "inside" };
        add_comment(&format!("{} {place}", counted(line.hidden_calls, "call")));
    }
    line.comments.iter().for_each(|it| add_comment(it));
    if line.delays != Delays::default() {
        line.delays.comments().for_each(|it| add_comment(&it));
    }
    if line.asleep > 0 {
        add_comment(&format!("asleep {}", Duration(line.asleep)));
    }
    if let Some(site) = &line.site {
        add_comment(&site.to_string());
    }
    if has_comments {
        text.push_str(" */");
        end(text, DIM);
    }
    if line.is_origin {
        paint(text, RED, " <-- origin");
    }
    text.push('\n');
}
