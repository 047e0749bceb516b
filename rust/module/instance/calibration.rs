// SPDX-License-Identifier: GPL-2.0-only

//! Calibration: measuring what each kind of traced call costs under the settings in force.
//!
//! A stand-in for the tracer, with buffers of its own, takes its place on one CPU while that makes
//! some empty calls. So the very same code is timed, and the trace shows none of them.
//! It loses only the calls of an NMI on that CPU.

mod stand_in;

use super::{attachment::Attachment, Control, Instance};
use crate::{failure::Failure, storage::List, symbols, tracers::GraphTracer};
use kernel::prelude::*;
use rftrace_core::{
    config::{input::InputError, settings::Tracer},
    probe::{flags::TraceFlags, overhead::Calibration},
};
use rftrace_ffi::{
    cpu,
    hooks::{calibration, fgraph::Registration, ftrace::Sites},
    rcu,
};
use rftrace_format::{
    address::function_id,
    cost::{Cost, FRACTION_BITS},
    storage::List as _,
};
use stand_in::{Round, RoundSites, StandIn};

/// A whole number of the ring's blocks, since starting one costs extra.
const CALLS: u32 = 4 * 251;
/// Two short rounds, whose trees fit into `capture`'s first chunk at up to three cells a call.
const SHORT_ROUNDS: [u32; 2] = [2, 18];
/// Likewise at five, which a call with arguments, a return address and a value has.
const SHORTER_ROUNDS: [u32; 2] = [2, 10];
/// The instructions in an untraced turn of the loop.
const INSTRUCTIONS_PER_TURN: u64 = 10;
/// Three of those are the function's own.
const INSIDE_DIVISOR: u64 = 3;

/// How often each kind of call is timed.
const ROUNDS: usize = 5;

/// The nanoseconds that a round takes, at the least. Measured before anything is traced.
pub(crate) fn untraced_round() -> u64 {
    let rounds = (0..ROUNDS).map(|_| calibration::time(CALLS));
    rounds.min().unwrap_or(0)
}

impl Instance {
    pub(super) fn calibrate(
        &self,
        control: &mut Control,
        flags: TraceFlags,
    ) -> Result<Calibration, Failure> {
        let site = |name| {
            symbols::site_of(&self.table(), name).ok_or(InputError::Invalid(
                "this kernel cannot trace the functions that measure the overhead",
            ))
        };
        let round_sites = RoundSites {
            outer: site(calibration::OUTER)?,
            inner: site(calibration::INNER)?,
        };
        self.without_counting(control, [round_sites.outer, round_sites.inner], |control| {
            self.measure_at(control, flags, round_sites)
        })?
    }

    fn measure_at(
        &self,
        control: &mut Control,
        flags: TraceFlags,
        round_sites: RoundSites,
    ) -> Result<Calibration, Failure> {
        let (tracer, mut stand_in) = (
            control.tracer(),
            StandIn::new(self, control, flags, round_sites)?,
        );
        let Some(Attachment::Graph(registration)) = &mut control.attachment else {
            return Err(EINVAL.into());
        };
        let programs = control.resources.programs.as_deref();
        let mut measure = |registration: &mut Registration<GraphTracer>| {
            let mut cost = |round| self.cost_of(&mut stand_in, registration, round);
            let mut calibration = measure_all(&mut cost, tracer, flags)?;
            let instructions = u64::from(CALLS) * INSTRUCTIONS_PER_TURN;
            calibration.instruction =
                ((self.global.untraced_round << FRACTION_BITS) / instructions) as u32;
            if tracer == Tracer::Capture {
                // Spread over all calls, the cost of new chunks would shorten small trees.
                let within_chunk =
                    self.cost_within_chunk(&mut stand_in, registration, Round::Nested)?;
                if let Some(share) = calibration.call.whole().checked_sub(within_chunk.whole()) {
                    (calibration.call, calibration.chunk_share) = (within_chunk, share as u32);
                }
            }
            if let Some(real) = programs {
                // The trampoline would keep the inner calls on the fast path in spite of their program.
                registration.set_programs(Iterator::chain(real.sites(), [round_sites.inner]));
                let measured = self.add_programs(&mut stand_in, registration, tracer, calibration);
                registration.set_programs(real.sites());
                calibration = measured?;
            }
            if let (Some(counters), Some(own)) =
                (&control.resources.hot_counters, stand_in.hot_counters())
            {
                counters.calibrate(own, function_id(round_sites.inner), calibration.call);
            }
            Ok::<_, Error>(calibration)
        };
        let Some(Sites::Only(sites)) = self.sites_for(tracer, &control.selection) else {
            return Ok(measure(registration)?);
        };

        let missing =
            [round_sites.outer, round_sites.inner].map(|it| (!sites.contains(&it)).then_some(it));
        if missing == [None; 2] {
            return Ok(measure(registration)?);
        }
        let widened = Iterator::chain(sites.iter().copied(), missing.into_iter().flatten());
        let widened = List::try_collect(widened)?;
        self.recorder.calibration_sites.set(missing);
        self.recorder.flags.set(TraceFlags::CALIBRATING, true);
        let measured = registration
            .set_sites(Sites::Only(&widened))
            .and_then(|()| measure(registration));
        let mut narrow = || registration.set_sites(Sites::Only(sites));
        narrow().or_else(|_| narrow())?;
        cpu::with_read_lock(rcu::wait_for_callbacks);
        // While the extra sites are patched, the flag keeps their calls out of the trace.
        self.recorder.flags.set(TraceFlags::CALIBRATING, false);
        Ok(measured?)
    }

    /// `plain`, with what fetch programs add to it.
    fn add_programs(
        &self,
        stand_in: &mut StandIn,
        registration: &Registration<GraphTracer>,
        tracer: Tracer,
        plain: Calibration,
    ) -> Result<Calibration> {
        let added = |with: Cost, without: u64| with.whole().saturating_sub(without) as u32;
        let fetched = match tracer {
            Tracer::Capture => self.cost_within_chunk(stand_in, registration, Round::Fetched)?,
            _ => self.cost_of(stand_in, registration, Round::Fetched)?,
        };
        let hidden = if stand_in.has(TraceFlags::GRAPH_NOTRACE) {
            self.cost_of(stand_in, registration, Round::FalseCondition)?
        } else {
            Cost::default()
        };
        let has_threshold = tracer == Tracer::FunctionGraph && stand_in.has(TraceFlags::THRESHOLD);
        let whole = added(fetched, plain.of_call(has_threshold).whole());
        // `function_graph` would need a second overhead record for the part inside the call.
        let fetch_inside = match tracer {
            Tracer::Capture => fetched.inside.saturating_sub(plain.call.inside).min(whole),
            _ => 0,
        };
        Ok(Calibration {
            // Zero would keep the programs from timing themselves.
            fetch: (whole - fetch_inside).max(1),
            fetch_inside,
            false_condition: added(hidden, plain.notrace_call.into()),
            ..plain
        })
    }

    /// The cost of a call that needs no new chunk, from the difference of two short rounds.
    fn cost_within_chunk(
        &self,
        stand_in: &mut StandIn,
        registration: &Registration<GraphTracer>,
        round: Round,
    ) -> Result<Cost> {
        stand_in.prepare(round)?;
        let has_many_cells = round == Round::Fetched
            || (stand_in.has(TraceFlags::GRAPH_ARGUMENTS)
                && stand_in.has(TraceFlags::RETURN_ADDRESSES));
        let [few, more] = if has_many_cells {
            SHORTER_ROUNDS
        } else {
            SHORT_ROUNDS
        };
        let self_timed = stand_in.time_program(more - few);
        let mut measure = |calls| {
            least(|| {
                let traced = stand_in.time_calls(registration, round, calls)?;
                Ok((traced, stand_in.take_recorded(round)?))
            })
        };
        let (few_took, more_took, calls) = (measure(few)?, measure(more)?, u64::from(more - few));
        let untraced = self.global.untraced_round * calls / u64::from(CALLS);
        let added = more_took
            .0
            .saturating_sub(few_took.0 + untraced + self_timed);
        let recorded = more_took
            .1
            .saturating_sub(few_took.1 + untraced / INSIDE_DIVISOR);
        Cost::of(calls, added, recorded).ok_or(ERANGE)
    }

    fn cost_of(
        &self,
        stand_in: &mut StandIn,
        registration: &Registration<GraphTracer>,
        round: Round,
    ) -> Result<Cost> {
        stand_in.prepare(round)?;
        let self_timed = stand_in.time_program(CALLS);
        let (added, recorded) = least(|| {
            if round == Round::OverheadRecords {
                return Ok((stand_in.time_overhead_records(CALLS), 0));
            }
            let traced = stand_in.time_calls(registration, round, CALLS)?;
            let added = traced.saturating_sub(self.global.untraced_round + self_timed);
            let recorded = stand_in.take_recorded(round)?;
            Ok((
                added,
                recorded.saturating_sub(self.global.untraced_round / INSIDE_DIVISOR),
            ))
        })?;
        Cost::of(CALLS.into(), added, recorded).ok_or(ERANGE)
    }
}

/// Measures just the kinds of call that the settings allow.
fn measure_all(
    cost: &mut impl FnMut(Round) -> Result<Cost>,
    tracer: Tracer,
    flags: TraceFlags,
) -> Result<Calibration> {
    let (is_graph, recorded) = (tracer == Tracer::FunctionGraph, cost(Round::Nested)?);
    let (call, slow_call) = match tracer {
        Tracer::FunctionGraph if flags.has(TraceFlags::THRESHOLD) => (
            recorded.with_whole_of(cost(Round::BelowThreshold)?),
            recorded,
        ),
        Tracer::FunctionGraph if flags.has(TraceFlags::BACKFILL) => {
            (recorded, cost(Round::Backfilled)?)
        }
        Tracer::FunctionGraph => (recorded, recorded),
        // Only a tree that is kept shows its duration, and few are.
        Tracer::Capture => {
            let kept = cost(Round::Outermost)?;
            (recorded, kept.with_whole_of(cost(Round::Discarded)?))
        }
        _ => (recorded, cost(Round::Outermost)?),
    };
    let stacked_call = if is_graph && !flags.has(TraceFlags::THRESHOLD) {
        cost(Round::Stacked)?
    } else {
        Cost::default()
    };
    let outermost_inside = if is_graph {
        0
    } else {
        cost(Round::FastOutermost)?.inside
    };
    let mut whole_if = |is_needed: bool, round| {
        if is_needed {
            cost(round).map(|cost| cost.inside.saturating_add(cost.outside))
        } else {
            Ok(0)
        }
    };
    let hides = flags.has(TraceFlags::GRAPH_NOTRACE | TraceFlags::NO_IRQS);
    let writes_overhead = is_graph && flags.has(TraceFlags::HIDE_CALLS | TraceFlags::THRESHOLD);
    Ok(Calibration {
        call,
        slow_call,
        outermost_inside,
        stacked_call,
        too_deep: whole_if(flags.has(TraceFlags::DEPTH_LIMIT), Round::TooDeep)?,
        hidden: whole_if(hides, Round::Hidden)?,
        notrace_call: whole_if(flags.has(TraceFlags::GRAPH_NOTRACE), Round::Notrace)?,
        overhead_record: whole_if(writes_overhead, Round::OverheadRecords)?,
        ..Calibration::default()
    })
}

/// The least of each of a round's two figures. A hypervisor or a sibling thread can only add time, and
/// a cost that is too high would wipe out short calls' durations.
fn least(mut round: impl FnMut() -> Result<(u64, u64)>) -> Result<(u64, u64)> {
    // The first round warms the caches.
    round()?;
    (0..ROUNDS).try_fold((u64::MAX, u64::MAX), |least, _| {
        let (added, recorded) = round()?;
        Ok((least.0.min(added), least.1.min(recorded)))
    })
}
