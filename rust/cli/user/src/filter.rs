// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which of a program's functions to trace.

use anyhow::{ensure, Result};
use rftrace_core::glob;
use rftrace_session::{Rule, Verdict};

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
    pub fn insists_on(&self, name: &str) -> bool {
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
        }
    }
}

/// A pattern may leave out a C++ function's parameters, and the suffix of a compiler's clone.
pub fn matches(pattern: &str, name: &str) -> bool {
    let ends = name.match_indices(['(', '.']).map(|(end, _)| end);
    let mut forms = ends.chain([name.len()]).map(|end| &name[..end]);
    forms.any(|form| form == pattern || glob::matches(pattern.as_bytes(), form.as_bytes()))
}

#[test]
fn a_pattern_may_leave_out_parameters_and_suffixes() {
    for (pattern, name) in [
        ("parse", "parse.constprop.0"),
        ("shape::area", "shape::area(int) const"),
        ("shape::area(int) const", "shape::area(int) const"),
        ("row::operator[]", "row::operator[](unsigned long)"),
        ("*::area", "(anonymous namespace)::area()"),
    ] {
        assert!(matches(pattern, name), "{pattern} {name}");
    }
    assert!(!matches("parse", "parse_line"));
    assert!(!matches("area", "shape::area(int)"));
}
