// SPDX-License-Identifier: GPL-2.0-only

//! What `insmod` asks of the top-level instance.

use crate::{
    failure::Failure,
    instance::{Filter, Instance},
    storage::Text,
};
use core::fmt::Write;
use kernel::{prelude::*, sync::Arc};
use rftrace_core::config::{
    input::{self, InputError},
    pattern::Pattern,
    settings::{FunctionList, Setting, Tracer, BUFFER_KB, DEFAULT_BUFFER_KB},
};
use rftrace_ffi::parameters;

pub(crate) struct Parameters {
    tracer: Tracer,
    pub(crate) buffer_size_kb: u64,
    pub(crate) allows_trampolines: bool,
}

impl Parameters {
    /// Checks the parameters that need no instance.
    pub(crate) fn read() -> Result<Self> {
        let tracer = parameters::tracer().map_or(Ok(Tracer::FunctionGraph), |name| {
            let choices =
                InputError::Invalid("not capture, call_graph, function_graph, function or nop");
            Tracer::parse(name).map_err(|_| complain("tracer", name, choices.into()))
        });
        let size = parameters::buffer_size_kb().map_or(Ok(DEFAULT_BUFFER_KB), |size| {
            input::number(size, BUFFER_KB)
                .map_err(|error| complain("buffer_size_kb", size, error.into()))
        });
        let allows_trampolines = match parameters::hook() {
            None | Some(b"auto") => Ok(true),
            Some(b"ftrace") => Ok(false),
            Some(other) => Err(complain(
                "hook",
                other,
                InputError::Invalid("not auto or ftrace").into(),
            )),
        };
        Ok(Self {
            allows_trampolines: allows_trampolines?,
            tracer: tracer?,
            buffer_size_kb: size?,
        })
    }

    /// Sets the filter and starts the tracer. Whoever only ran `insmod` is told that it costs.
    pub(crate) fn start(&self, instance: &Arc<Instance>) -> Result {
        let (mut filter, table) = (Filter::default(), instance.table());
        let words = parameters::filter()
            .unwrap_or_default()
            .split(|byte| b", ".contains(byte));
        for word in words.filter(|word| !word.is_empty()) {
            Pattern::parse(word)
                .and_then(|pattern| filter.apply(&pattern, &table))
                .map_err(|error| complain("filter", word, error.into()))?;
        }
        let (scope, count) = if filter.is_clear() {
            ("all ", table.function_count())
        } else {
            ("", filter.members(&table).count())
        };
        instance.set_functions(FunctionList::Filter, filter, None)?;

        let name = self.tracer.name();
        Instance::set(instance, Setting::CurrentTracer, name.as_bytes())
            .map_err(|failure| complain("tracer", name.as_bytes(), failure))?;
        if self.tracer != Tracer::Nop {
            let plural = if count == 1 { "" } else { "s" };
            pr_info!(
                "tracing {}{} function{} with {}; to stop: echo nop > /sys/kernel/tracing/rftrace/current_tracer\n",
                scope, count, plural, name
            );
        }
        Ok(())
    }
}

/// Logs why a parameter fails the load.
fn complain(name: &str, value: &[u8], failure: Failure) -> Error {
    let mut text = Text::default();
    let _ = text.print(|out| {
        out.escaped(value);
        let _ = write!(out, ": {failure}");
    });
    let message = core::str::from_utf8(&text).unwrap_or_default();
    pr_err!("{}={}\n", name, message);
    failure.into()
}
