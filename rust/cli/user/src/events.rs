// SPDX-License-Identifier: MIT OR Apache-2.0

//! Decodes a ring's pages, and keeps each task's [`OpenCalls`] while the program runs.

use anyhow::Result;
use rftrace_format::{
    page::{Decoder, Event, Page},
    record::{Body, Call},
};

/// Shows `visit` each event of a page, with its payload.
pub fn for_each_event(page: &Page, mut visit: impl FnMut(Event, &[u64])) -> Result<()> {
    let mut decoder = Decoder::new(page)?;
    while let Some(event) = decoder.next(page)? {
        visit(event, decoder.payload(page));
    }
    Ok(())
}

/// The calls that have begun and not returned, the outermost first, each with its entry.
#[derive(Default)]
pub struct OpenCalls(Vec<(Call, Event)>);

impl OpenCalls {
    pub fn as_slice(&self) -> &[(Call, Event)] {
        &self.0
    }

    /// Takes the task's next event.
    pub fn follow(&mut self, event: Event) {
        if let Body::Entry(call) | Body::Open(call) = event.body {
            self.0.push((call, event));
        } else if let Some((call, _)) = event.body.as_return() {
            // A coroutine may have made or ended some of its calls in another thread.
            if let Some(index) = self.0.iter().rposition(|&(open, _)| open == call) {
                self.0.truncate(index);
            }
        }
    }
}
