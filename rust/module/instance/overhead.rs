// SPDX-License-Identifier: GPL-2.0-only

//! `subtract-overhead`: keeping the calibration in step with the tracer and its settings.

use super::{Control, Instance};
use rftrace_core::{
    config::{
        options::TraceOption,
        plan::CostBasis,
        settings::{TraceClock, Tracer},
    },
    probe::overhead::Costs,
};

/// What is being subtracted.
#[derive(Clone, Copy, Default)]
// There are few, and a box would make reading one fallible.
#[allow(clippy::large_enum_variant)]
pub(crate) enum Overhead {
    /// The option is off, or the tracer takes no durations.
    #[default]
    NotSubtracted,
    /// It could not be measured.
    Unknown,
    Subtracted(Costs),
}

impl Overhead {
    pub(crate) fn costs(self) -> Option<Costs> {
        match self {
            Self::Subtracted(costs) => Some(costs),
            Self::NotSubtracted | Self::Unknown => None,
        }
    }
}

#[derive(Default)]
pub(super) struct State {
    overhead: Overhead,
    /// What `overhead` was measured under.
    basis: Option<CostBasis>,
    /// The sum of all instances' [`Activity::calibration_load`](crate::global::Activity) then.
    calibration_load: usize,
    /// What `function_graph` has cost since which times, which a snapshot still needs under another
    /// tracer; and the clock of those times.
    of_graph: Option<(Costs, TraceClock)>,
}

impl Instance {
    pub(crate) fn overhead(&self) -> Overhead {
        self.status.lock().overhead.overhead
    }

    /// What is subtracted from the durations that `author` has put in a buffer.
    pub(crate) fn overhead_of(&self, author: Tracer) -> Overhead {
        let status = self.status.lock();
        let is_on = status.config.options.has(TraceOption::SubtractOverhead);
        match status.overhead.of_graph {
            _ if author == status.config.current_tracer => status.overhead.overhead,
            Some((costs, _)) if is_on && author == Tracer::FunctionGraph => {
                Overhead::Subtracted(costs)
            }
            _ => Overhead::NotSubtracted,
        }
    }

    pub(crate) fn recalibrate_if_needed(&self) {
        self.update_calibration(&mut self.control.lock());
    }

    /// Calibrates if the plan calls for that, or if another instance has left the calibration's site,
    /// since its share of each call would still be subtracted. What an instance adds by coming later
    /// is left in, like the time of its callbacks. A failure goes to `error_log`.
    pub(super) fn update_calibration(&self, control: &mut Control) {
        let (basis, load, now) = (
            control.plan.calibration,
            self.global.calibration_load(),
            self.recorder.now(),
        );
        let (old_basis, old_load, was_subtracted) = {
            let state = &self.status.lock().overhead;
            (
                state.basis,
                state.calibration_load,
                state.overhead.costs().is_some(),
            )
        };
        if basis == old_basis && (basis.is_none() || load >= old_load) {
            return;
        }

        let measured = basis
            .map(|basis| self.calibrate(control, basis.flags))
            .transpose()
            .map(|measured| measured.filter(|_| basis.is_some_and(|it| it.is_subtracted)));
        if let Err(failure) = measured {
            self.log_error(TraceOption::SubtractOverhead.name(), failure, b"1");
            if basis == old_basis {
                // The old figures are close, and another instance's end must not reset this one.
                return;
            }
        }
        self.recorder
            .cost
            .set(measured.ok().flatten().unwrap_or_default());

        let (tracer, clock) = (control.tracer(), control.settings.config.trace_clock);
        let load = load.max(self.global.calibration_load());
        let mut status = self.status.lock();
        let state = &mut status.overhead;
        let history = state
            .of_graph
            .filter(|it| tracer == Tracer::FunctionGraph && it.1 == clock);
        state.overhead = match (measured, history) {
            (Err(_), _) => Overhead::Unknown,
            (Ok(None), _) => Overhead::NotSubtracted,
            (Ok(Some(calibration)), None) => Overhead::Subtracted(Costs::new(calibration)),
            (Ok(Some(calibration)), Some((mut costs, _))) => {
                costs.change(now, calibration);
                Overhead::Subtracted(costs)
            }
        };
        (state.basis, state.calibration_load) = (basis, load);
        match tracer {
            Tracer::FunctionGraph => {
                state.of_graph = state.overhead.costs().map(|costs| (costs, clock))
            }
            Tracer::CallGraph => control.call_graph.overhead = state.overhead,
            _ => {}
        }
        drop(status);

        // The call graph's sums must not mix times with and without the cost of tracing.
        let is_first = old_basis.is_none_or(|old| old.tracer != Tracer::CallGraph);
        if tracer == Tracer::CallGraph
            && (is_first || was_subtracted != matches!(measured, Ok(Some(_))))
        {
            self.reset_call_graph_or_log(control);
        }
    }
}
