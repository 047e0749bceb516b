// SPDX-License-Identifier: MIT OR Apache-2.0

//! The options that several subcommands share, and the writes to a tracer's files that they stand for.

use crate::{
    btf::Types,
    fetch::{Arguments, Expressions, Fetches},
    function_table::FunctionTable,
    tracer_dir::{field, TracerDir},
    Tiers,
};
use anyhow::{ensure, Context, Result};
use rftrace_core::config::pattern::Pattern;
use rftrace_expression::Signatures;
use std::{fs, time::Duration};

/// Enough for a tenth of a second of the busiest CPU, while the reader is kept waiting.
const DEFAULT_BUFFER_KB: u64 = 16 * 1024;

/// Which functions to trace.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Functions")]
pub struct Functions {
    /// Trace only these functions: a name, a glob or GLOB:mod:MODULE. Repeat it, or use commas
    #[arg(short = 'l', long, value_name = "GLOB", value_delimiter = ',', value_parser = word)]
    pub filter: Vec<String>,

    /// Never trace these functions
    #[arg(short = 'n', long, value_name = "GLOB", value_delimiter = ',', value_parser = word)]
    pub notrace: Vec<String>,

    /// Trace neither these functions nor what they call
    #[arg(short = 'N', long, value_name = "GLOB", value_delimiter = ',', value_parser = word)]
    pub prune: Vec<String>,

    /// Follow calls only this many levels down
    #[arg(short = 'D', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub depth: Option<u32>,
}

impl Functions {
    /// The same, with a filter that does not leave out `words`.
    pub(crate) fn including(&self, words: Vec<String>) -> Self {
        let mut functions = self.clone();
        if !functions.filter.is_empty() {
            functions.filter.extend(words);
        }
        functions
    }

    /// With `roots`, only those and what they call are traced.
    pub(crate) fn apply(&self, dir: &TracerDir, roots: &[String]) -> Result<()> {
        // A root that the filter left out would never start a tree.
        let filter = if self.filter.is_empty() {
            Vec::new()
        } else {
            [roots, &self.filter].concat()
        };
        let lists = [
            ("set_graph_function", roots),
            ("set_ftrace_filter", &filter),
            ("set_ftrace_notrace", &self.notrace),
            ("set_graph_notrace", &self.prune),
        ];
        for (file, words) in lists.iter().filter(|(_, words)| !words.is_empty()) {
            dir.write(file, &words.join("\n"))?;
        }
        dir.write("max_graph_depth", &self.depth.unwrap_or(0).to_string())
    }
}

/// The functions that start a tree.
#[derive(clap::Args, Clone, Default)]
pub struct Roots {
    /// Trace only these functions and what they call
    #[arg(short = 'g', long = "root", value_name = "GLOB", value_delimiter = ',', value_parser = word, help_heading = "Functions")]
    pub roots: Vec<String>,
}

/// How to use the module.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "The module")]
pub struct Setup {
    /// Kilobytes of buffer for each CPU [default: 16384, less if memory is short]
    #[arg(short, long, value_name = "KB", value_parser = clap::value_parser!(u64).range(1..))]
    pub buffer_size: Option<u64>,

    /// Stop the top-level tracer first, which discards its events. Nothing requires this
    #[arg(long)]
    pub force: bool,
}

impl Setup {
    pub(crate) fn size_buffers(&self, dir: &TracerDir) -> Result<()> {
        let size = match self.buffer_size {
            Some(size) => size,
            None => {
                let memory =
                    fs::read_to_string("/proc/meminfo").context("cannot read /proc/meminfo")?;
                let available = field(&memory.replace(" kB", ""), "MemAvailable");
                let share = available.unwrap_or(u64::MAX) / 8 / dir.cpus()?.len() as u64;
                share.clamp(64, DEFAULT_BUFFER_KB)
            }
        };
        dir.write("buffer_size_kb", &size.to_string())
    }
}

/// What to record of the kernel.
#[derive(clap::Args, Clone, Default)]
#[group(id = "kernel_options")]
pub struct Options {
    /// Record return values
    #[arg(short = 'R', long)]
    pub retval: bool,

    /// Record arguments and return values
    #[arg(short = 'A', long)]
    pub args: bool,

    /// Record where each call was made, for its file and line
    #[arg(long)]
    pub lines: bool,

    /// Record only the calls that take this long, such as 100us
    #[arg(short = 't', long, value_name = "TIME", value_parser = crate::time::duration)]
    pub threshold: Option<Duration>,

    /// Put these trace events of the whole machine among the calls, such as skb:kfree_skb or 'block:*'
    #[arg(short = 'e', long = "event", value_name = "GROUP:NAME", value_delimiter = ',', value_parser = crate::trace_events::pattern)]
    pub events: Vec<String>,

    /// Leave out hardware interrupts
    #[arg(long)]
    pub no_irqs: bool,

    #[command(flatten)]
    pub roots: Roots,

    #[command(flatten)]
    pub functions: Functions,

    #[command(flatten)]
    pub expressions: Expressions,

    #[command(flatten)]
    pub tiers: Tiers,

    #[command(flatten)]
    pub setup: Setup,
}

impl Options {
    fn fetch(&self, dir: &TracerDir, table: &FunctionTable) -> Result<Fetches> {
        let has_values = self.args || self.retval;
        if !has_values && self.expressions.is_empty() {
            return Ok(Fetches::default());
        }
        let types = Types::load();
        if has_values && !types.is_available() {
            crate::say(format_args!(
                "warning: this kernel has no BTF, so values will have no types"
            ));
        }
        let arguments = if self.args {
            Arguments::All
        } else {
            Arguments::None
        };
        self.expressions.apply(dir, table, types, arguments)
    }

    /// Returns what describes the values that will be recorded.
    pub(crate) fn apply(&self, dir: &TracerDir, table: &FunctionTable) -> Result<Signatures> {
        let fetches = self.fetch(dir, table)?;
        let roots = match &*self.roots.roots {
            [] => &fetches.conditional,
            roots => roots,
        };
        self.functions.including(fetches.named).apply(dir, roots)?;
        let options = [
            ("funcgraph-retval", self.retval || self.args),
            ("funcgraph-args", self.args),
            ("funcgraph-retaddr", self.lines),
            ("nofuncgraph-irqs", self.no_irqs),
        ];
        for (option, _) in options.iter().filter(|(_, is_wanted)| *is_wanted) {
            dir.write("trace_options", option)?;
        }
        if let Some(threshold) = self.threshold {
            dir.write(
                "tracing_thresh",
                &threshold.as_nanos().div_ceil(1000).to_string(),
            )?;
        }
        self.setup.size_buffers(dir)?;
        self.tiers.apply(dir)?;
        Ok(fetches.signatures)
    }
}

/// One word of a function list. It refuses triggers such as `:traceoff`, which would cut a trace short.
pub fn word(text: &str) -> Result<String> {
    let text = text.trim();
    ensure!(!text.is_empty(), "it names no function");
    ensure!(
        !text.contains(char::is_whitespace),
        "put commas between names, not spaces"
    );
    let is_plain = Pattern::parse(text.as_bytes()).is_ok_and(|pattern| pattern.command.is_none());
    ensure!(is_plain, "only :mod:MODULE can follow a name");
    Ok(text.into())
}
