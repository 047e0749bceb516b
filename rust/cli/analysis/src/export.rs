// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`export`] writes a trace in another tool's format. Each format has a file of its own.

mod chrome;
mod dot;
mod flame;
mod perfetto;
mod pprof;
mod stack_tree;
mod timeline;
mod trace_dat;

use crate::{input::Input, output::Output};
use anyhow::Result;
use stack_tree::StackTree;
use std::io::Write;

/// What [`export`] makes. `Documentation/reading.md` names each one's reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Perfetto,
    Chrome,
    Folded,
    Svg,
    Pprof,
    Dot,
    TraceDat,
}

impl Format {
    /// Whether it would garble a terminal.
    pub fn is_binary(self) -> bool {
        matches!(self, Self::Perfetto | Self::Pprof | Self::TraceDat)
    }
}

/// What [`export`] makes, and how. Each format ignores the options that are not for it.
#[derive(Clone, Debug)]
pub struct ExportOptions {
    pub format: Format,
    /// Whether stacks have a frame for their sleep.
    pub has_sleep: bool,
    /// Whether each stack starts with its task's name.
    pub is_by_task: bool,
    /// The least part of the time that is drawn, if not the format's default.
    pub min_percent: Option<f64>,
    /// A flame graph's heading, if not the traced command.
    pub title: Option<String>,
}

/// Writes a trace in another tool's format. Returns the warnings.
pub fn export(input: &Input, options: &ExportOptions, out: &mut dyn Write) -> Result<Vec<String>> {
    let mut output = Output::new(out);
    let share = |default| options.min_percent.unwrap_or(default) / 100.0;
    let input = &match options.format {
        Format::Perfetto | Format::Chrome => input.with_lines(false),
        Format::Pprof => input.with_lines(true),
        _ => input.clone(),
    };
    let summary = match options.format {
        Format::Perfetto => perfetto::write(input, &mut output)?,
        Format::Chrome => chrome::write(input, &mut output)?,
        Format::TraceDat => trace_dat::write(input, &mut output)?,
        Format::Dot => dot::write(input, share(0.5), &mut output)?,
        Format::Folded | Format::Svg | Format::Pprof => {
            let mut stacks = StackTree::new(options.is_by_task, options.has_sleep);
            let summary = input.read(&mut stacks)?;
            let labels = summary.names.labels_with_muting();
            match options.format {
                Format::Folded => stacks.write_folded(&labels, &mut output),
                Format::Pprof => pprof::write(&stacks, &labels, &summary, &mut output)?,
                _ => {
                    let command = summary.recording.command.join(" ");
                    let title = options.title.as_ref().unwrap_or(&command);
                    flame::write(&stacks, &labels, &summary, title, share(0.01), &mut output);
                }
            }
            summary
        }
    };
    output.finish()?;
    let mut warnings = summary.warnings(&input.path);
    warnings.extend(summary.names.missing_lines());
    Ok(warnings)
}
