// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Dump`] is what the module has printed for one instance at a crash, as far as a log has it.

use super::{
    flat,
    line::{self, Body, Line},
};
use crate::show::{counted, escaped};
use anyhow::{ensure, Result};
use rftrace_core::read::text::dump::{FIRST_LINE, LAST_LINE, LEFT_OUT, OPEN_CALL};
use std::{collections::BTreeMap, mem};

/// The spaces before an outermost call.
pub(super) const LEAST_INDENT: usize = 2;

#[derive(Default)]
pub(super) struct Dump {
    /// The text of the lines, by their numbers.
    lines: BTreeMap<u32, String>,
    /// For a stack trace's line, the number of the last frame that has been joined to it.
    last_joined: BTreeMap<u32, u32>,
    is_cut_short: bool,
}

impl Dump {
    /// Returns `false` if the dump has another line with this number. A log can hold a line twice,
    /// and one copy can be cut.
    pub(super) fn add(&mut self, number: u32, text: &str) -> bool {
        let known = self.lines.entry(number).or_default();
        if text.starts_with(known.as_str()) {
            text.clone_into(known);
        }
        known.starts_with(text)
    }

    /// Call it once, after the last line.
    pub(super) fn finish(&mut self) {
        // A line that the log ends in can be cut so that it says something else.
        self.is_cut_short = self
            .lines
            .values()
            .next_back()
            .is_none_or(|it| it != LAST_LINE);
        if self.is_cut_short && self.lines.len() > 1 {
            self.lines.pop_last();
        }
        let mut stack = None;
        for (number, text) in mem::take(&mut self.lines) {
            if !text.starts_with(flat::FRAME) {
                stack = text.ends_with(flat::STACK).then_some((number, number));
                self.lines.insert(number, text);
            } else if let Some((first, _)) = stack.filter(|(_, last)| number - last == 1) {
                self.lines.entry(first).or_default().push_str(&text);
                self.last_joined.insert(first, number);
                stack = Some((first, number));
            }
        }
    }

    pub(super) fn has_events(&self) -> bool {
        let is_event =
            |line| matches!(line, Line::Call(_, body) if !matches!(body, Body::Comment(_)));
        self.lines.values().filter_map(|it| parse(it)).any(is_event)
    }

    /// Safe to print.
    pub(super) fn title(&self) -> String {
        let first = self.lines.get(&1);
        match first.and_then(|text| text.strip_prefix(FIRST_LINE)) {
            Some(subject) => format!("the dump of {}", escaped(subject)),
            None => "a dump without its beginning".into(),
        }
    }

    pub(super) fn is_cut_short(&self) -> bool {
        self.is_cut_short
    }

    /// The events in order, with the calls that were open at the crash among them. What the dump is
    /// and what it lacks goes to `caveats`.
    pub(super) fn events(&self, caveats: &mut Vec<String>) -> Result<Vec<Line<'_>>> {
        let (mut events, mut open_calls, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
        let (mut previous, mut missing, mut damaged) = (0, 0, 0);
        for (&number, text) in &self.lines {
            let gap = u64::from(number).saturating_sub(u64::from(previous) + 1);
            previous = self.last_joined.get(&number).copied().unwrap_or(number);
            let line = parse(text);
            (missing, damaged) = (missing + gap, damaged + u64::from(line.is_none()));
            if gap > 0 || line.is_none() {
                events.push(Line::Gap);
            }
            left_out.extend(text.strip_prefix(LEFT_OUT).map(escaped));
            ensure!(
                !text.contains(" | ") || flat::parse(text).is_some() || has_its_spaces(text),
                "the spaces that show how calls nest have been changed; save the log as plain text"
            );
            match line {
                Some(Line::Call(columns, Body::Open { name, .. })) if text.ends_with(OPEN_CALL) => {
                    open_calls.push((columns, name))
                }
                line => events.extend(line),
            }
        }
        caveats.push(match &left_out[..] {
            [] => self.title(),
            _ => format!("{} leaves out {}", self.title(), left_out.join(", and ")),
        });
        for (count, state) in [(missing, "missing"), (damaged, "damaged")] {
            if count > 0 {
                caveats.push(format!(
                    "{state} in the log: {} of the dump",
                    counted(count, "line")
                ));
            }
        }
        ensure!(
            self.has_events(),
            "there are no calls in {}{}",
            self.title(),
            if self.is_cut_short {
                ", which is cut short"
            } else {
                ""
            }
        );
        super::open_calls::insert(&mut events, &open_calls);
        Ok(events)
    }
}

fn parse(text: &str) -> Option<Line<'_>> {
    if text.starts_with("# ") {
        return Some(Line::Decoration);
    }
    // Every event of a dump has its time and its task.
    let is_whole = |line: &Line| match line {
        Line::Call(columns, _) => columns.time.is_some() && columns.task.is_some(),
        _ => true,
    };
    flat::parse(text).or_else(|| line::parse(text).filter(is_whole))
}

/// Mail and web pages squeeze spaces, and editors turn them into tabs.
fn has_its_spaces(text: &str) -> bool {
    text.contains("|  ") && !text.contains(['\t', '\u{a0}'])
}
