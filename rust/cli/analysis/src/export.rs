// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace export`.

mod chrome;
mod dot;
mod flame;
mod paths;
mod perfetto;
mod pprof;
mod timeline;
mod trace_dat;

use crate::{input::Input, output::Sink};
use anyhow::Result;
use paths::Paths;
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
    let mut sink = Sink::new(out);
    let share = |default| options.min_percent.unwrap_or(default) / 100.0;
    let summary = match options.format {
        Format::Perfetto => perfetto::write(input, &mut sink)?,
        Format::Chrome => chrome::write(input, &mut sink)?,
        Format::TraceDat => trace_dat::write(input, &mut sink)?,
        Format::Dot => dot::write(input, share(0.5), &mut sink)?,
        Format::Folded | Format::Svg | Format::Pprof => {
            let mut paths = Paths::new(options.is_by_task, options.has_sleep);
            let summary = input.read(&mut paths)?;
            let labels = summary.names.labels_with_muting();
            match options.format {
                Format::Folded => paths.write_folded(&labels, &mut sink),
                Format::Pprof => pprof::write(&paths, &labels, &summary, &mut sink)?,
                _ => {
                    let command = summary.recording.command.join(" ");
                    let title = options.title.as_ref().unwrap_or(&command);
                    flame::write(&paths, &labels, &summary, title, share(0.01), &mut sink);
                }
            }
            summary
        }
    };
    sink.finish()?;
    Ok(summary.warnings(&input.path))
}
