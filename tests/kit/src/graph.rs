// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `function_graph` tracer's lines.

use crate::text::{Layout, Line, Trace};
use anyhow::{ensure, Context, Result};
use std::fmt;
use std::str::Lines;
use std::time::Duration;

const RULE: &str = " ------------------------------------------";
const DURATION_WIDTH: usize = 14;

/// Each overhead mark, and the nanoseconds that a call must exceed to get it.
const MARKS: [(char, u64); 6] = [
    ('$', 1_000_000_000),
    ('@', 100_000_000),
    ('*', 10_000_000),
    ('#', 1_000_000),
    ('!', 100_000),
    ('+', 10_000),
];

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Call(Call),
    Switch { cpu: usize, from: Task, to: Task },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub name: String,
    pub pid: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub cpu: usize,
    pub depth: usize,
    pub shape: Shape,
    /// With ` [module]`, if it has one. Empty on a plain closing brace.
    pub function: String,
    pub duration: Option<Duration>,
    pub mark: char,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Open,
    Leaf,
    Close,
}

/// The part to the right of the bar.
impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:1$}", "", 2 * self.depth)?;
        match (self.shape, &self.function[..]) {
            (Shape::Open, name) => write!(f, "{name}() {{"),
            (Shape::Leaf, name) => write!(f, "{name}();"),
            (Shape::Close, "") => write!(f, "}}"),
            (Shape::Close, name) => write!(f, "}} /* {name} */"),
        }
    }
}

impl Layout for Event {
    fn parse(line: &str, rest: &mut Lines) -> Result<Self> {
        if line != RULE {
            return parse_call(line).map(Self::Call);
        }
        let banner = rest.next().unwrap_or_default();
        ensure!(rest.take(2).eq([RULE, ""]), "a banner is not closed");
        parse_switch(banner).with_context(|| format!("a malformed banner: {banner:?}"))
    }
}

/// The column is as wide as the highest CPU number.
fn split_cpu(line: &str) -> Option<(usize, &str)> {
    let (cpu, rest) = line.strip_prefix(' ')?.split_once(") ")?;
    Some((cpu.trim_start().parse().ok()?, rest))
}

fn parse_switch(banner: &str) -> Option<Event> {
    let (cpu, tasks) = split_cpu(banner)?;
    let (from, to) = tasks.split_once(" => ")?;
    let (from, to) = (parse_task(from)?, parse_task(to)?);
    Some(Event::Switch { cpu, from, to })
}

fn parse_task(column: &str) -> Option<Task> {
    let text = column.trim();
    let (name, pid) = text.rsplit_once('-')?;
    let task = Task {
        name: name.into(),
        pid: pid.parse().ok()?,
    };
    (format!("{text:^14}") == column).then_some(task)
}

fn parse_call(line: &str) -> Result<Call> {
    let (cpu, rest) = split_cpu(line).context("no CPU column")?;
    let (time, body) = rest.split_once("|  ").context("no duration column")?;
    let text = body.trim_start();
    let (shape, function) = if let Some(name) = text.strip_suffix("() {") {
        (Shape::Open, name)
    } else if let Some(name) = text.strip_suffix("();") {
        (Shape::Leaf, name)
    } else {
        let comment = text.strip_prefix("} /* ");
        let name = comment.and_then(|comment| comment.strip_suffix(" */"));
        (Shape::Close, name.unwrap_or_default())
    };
    let (mark, duration) = parse_duration(time)?;
    let call = Call {
        cpu,
        depth: (body.len() - text.len()) / 2,
        shape,
        function: function.into(),
        duration,
        mark,
    };
    ensure!(call.to_string() == body, "a malformed call or indentation");
    match shape {
        Shape::Open => ensure!(duration.is_none(), "an opening has a duration"),
        Shape::Leaf => ensure!(duration.is_some(), "a leaf has no duration"),
        Shape::Close => ensure!(
            duration.is_some() || !function.is_empty(),
            "a brace has neither a duration nor a name"
        ),
    }
    Ok(call)
}

/// The column has room for seven digits, so longer calls lose decimals.
fn parse_duration(column: &str) -> Result<(char, Option<Duration>)> {
    if column == " ".repeat(DURATION_WIDTH) {
        return Ok((' ', None));
    }
    let mark = column.chars().next().context("no mark")?;
    let number = column.get(2..).and_then(|rest| rest.split_once(" us "));
    let (number, _) = number.context("no unit")?;
    let (micros, decimals) = number.split_once('.').unwrap_or((number, ""));
    ensure!(
        decimals.len() == 7usize.saturating_sub(micros.len()).min(3)
            && column == format!("{:DURATION_WIDTH$}", format!("{mark} {number} us ")),
        "a malformed duration"
    );
    let least: u64 = format!("{micros}{decimals:0<3}").parse()?;
    let most: u64 = format!("{micros}{decimals:9<3}").parse()?;
    ensure!(
        mark == mark_for(least) || mark == mark_for(most),
        "the wrong overhead mark"
    );
    Ok((mark, Some(Duration::from_nanos(least))))
}

fn mark_for(nanos: u64) -> char {
    let exceeded = MARKS.iter().find(|(_, limit)| nanos > *limit);
    exceeded.map_or(' ', |(mark, _)| *mark)
}

impl Trace<Event> {
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.events().filter_map(|event| match event {
            Event::Call(call) => Some(call),
            Event::Switch { .. } => None,
        })
    }

    /// How many calls of a function began.
    pub fn count(&self, function: &str) -> u64 {
        let began = |call: &&Call| call.shape != Shape::Close && call.function == function;
        self.calls().filter(began).count() as u64
    }

    /// How many events the text stands for. A folded leaf is two.
    pub fn event_count(&self) -> u64 {
        let events = |call: &Call| if call.shape == Shape::Leaf { 2 } else { 1 };
        self.calls().map(events).sum()
    }

    /// The text without its CPU and duration columns, the workload's ` [workload]` and the numbers
    /// of tasks and lost events: what a test can know beforehand.
    pub fn outline(&self) -> Vec<String> {
        let outline = |line: &Line<Event>| match line {
            Line::Event(Event::Call(call)) => call.to_string().replace(" [workload]", ""),
            Line::Event(Event::Switch { from, to, .. }) => format!("{} => {}", from.name, to.name),
            Line::Lost { .. } => "LOST".into(),
            Line::Skipped { .. } => "SKIPPED".into(),
        };
        self.lines.iter().map(outline).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = concat!(
        " 0)               |  outer [workload]() {\n",
        " 0) + 10.001 us   |    inner();\n",
        " ------------------------------------------\n",
        " 0)     one-71     =>     two-72    \n",
        " ------------------------------------------\n\n",
        " 0) @ 123456.7 us |  } /* other */\n",
    );

    #[test]
    fn calls_and_banners_are_read() {
        let trace = Trace::<Event>::parse(TEXT).unwrap();
        let outline = ["outer() {", "  inner();", "one => two", "} /* other */"];
        assert_eq!(trace.outline(), outline);
        assert_eq!(trace.event_count(), 4);
        let duration = trace.calls().last().unwrap().duration;
        assert_eq!(duration, Some(Duration::from_nanos(123_456_700)));
    }

    #[test]
    fn any_other_layout_is_refused() {
        for (from, to) in [
            ("+ 10", "  10"),
            ("10.001 us ", "10.01 us  "),
            ("  inner", " inner"),
            (" one-71 ", "one-71  "),
            ("other */", "other"),
            ("\n\n", "\n"),
        ] {
            let text = TEXT.replace(from, to);
            assert!(Trace::<Event>::parse(&text).is_err(), "{text}");
        }
    }
}
