// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace export`.

use crate::{
    arguments::{one_of, InputArgs},
    output_file,
};
use anyhow::{bail, ensure, Result};
use clap::builder::{PossibleValue, TypedValueParser};
use rftrace_analysis::{export, ExportOptions, Format, Input};
use std::{
    fs,
    io::{self, IsTerminal, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// The options of `rftrace export`.
#[derive(clap::Args, Debug)]
pub struct Export {
    /// What to make [default: by the output's extension]
    #[arg(long, value_parser = formats())]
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
    input: InputArgs,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent
        .filter(|it| (0.0..=100.0).contains(it))
        .ok_or("expected a number from 0 to 100")
}

fn formats() -> impl TypedValueParser<Value = Format> {
    use Format::*;
    let formats = [
        (Perfetto, "perfetto", "A timeline for ui.perfetto.dev"),
        (Chrome, "chrome", "A timeline in Chrome's JSON"),
        (
            Folded,
            "folded",
            "Stacks for flame graph tools: a;b;c NANOSECONDS",
        ),
        (Svg, "svg", "A flame graph to explore in a browser"),
        (Pprof, "pprof", "A profile for `go tool pprof`"),
        (Dot, "dot", "A call graph for Graphviz"),
        (TraceDat, "trace-dat", "For trace-cmd and KernelShark"),
    ];
    one_of(formats.map(|(format, name, help)| (format, PossibleValue::new(name).help(help))))
}

impl Export {
    pub(crate) fn write(self, out: Option<&mut dyn Write>) -> Result<Vec<String>> {
        let options = ExportOptions {
            format: self.format()?,
            has_sleep: !self.no_sleep,
            is_by_task: self.by_task,
            min_percent: self.min_percent,
            title: self.title,
        };
        let input = Input::from(self.input);
        let is_named = |path: &&Path| !["-", "/dev/stdout"].map(Path::new).contains(path);
        match (self.output.as_deref().filter(is_named), out) {
            (Some(path), _) => {
                let is_stdin = input.path == Path::new("-");
                let source = if is_stdin {
                    Path::new("/dev/stdin")
                } else {
                    &input.path
                };
                ensure!(
                    !is_same_file(path, source),
                    "{} is the input; choose another output",
                    path.display()
                );
                let source = fs::metadata(source).ok();
                output_file::replace(path, source.as_ref(), |out| export(&input, &options, out))
            }
            (None, Some(out)) => export(&input, &options, out),
            (None, None) => {
                ensure!(
                    !(options.format.is_binary() && io::stdout().is_terminal()),
                    "this format is not text; give -o FILE"
                );
                export(&input, &options, &mut io::stdout().lock())
            }
        }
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
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path| {
        let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some((file.dev(), file.ino()))
    };
    identity(a).is_some() && identity(a) == identity(b)
}
