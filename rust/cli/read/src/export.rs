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

use crate::{
    input::{Input, Summary},
    output::{self, Sink},
};
use anyhow::{bail, ensure, Result};
use paths::Paths;
use std::{
    fs,
    io::{self, IsTerminal, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    /// A timeline for ui.perfetto.dev
    Perfetto,
    /// A timeline in Chrome's JSON
    Chrome,
    /// Stacks for flame graph tools: a;b;c NANOSECONDS
    Folded,
    /// A flame graph to explore in a browser
    Svg,
    /// A profile for `go tool pprof`
    Pprof,
    /// A call graph for Graphviz
    Dot,
    /// For trace-cmd and KernelShark
    TraceDat,
}

/// The options of `rftrace export`.
#[derive(clap::Args, Debug)]
pub struct Export {
    /// What to make [default: by the output's extension]
    #[arg(long)]
    format: Option<Format>,
    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// In folded, svg and pprof: leave out time spent asleep
    #[arg(long)]
    no_sleep: bool,
    /// In folded, svg and pprof: start each stack with its task's name
    #[arg(long)]
    by_task: bool,
    /// In svg and dot: leave out what has less of the time [default: 0.01 and 0.5]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    min_percent: Option<f64>,
    /// In svg: the heading [default: the traced command]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    #[command(flatten)]
    input: Input,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent
        .filter(|it| (0.0..=100.0).contains(it))
        .ok_or("expected a number from 0 to 100")
}

impl Export {
    pub(crate) fn write(&self, out: Option<&mut dyn Write>) -> Result<Vec<String>> {
        let format = self.format()?;
        let is_named = |path: &&Path| !["-", "/dev/stdout"].map(Path::new).contains(path);
        let summary = match (self.output.as_deref().filter(is_named), out) {
            (Some(path), _) => {
                ensure!(
                    !self.is_input(path),
                    "{} is the input; choose another output",
                    path.display()
                );
                let source = fs::metadata(self.input_path()).ok();
                output::replace(path, source.as_ref(), |out| self.convert(format, out))?
            }
            (None, Some(out)) => self.convert(format, out)?,
            (None, None) => {
                let is_binary =
                    matches!(format, Format::Perfetto | Format::Pprof | Format::TraceDat);
                ensure!(
                    !(is_binary && io::stdout().is_terminal()),
                    "this format is not text; give -o FILE"
                );
                self.convert(format, &mut io::stdout().lock())?
            }
        };
        Ok(summary.warnings(&self.input.input))
    }

    fn input_path(&self) -> &Path {
        match &*self.input.input {
            input if input == Path::new("-") => Path::new("/dev/stdin"),
            input => input,
        }
    }

    fn is_input(&self, path: &Path) -> bool {
        let identity = |path| {
            let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
            Some((file.dev(), file.ino()))
        };
        identity(path).is_some() && identity(path) == identity(self.input_path())
    }

    fn format(&self) -> Result<Format> {
        let extension = self.output.as_deref().and_then(Path::extension);
        Ok(match (self.format, extension.and_then(|it| it.to_str())) {
            (Some(format), _) => format,
            (_, Some("pftrace" | "perfetto-trace")) => Format::Perfetto,
            (_, Some("json")) => Format::Chrome,
            (_, Some("folded")) => Format::Folded,
            (_, Some("svg")) => Format::Svg,
            (_, Some("pprof")) => Format::Pprof,
            (_, Some("dot" | "gv")) => Format::Dot,
            (_, Some("dat")) => Format::TraceDat,
            _ => bail!("choose a --format: perfetto, chrome, folded, svg, pprof, dot or trace-dat"),
        })
    }

    fn convert(&self, format: Format, out: &mut dyn Write) -> Result<Summary> {
        let (input, mut sink) = (&self.input, Sink::new(out));
        let share = |default| self.min_percent.unwrap_or(default) / 100.0;
        let summary = match format {
            Format::Perfetto => perfetto::write(input, &mut sink)?,
            Format::Chrome => chrome::write(input, &mut sink)?,
            Format::TraceDat => trace_dat::write(input, &mut sink)?,
            Format::Dot => dot::write(input, share(0.5), &mut sink)?,
            Format::Folded | Format::Svg | Format::Pprof => {
                let mut paths = Paths::new(self.by_task, !self.no_sleep);
                let summary = input.read(&mut paths, true)?;
                let labels = summary.names.labels_with_muting();
                match format {
                    Format::Folded => paths.write_folded(&labels, &mut sink),
                    Format::Pprof => pprof::write(&paths, &labels, &summary, &mut sink)?,
                    _ => {
                        let command = summary.recording.command.join(" ");
                        let title = self.title.as_ref().unwrap_or(&command);
                        flame::write(&paths, &labels, &summary, title, share(0.01), &mut sink);
                    }
                }
                summary
            }
        };
        sink.finish()?;
        Ok(summary)
    }
}
