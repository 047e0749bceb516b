// SPDX-License-Identifier: GPL-2.0-only

//! Turning `options/record-errors` on and off.

use super::{Control, Session, Steady};
use crate::{error_probe::ErrorProbe, recorder::ErrorCounts};
use kernel::{prelude::*, sync::Arc};
use rftrace_ffi::{cpu, tracepoints::Probes};

/// Exists while the option is on.
pub(super) struct State {
    _probes: Probes<ErrorProbe>,
    counts: Arc<ErrorCounts>,
}

impl Session {
    pub(super) fn record_errors(&self, control: &mut Control, is_on: bool) -> Result {
        let start = || {
            Ok::<_, Error>(State {
                counts: ErrorCounts::new()?,
                _probes: Probes::on_results(ErrorProbe::new(self.recorder.clone())?)?,
            })
        };
        control.errors = is_on.then(start).transpose()?;
        let counts = control.errors.as_ref().map(|state| state.counts.clone());
        cpu::while_settled(|settled| self.recorder.errors.counts.replace(counts, settled));
        Ok(())
    }
}

impl Steady<'_> {
    pub(crate) fn error_counts(&self) -> Option<Arc<ErrorCounts>> {
        self.0.errors.as_ref().map(|state| state.counts.clone())
    }
}
