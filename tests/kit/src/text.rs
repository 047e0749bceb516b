// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the text layouts have in common: the header, and the lines that report gaps.
//!
//! Parsing is strict. Each parser prints what it understood, and fails unless that gives back its
//! input, so every test that reads a trace checks the layout too.

use anyhow::{ensure, Context, Result};
use std::fmt::Debug;
use std::str::Lines;

/// An event of one tracer, as text.
pub trait Layout: Sized + Debug {
    /// Parses the event that begins with `line`, taking any further lines of it from `rest`.
    fn parse(line: &str, rest: &mut Lines) -> Result<Self>;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Line<E> {
    Event(E),
    Lost { cpu: usize, events: u64 },
    Skipped { cpu: usize, calls: u64 },
}

/// The losses that a header reports.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Losses {
    pub overwritten: u64,
    pub dropped: u64,
    pub skipped: u64,
}

/// The content of `trace`, or of `trace_pipe`, which has no header.
#[derive(Debug)]
pub struct Trace<E> {
    pub header: Vec<String>,
    pub losses: Losses,
    pub lines: Vec<Line<E>>,
}

impl<E: Layout> Trace<E> {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(
            text.is_empty() || text.ends_with('\n'),
            "the last line is unfinished: {:?}",
            text.lines().last()
        );
        let header = text.lines().take_while(|line| line.starts_with('#'));
        let header: Vec<_> = header.map(String::from).collect();
        let mut rest = text.lines();
        rest.by_ref().take(header.len()).for_each(drop);

        let mut lines = Vec::new();
        while let Some(line) = rest.next() {
            let parsed = match line.strip_prefix("CPU:") {
                Some(gap) => parse_gap(gap).context("a malformed gap"),
                None => E::parse(line, &mut rest).map(Line::Event),
            };
            lines.push(parsed.with_context(|| format!("parsing {line:?}"))?);
        }
        let losses = parse_losses(&header);
        Ok(Self {
            losses: losses.with_context(|| format!("malformed losses in {header:#?}"))?,
            header,
            lines,
        })
    }

    pub fn events(&self) -> impl Iterator<Item = &E> {
        self.lines.iter().filter_map(|line| match line {
            Line::Event(event) => Some(event),
            _ => None,
        })
    }

    /// The sum of the gaps in the text.
    pub fn lost_in_text(&self) -> u64 {
        let gaps = self.lines.iter().map(|line| match line {
            Line::Lost { events, .. } => *events,
            _ => 0,
        });
        gaps.sum()
    }
}

/// A number above zero, without sign or padding.
fn count(text: &str) -> Option<u64> {
    let number: u64 = text.parse().ok()?;
    (number > 0 && number.to_string() == text).then_some(number)
}

fn parse_gap<E>(gap: &str) -> Option<Line<E>> {
    let (cpu, report) = gap.split_once(' ')?;
    let cpu = cpu.parse().ok()?;
    if let Some(lost) = report.strip_prefix("[LOST ") {
        let events = count(lost.strip_suffix(" EVENTS]")?)?;
        return Some(Line::Lost { cpu, events });
    }
    let skipped = report.strip_prefix("[SKIPPED ")?;
    let calls = count(skipped.strip_suffix(" CALLS: RETURN STACK FULL]")?)?;
    Some(Line::Skipped { cpu, calls })
}

fn parse_losses(header: &[String]) -> Option<Losses> {
    const LOST: &str = "# lost events: ";
    const SKIPPED: &str = "# calls skipped by a full return stack: ";
    let find = |prefix| header.iter().find_map(|line| line.strip_prefix(prefix));

    let mut losses = Losses::default();
    let mut expected = Vec::new();
    if let Some(line) = find(LOST) {
        let (_, causes) = line.strip_suffix(')')?.split_once(" (overwritten: ")?;
        let (overwritten, dropped) = causes.split_once(", dropped: ")?;
        (losses.overwritten, losses.dropped) = (overwritten.parse().ok()?, dropped.parse().ok()?);
        let total = Some(losses.overwritten + losses.dropped).filter(|&total| total > 0)?;
        expected.push(format!(
            "{LOST}{total} (overwritten: {overwritten}, dropped: {dropped})"
        ));
    }
    if let Some(calls) = find(SKIPPED) {
        losses.skipped = count(calls)?;
        expected.push(format!("{SKIPPED}{calls}"));
    }
    if expected.is_empty() {
        return Some(losses);
    }
    expected.push("#".into());
    let header = without_overhead_notice(header.to_vec());
    header.get(2..)?.starts_with(&expected).then_some(losses)
}

/// Removes the two lines of a header that say what `subtract-overhead` takes out.
pub fn without_overhead_notice(mut lines: Vec<String>) -> Vec<String> {
    let is_notice = |line: &String| line.starts_with("# subtract-overhead: ");
    if let Some(at) = lines.iter().position(is_notice) {
        lines.drain(at..at + 2);
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::function::Event;

    fn parse(text: &str) -> Result<Trace<Event>> {
        Trace::parse(text)
    }

    #[test]
    fn losses_are_read_from_the_header_and_the_text() {
        let trace = parse(
            "# tracer: function\n#\n# lost events: 5 (overwritten: 2, dropped: 3)\n#\n\
             CPU:0 [LOST 2 EVENTS]\nCPU:1 [LOST 3 EVENTS]\n",
        );
        let trace = trace.unwrap();
        assert_eq!((trace.losses.overwritten, trace.losses.dropped), (2, 3));
        assert_eq!(trace.lost_in_text(), 5);
    }

    #[test]
    fn wrong_sums_empty_gaps_and_cut_lines_are_refused() {
        for text in [
            "# tracer: function\n#\n# lost events: 6 (overwritten: 2, dropped: 3)\n#\n",
            "# tracer: function\n#\n# lost events: 0 (overwritten: 0, dropped: 0)\n#\n",
            "CPU:0 [LOST 0 EVENTS]\n",
            "CPU:0 [LOST 1 EVENTS]",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
