// SPDX-License-Identifier: MIT OR Apache-2.0

//! Decodes a ring's pages, and keeps each task's [`OpenCalls`] while the program runs.

use anyhow::Result;
use rftrace_file::PageBuilder;
use rftrace_format::{
    page::{Decoder, Event, Page},
    record::{self, Body, Call},
};

/// Shows `visit` each event of a page, with the words of its record.
pub fn for_each_event(page: &Page, mut visit: impl FnMut(Event, &[u64])) -> Result<()> {
    let mut decoder = Decoder::new(page)?;
    while let Some(event) = decoder.next(page)? {
        visit(event, decoder.record(page));
    }
    Ok(())
}

/// Adds a decoded record to other pages.
pub fn copy(pages: &mut PageBuilder, event: Event, words: &[u64]) {
    match words {
        [first] => pages.push(event.time, event.task, &[record::without_timestamp(*first)]),
        [first, rest @ ..] => pages.push(
            event.time,
            event.task,
            &[&[record::without_timestamp(*first)], rest].concat(),
        ),
        [] => {}
    }
}

/// The call that a record ends, whether its return was seen or not.
pub fn ended_call(body: Body) -> Option<Call> {
    match body {
        Body::MissedReturn(call) => Some(call),
        _ => Some(body.as_return()?.0),
    }
}

/// The calls that have begun and not returned, the outermost first.
#[derive(Default)]
pub struct OpenCalls(Vec<Call>);

impl OpenCalls {
    pub fn as_slice(&self) -> &[Call] {
        &self.0
    }

    /// Takes the task's next event.
    pub fn follow(&mut self, event: Event) {
        if let Body::Entry(call) | Body::Open(call) = event.body {
            self.0.push(call);
        } else if let Some(call) = ended_call(event.body) {
            // A coroutine may have made or ended some of its calls in another thread.
            if let Some(index) = self.0.iter().rposition(|&open| open == call) {
                self.0.truncate(index);
            }
        }
    }
}
