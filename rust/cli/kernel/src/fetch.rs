// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Expressions`] are the options `--show` and `--if`. They, `-A` and the headings of system calls
//! become the module's fetch programs.

use crate::{btf::Types, capture::syscalls, function_table::FunctionTable, tracer_dir::TracerDir};
use anyhow::{anyhow, Result};
use rftrace_analysis::show::escaped;
use rftrace_expression::{Error, Function, Programs, Request, Signatures};
use rftrace_format::{glob, name};

/// Values to record, and conditions to trace under.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Values")]
pub struct Expressions {
    /// Record a value at a function's entry, such as 'vfs_write:file->f_inode->i_ino'. Repeatable
    #[arg(long, value_name = "FUNCTION:EXPRESSION")]
    pub show: Vec<Request>,

    /// Trace a function and what it calls only if this holds at its entry, such as 'vfs_write:count > 4096'. Without -g or -s, nothing else is traced
    #[arg(long = "if", value_name = "FUNCTION:CONDITION")]
    pub conditions: Vec<Request>,
}

/// Which arguments are recorded without an expression.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arguments {
    None,
    OfSyscalls,
    All,
}

/// What the rest of a recording must know of its programs.
#[derive(Default)]
pub(crate) struct Fetches {
    pub(crate) signatures: Signatures,
    /// Words of a function list for the functions that have a condition, and for all that have an expression.
    pub(crate) conditional: Vec<String>,
    pub(crate) named: Vec<String>,
}

impl Expressions {
    pub(crate) fn is_empty(&self) -> bool {
        self.show.is_empty() && self.conditions.is_empty()
    }

    /// Whether a condition is on the system call with this usual name.
    pub(crate) fn has_condition_on(&self, syscall: &str) -> bool {
        self.conditions
            .iter()
            .map(Request::function)
            .any(|function| {
                let own = syscalls::of_function(function).or(function.strip_prefix("sys_"));
                glob::matches(own.unwrap_or(function).as_bytes(), syscall.as_bytes())
            })
    }

    /// Compiles the programs, and hands them to the tracer.
    pub(crate) fn apply(
        &self,
        dir: &TracerDir,
        table: &FunctionTable,
        types: Types,
        arguments: Arguments,
    ) -> Result<Fetches> {
        let all = || {
            table
                .traceable()
                .map(|(module, name)| Function { module, name })
        };
        let mut programs = Programs::new(
            &types,
            arguments != Arguments::None,
            arguments == Arguments::All,
        );
        let (mut conditional, mut named) = (Vec::new(), Vec::new());
        let conditions = self.conditions.iter().map(|it| ("--if", it));
        for (option, request) in conditions.chain(self.show.iter().map(|it| ("--show", it))) {
            let explain = |error: Error| {
                anyhow!(
                    "{option}: {}",
                    error.explain(request.text(), |it| escaped(it).into())
                )
            };
            for function in functions_of(request, all).map_err(explain)? {
                if option == "--if" {
                    programs.require(function, request).map_err(explain)?;
                    conditional.push(list_word(function));
                } else {
                    programs.show(function, request).map_err(explain)?;
                }
                named.push(list_word(function));
            }
        }
        dir.write("set_fetch", &programs.text(all()))?;
        let shown = programs.into_shown();
        Ok(Fetches {
            signatures: Signatures::new(types, shown),
            conditional,
            named,
        })
    }
}

/// The functions that a request names. A system call stands for its entries of every ABI.
fn functions_of<'a, I: Iterator<Item = Function<'a>>>(
    request: &Request,
    all: impl Fn() -> I,
) -> Result<Vec<Function<'a>>, Error> {
    let wanted = request.function();
    let is_in_module = |it: &Function<'_>| {
        (request.module())
            .is_none_or(|module| glob::matches(module.as_bytes(), it.module.as_bytes()))
    };
    let matching = |is_match: &dyn Fn(&str) -> bool| {
        Vec::from_iter(all().filter(|it| is_match(it.name) && is_in_module(it)))
    };
    let is_pattern = glob::is_pattern(wanted.as_bytes());
    let mut found = matching(&|name| {
        // A glob leaves out the compiler's copies, whose parameters are unknown.
        name == wanted || (is_pattern && !name.contains('.') && name::matches(wanted, name))
    });
    if let (true, Ok(call)) = (found.is_empty(), syscalls::word(wanted)) {
        let entries = syscalls::entries(all().map(|it| it.name));
        found =
            matching(&|name| syscalls::of_function(name) == Some(&call) && entries.contains(&name));
    }
    if found.is_empty() && !is_pattern {
        found = matching(&|name| name.split_once('.').is_some_and(|(stem, _)| stem == wanted));
    }
    if found.is_empty() {
        let message = "no traceable function matches this, in the kernel or in a loaded module";
        return Err(request.refuse_function(message, all().map(|it| it.name)));
    }
    found.sort_unstable();
    found.dedup();
    Ok(found)
}

fn list_word(function: Function<'_>) -> String {
    match function.module {
        "" => function.name.into(),
        module => format!("{}:mod:{module}", function.name),
    }
}
