// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace doctor`: which commands this machine would refuse, why, and what to do. It changes nothing.

mod commands;
mod distribution;
mod finding;
mod hook;
mod kernel;
mod loading;
mod machine;
mod module_file;
#[cfg(test)]
mod tests;
mod tracers;

use anyhow::Result;
use finding::{Finding, Severity};
use machine::Machine;
use rftrace_analysis::show::escaped;
use std::{
    io::{self, Write},
    process::ExitCode,
};

pub(crate) fn run() -> Result<ExitCode> {
    let machine = Machine::running();
    let findings = examine(&machine);
    let mut out = io::stdout().lock();
    writeln!(out, "Linux {}", escaped(&machine.release))?;
    for finding in &findings {
        write!(out, "{finding}")?;
    }
    writeln!(out, "{}", verdict(&findings))?;
    Ok(ExitCode::from(u8::from(has_problem(&findings))))
}

/// The package that has the running kernel's debug information, if its distribution has one.
pub(crate) fn debug_package() -> Option<String> {
    let machine = Machine::running();
    machine.distribution().debug_package(&machine)
}

/// What can keep the module from loading, with the advice, as lines for an error message.
pub(crate) fn obstacles_to_loading() -> String {
    let findings = loading::examine(&Machine::running());
    let obstacles = findings.iter().filter(|it| it.severity != Severity::Pass);
    let text: String = obstacles.map(Finding::to_string).collect();
    text.trim_end().into()
}

fn examine(machine: &Machine) -> Vec<Finding> {
    let module = if machine.has_loaded_module() {
        loading::examine_loaded(machine)
    } else {
        loading::examine(machine)
    };
    let rest = [
        commands::examine(machine),
        hook::examine(machine),
        tracers::examine(machine),
    ];
    Vec::from_iter(module.into_iter().chain(rest.into_iter().flatten()))
}

fn has_problem(findings: &[Finding]) -> bool {
    findings.iter().any(|it| it.severity == Severity::Problem)
}

/// The last lines of the report. They say "Ready" only if nothing is known or feared to be refused.
fn verdict(findings: &[Finding]) -> String {
    if has_problem(findings) {
        return "The kernel cannot be traced yet. Reading traces works regardless.".into();
    }
    let line = |severity, title| {
        let chosen = findings.iter().filter(|it| it.severity == severity);
        let mut commands = Vec::from_iter(chosen.flat_map(|it| it.commands).copied());
        commands.sort_unstable();
        commands.dedup();
        (!commands.is_empty()).then(|| format!("{title}: {}", commands.join(", ")))
    };
    let lines = [
        line(Severity::Limit, "Will be refused"),
        line(Severity::Unknown, "May be refused"),
    ];
    let lines = Vec::from_iter(lines.into_iter().flatten());
    if lines.is_empty() {
        return "Ready to trace. Try: rftrace record -- ls".into();
    }
    format!("{}\nEverything else works.", lines.join("\n"))
}
