// SPDX-License-Identifier: MIT OR Apache-2.0

//! Pairs one task's entries and returns while they are being recorded.

use rftrace_format::{
    page::Event,
    record::{Body, Call},
};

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
            // A context may have made or ended some of its calls in another thread.
            if let Some(index) = self.0.iter().rposition(|&(open, _)| open == call) {
                self.0.truncate(index);
            }
        }
    }
}
