// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Filter`]: the options that say which of a program's functions to trace.

use anyhow::{ensure, Result};
use rftrace_analysis::demangled::matches;
use rftrace_format::glob;
use rftrace_session::{FrameUse, Rule, Verdict};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Functions")]
pub struct Filter {
    /// Trace only these functions: a name or a glob. Repeat it, or use commas
    #[arg(short = 'l', long = "filter", value_name = "GLOB", value_delimiter = ',', value_parser = pattern)]
    only: Vec<String>,

    /// Never trace these functions
    #[arg(short, long, value_name = "GLOB", value_delimiter = ',', value_parser = pattern)]
    notrace: Vec<String>,

    /// Trace only these functions and what they call
    #[arg(short = 'g', long = "root", value_name = "GLOB", value_delimiter = ',', value_parser = pattern)]
    pub roots: Vec<String>,

    /// Follow calls only this many levels down
    #[arg(short = 'D', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub depth: Option<u32>,

    /// Record nothing until one of these functions is called
    #[arg(long, value_name = "GLOB", value_delimiter = ',', value_parser = pattern, conflicts_with = "kernel")]
    pub start_at: Vec<String>,
}

fn pattern(text: &str) -> Result<String> {
    ensure!(!text.trim().is_empty(), "it names no function");
    Ok(text.trim().into())
}

impl Filter {
    pub fn patterns(&self) -> impl Iterator<Item = &String> {
        [&self.only, &self.notrace, &self.roots, &self.start_at]
            .into_iter()
            .flatten()
    }

    /// Whether the function is a root, or is asked for by its very name.
    pub fn forbids_muting(&self, name: &str) -> bool {
        let names = self.only.iter().chain(&self.start_at);
        let names = names.filter(|pattern| !glob::is_pattern(pattern.as_bytes()));
        names
            .chain(&self.roots)
            .any(|pattern| matches(pattern, name))
    }

    pub fn rule(&self, name: Option<&str>) -> Rule {
        let is_in = |patterns: &[String]| {
            name.is_some_and(|name| patterns.iter().any(|pattern| matches(pattern, name)))
        };
        let verdict = if is_in(&self.notrace) {
            Verdict::Ignored
        } else if is_in(&self.roots) {
            Verdict::Root
        } else if self.only.is_empty() || is_in(&self.only) {
            Verdict::Traced
        } else {
            Verdict::Ignored
        };
        Rule {
            verdict,
            is_trigger: is_in(&self.start_at),
            frame: FrameUse::USUAL,
        }
    }
}
