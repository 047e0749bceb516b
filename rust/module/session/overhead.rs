// SPDX-License-Identifier: GPL-2.0-only

//! `subtract-overhead`: keeping the calibration in step with the tracer and its settings.

use super::{sched::ProbeUser, Control, Session};
use crate::{
    failure::Failure,
    recorder::{Reasons, TracingClocks},
    tracers::Tracer,
};
use rftrace_core::{
    config::options::TraceOption,
    probe::overhead::{Calibration, Costs},
};
use rftrace_ffi::cpu;

/// What is being subtracted.
#[derive(Clone, Copy, Default)]
// There are few, and a box would make reading one fallible.
#[allow(clippy::large_enum_variant)]
pub(crate) enum Overhead {
    /// The option is off, or the tracer takes no durations.
    #[default]
    Kept,
    /// It could not be measured.
    Unknown,
    Subtracted(Costs),
}

impl Overhead {
    pub(crate) fn costs(self) -> Option<Costs> {
        match self {
            Self::Subtracted(costs) => Some(costs),
            Self::Kept | Self::Unknown => None,
        }
    }
}

/// A tracer, and the settings that change what its calls cost.
#[derive(Clone, Copy, PartialEq)]
struct Basis {
    tracer: Tracer,
    reasons: Reasons,
}

#[derive(Default)]
pub(super) struct State {
    overhead: Overhead,
    /// What `overhead` was measured under.
    basis: Option<Basis>,
    /// A copy of the one under `control`.
    pub(super) tracer: Tracer,
    /// What `function_graph` has cost, which a snapshot still needs under another tracer.
    of_graph: Option<Costs>,
    /// Whether the times in `of_graph` are by the `mono` clock.
    graph_uses_mono: bool,
}

impl Session {
    pub(crate) fn overhead(&self) -> Overhead {
        self.overhead.lock().overhead
    }

    /// What is subtracted from the durations that `author` has put in a buffer.
    pub(crate) fn overhead_of(&self, author: Tracer) -> Overhead {
        let is_on = self.style().options.has(TraceOption::SubtractOverhead);
        let state = self.overhead.lock();
        match state.of_graph {
            _ if author == state.tracer => state.overhead,
            Some(costs) if is_on && author == Tracer::Graph => Overhead::Subtracted(costs),
            _ => Overhead::Kept,
        }
    }

    /// Calibrates again if a change of settings calls for that. A failure goes to `error_log`.
    pub(crate) fn review_overhead(&self) {
        // Most writes must not wait for `control`.
        let basis = self.wanted_basis();
        if basis == self.overhead.lock().basis {
            return;
        }
        let (mut control, now) = (self.control.lock(), self.recorder.now());
        let basis = self.wanted_basis();
        let (old_basis, old) = {
            let state = self.overhead.lock();
            (state.basis, state.overhead)
        };
        if basis == old_basis {
            return;
        }

        let is_graph = control.tracer == Tracer::Graph;
        let uses_mono = self.recorder.gate.has(Reasons::MONOTONIC);
        let history = {
            let state = self.overhead.lock();
            state
                .of_graph
                .filter(|_| is_graph && state.graph_uses_mono == uses_mono)
        };
        let overhead = match (self.subtract(&mut control, basis), history) {
            (Ok(None), _) => Overhead::Kept,
            (Ok(Some(calibration)), Some(mut costs)) => {
                costs.change(now, calibration);
                Overhead::Subtracted(costs)
            }
            (Ok(Some(calibration)), None) => Overhead::Subtracted(Costs::new(calibration)),
            (Err(failure), _) => {
                self.refuse(TraceOption::SubtractOverhead.name(), failure, b"1");
                // Subtracting nothing needs nothing, so it cannot fail.
                let _ = self.subtract(&mut control, None);
                Overhead::Unknown
            }
        };
        let mut state = self.overhead.lock();
        (state.overhead, state.basis) = (overhead, basis);
        if is_graph {
            (state.of_graph, state.graph_uses_mono) = (overhead.costs(), uses_mono);
        }
        if control.tracer != Tracer::CallGraph {
            return;
        }
        drop(state);
        control.following.overhead = overhead;
        // Its sums must not mix the two kinds of time.
        let is_new = old_basis.is_none_or(|old| old.tracer != Tracer::CallGraph);
        if is_new || old.costs().is_some() != overhead.costs().is_some() {
            if let Err(error) = self.restart_profile(&mut control) {
                self.refuse(TraceOption::SubtractOverhead.name(), error.into(), b"");
            }
        }
    }

    fn wanted_basis(&self) -> Option<Basis> {
        let tracer = self.overhead.lock().tracer;
        let reasons = self.recorder.gate.get().that_cost();
        let is_wanted = self.style().options.has(TraceOption::SubtractOverhead);
        (is_wanted && tracer.takes_durations()).then_some(Basis { tracer, reasons })
    }

    /// Calibrates, and has the callbacks subtract accordingly; without a basis, nothing.
    fn subtract(
        &self,
        control: &mut Control,
        basis: Option<Basis>,
    ) -> Result<Option<Calibration>, Failure> {
        // `function_graph`'s readers count the calls that they see, and are told of the rest.
        let of_graph = basis.filter(|basis| basis.tracer == Tracer::Graph);
        let graph_has = |reasons| of_graph.is_some_and(|basis| basis.reasons.has(reasons));
        if !graph_has(Reasons::THRESHOLD) {
            control.tracing_clocks = None;
        } else if control.tracing_clocks.is_none() {
            control.tracing_clocks = Some(TracingClocks::new()?);
        }
        let calibrate = |basis: Basis| self.calibrate(control, basis.reasons);
        let calibration = basis.map(calibrate).transpose()?;

        if graph_has(Reasons::HIDE_CALLS) {
            self.need_probe(&mut control.sched, ProbeUser::UnrecordedCost)?;
        } else {
            self.release_probe(&mut control.sched, ProbeUser::UnrecordedCost);
        }
        let clocks = control.tracing_clocks.clone();
        cpu::while_settled(|settled| self.recorder.tracing_clocks.replace(clocks, settled));
        self.recorder.cost.set(calibration.unwrap_or_default());
        Ok(calibration)
    }
}
