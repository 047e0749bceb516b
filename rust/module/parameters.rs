// SPDX-License-Identifier: GPL-2.0-only

//! What `insmod` asks for.

use crate::{
    buffers::{DEFAULT_SIZE_KB, SIZES_KB},
    failure::Failure,
    session::{Filter, FunctionList, Session},
    storage::Text,
    tracers::Tracer,
};
use core::fmt::Write;
use kernel::prelude::*;
use rftrace_core::config::{input, pattern::Pattern};
use rftrace_ffi::parameters;

pub(crate) struct Parameters {
    tracer: Tracer,
    pub(crate) buffer_size_kb: u64,
}

impl Parameters {
    /// Checks the parameters that need no session.
    pub(crate) fn read() -> Result<Self> {
        let tracer = parameters::tracer().map_or(Ok(Tracer::Graph), |name| {
            let choices = input::InputError::Invalid("not function_graph, function or nop");
            Tracer::parse(name).map_err(|_| complain("tracer", name, choices.into()))
        });
        let size = parameters::buffer_size_kb().map_or(Ok(DEFAULT_SIZE_KB), |size| {
            input::number(size, SIZES_KB)
                .map_err(|refusal| complain("buffer_size_kb", size, refusal.into()))
        });
        Ok(Self {
            tracer: tracer?,
            buffer_size_kb: size?,
        })
    }

    /// Sets the filter and starts the tracer.
    pub(crate) fn start(&self, session: &Session) -> Result {
        let (mut filter, table) = (Filter::default(), session.table());
        let words = parameters::filter().unwrap_or_default();
        for word in words
            .split(|byte| b", ".contains(byte))
            .filter(|word| !word.is_empty())
        {
            Pattern::parse(word)
                .and_then(|pattern| filter.apply(&pattern, &table))
                .map_err(|refusal| complain("filter", word, refusal.into()))?;
        }
        session.set_functions(FunctionList::Traced, filter, None)?;
        session
            .set_tracer(self.tracer)
            .map_err(|error| complain("tracer", self.tracer.name().as_bytes(), error.into()))?;
        session.review_overhead();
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
