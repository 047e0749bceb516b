// SPDX-License-Identifier: MIT OR Apache-2.0

//! The options that several subcommands share, and their conversion to the analysis's own.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use rftrace_analysis::{sources::DebugPaths, Filters, Input, TimeBound};
use std::{num::NonZeroUsize, path::PathBuf};

/// The file that `record` and `run` write unless told otherwise.
pub(crate) const DEFAULT_FILE: &str = "rftrace.data";

#[derive(clap::Args, Clone, Debug, Default)]
pub(crate) struct InputArgs {
    /// A trace file, the text of ftrace's function_graph, or a kernel's log with a dump; - is standard input
    #[arg(short, long = "input", value_name = "FILE", default_value = DEFAULT_FILE)]
    input: PathBuf,
    /// The same as --input
    #[arg(conflicts_with = "input")]
    file: Option<PathBuf>,
    /// Which of a log's dumps to read, counted from 1 [default: the last with calls]
    #[arg(long, value_name = "N")]
    dump: Option<NonZeroUsize>,
    #[command(flatten)]
    debug_paths: DebugInfoArgs,
    /// Leave the cost of tracing in the times
    #[arg(long)]
    raw_times: bool,
    /// Show C++ and Rust names with all their parameters and template arguments
    #[arg(long)]
    full_names: bool,
    #[command(flatten)]
    filters: FilterArgs,
}

/// The options that name debug information.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct DebugInfoArgs {
    /// The traced kernel with its debugging information, for files and lines
    #[arg(long, value_name = "FILE")]
    vmlinux: Option<PathBuf>,
    /// Look for debugging information here first: a .ko, a vmlinux or a folder. Repeat it for more
    #[arg(long, value_name = "PATH")]
    debug_info: Vec<PathBuf>,
}

impl From<DebugInfoArgs> for DebugPaths {
    fn from(arguments: DebugInfoArgs) -> Self {
        Self {
            vmlinux: arguments.vmlinux,
            others: arguments.debug_info,
        }
    }
}

impl From<InputArgs> for Input {
    fn from(arguments: InputArgs) -> Self {
        Self {
            path: arguments.file.unwrap_or(arguments.input),
            dump: arguments.dump.map(NonZeroUsize::get),
            debug_paths: arguments.debug_paths.into(),
            shown_lines: Default::default(),
            raw_times: arguments.raw_times,
            has_full_names: arguments.full_names,
            shows_progress: true,
            filters: arguments.filters.into(),
        }
    }
}

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Choosing calls")]
pub(crate) struct FilterArgs {
    /// Only these functions and what they call. Repeat it, or use commas
    #[arg(short, long, value_name = "GLOB")]
    function: Vec<String>,
    /// Count these functions, and what they call, as their callers' own time
    #[arg(short = 'N', long, value_name = "GLOB")]
    hide: Vec<String>,
    /// Only this thread or process, by id or by name
    #[arg(short, long, value_name = "ID|GLOB")]
    task: Vec<String>,
    /// Only so many levels of calls
    #[arg(short = 'D', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    depth: Option<u32>,
    /// Only calls that begin from then on: 20ms after the trace's start, or 81.25 by the trace's clock
    #[arg(long, value_name = "TIME")]
    since: Option<TimeBound>,
    /// Only calls that begin before then
    #[arg(long, value_name = "TIME")]
    until: Option<TimeBound>,
}

impl From<FilterArgs> for Filters {
    fn from(arguments: FilterArgs) -> Self {
        Self {
            function: arguments.function,
            hide: arguments.hide,
            task: arguments.task,
            depth: arguments.depth,
            since: arguments.since,
            until: arguments.until,
        }
    }
}

/// A parser for an enum of the analysis, which cannot derive clap's `ValueEnum`.
pub(crate) fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [(T, PossibleValue); N],
) -> impl TypedValueParser<Value = T> {
    let names = PossibleValuesParser::new(choices.clone().map(|(_, name)| name));
    names.try_map(move |word| {
        let choice = choices.iter().find(|(_, name)| name.get_name() == word);
        choice.map(|&(value, _)| value).ok_or("no such value")
    })
}
