// SPDX-License-Identifier: GPL-2.0-only

//! `subtract-overhead`: measuring what a traced call costs under the settings in force.
//!
//! A twin of the tracer, with buffers of its own, stands in for it on one CPU while that makes some
//! empty calls. So the very same code is timed, and the trace neither shows nor loses anything.

use super::{following::Sizes, Control, Session};
use crate::{
    buffers::{Buffers, Cpus, Role},
    failure::Failure,
    functions,
    recorder::{GraphRules, Reasons, Recorder, Sleep, TaskList, TaskLists},
    storage::{enomem, Kernel, List},
    tracers::{Attachment, GraphTracer, Purpose, Tracer},
};
use core::sync::atomic::Ordering;
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    conditions::Conditions,
    input::Refusal,
    options::Switch,
    overhead::{Cost, Costs},
    profile::Graph,
    site_set::SiteSet,
    storage::List as _,
    timeline::{RowKind, Timeline},
    tree::Step,
};
use rftrace_ffi::{
    cpu, fgraph::Registration, ftrace::Sites, pinned::Pinned, tasks::Cgroup, yardstick,
};

/// A whole number of the ring's blocks, since starting one costs extra.
const CALLS: u32 = 4 * 251;

/// The median of these counts. One more before them warms the caches.
const ROUNDS: usize = 5;

const TWIN_BUFFER_KB: u64 = 128;
const TWIN_SIZES: Sizes = Sizes {
    // Ample, since a collision in its table would be measured too.
    call_graph_kb: 256,
    in_flight_kb: 128,
};

/// What is being subtracted.
#[derive(Clone, Copy, Default)]
pub(crate) enum Overhead {
    /// The option is off, or the tracer takes no durations.
    #[default]
    Kept,
    /// `function_graph` records too few calls to tell.
    Hidden,
    /// It could not be measured.
    Unknown,
    Subtracted(Costs),
}

#[derive(Default)]
pub(super) struct State {
    pub(super) overhead: Overhead,
    /// The tracer and the settings that it is about.
    basis: Option<(Tracer, Reasons)>,
    /// What was subtracted from the call graph, which outlasts its tracer.
    of_profile: Overhead,
}

/// The nanoseconds that a round takes, at the least. Measured before anything is traced.
pub(super) fn untraced_round() -> u64 {
    (0..ROUNDS)
        .map(|_| yardstick::time(CALLS))
        .min()
        .unwrap_or(0)
}

impl Session {
    pub(crate) fn overhead(&self) -> Overhead {
        self.overhead.lock().overhead
    }

    pub(crate) fn profile_overhead(&self) -> Overhead {
        self.overhead.lock().of_profile
    }

    /// Measures again if a change of settings calls for that. A failure goes to `error_log`.
    pub(crate) fn review_overhead(&self) {
        // Most writes must not wait for `control`.
        let is_wanted = || self.style().options.has(Switch::SubtractOverhead);
        if !is_wanted() && self.overhead.lock().basis.is_none() {
            return;
        }
        let (mut control, now) = (self.control.lock(), self.recorder.now());
        let (tracer, reasons) = (control.tracer, self.recorder.gate.get().that_cost());
        let is_running = matches!(control.attachment, Some(Attachment::Graph { .. }))
            && control.functions.traced().sites().is_some();
        let basis = (is_wanted() && tracer.takes_durations()).then_some((tracer, reasons));
        let (old_basis, old) = {
            let state = self.overhead.lock();
            (state.basis, state.overhead)
        };
        if basis == old_basis || (basis.is_some() && !is_running) {
            return;
        }
        let continues = old_basis.is_some_and(|(old_tracer, old_reasons)| {
            old_tracer == tracer
                && old_reasons.has(Reasons::MONOTONIC) == reasons.has(Reasons::MONOTONIC)
        });
        let mut cost = Cost::default();
        let overhead = match basis {
            None => Overhead::Kept,
            Some(_) if tracer == Tracer::Graph && reasons.has(Reasons::THRESHOLD) => {
                Overhead::Hidden
            }
            Some(_) => match self.measure(&mut control, reasons) {
                Ok(measured) => {
                    cost = measured;
                    Overhead::Subtracted(match old {
                        Overhead::Subtracted(mut costs) if continues => {
                            costs.change(now, cost);
                            costs
                        }
                        _ => Costs::new(cost),
                    })
                }
                Err(failure) => {
                    self.refuse(Switch::SubtractOverhead.name(), failure, b"1");
                    Overhead::Unknown
                }
            },
        };
        self.recorder.cost.set(cost);
        let mut state = self.overhead.lock();
        (state.overhead, state.basis) = (overhead, basis);
        if tracer != Tracer::CallGraph {
            return;
        }
        state.of_profile = overhead;
        drop(state);
        // Its sums must not mix the two kinds of time.
        let subtracts = |overhead| matches!(overhead, Overhead::Subtracted(_));
        if !continues || subtracts(old) != subtracts(overhead) {
            if let Err(error) = self.restart_profile(&mut control) {
                self.refuse(Switch::SubtractOverhead.name(), error.into(), b"");
            }
        }
    }

    /// Notes that a new call graph has what is being subtracted now.
    pub(super) fn note_new_profile(&self) {
        let mut state = self.overhead.lock();
        state.of_profile = state.overhead;
    }

    fn measure(&self, control: &mut Control, reasons: Reasons) -> Result<Cost, Failure> {
        let site = |name| {
            functions::site_of(&self.table(), name).ok_or(Refusal::Invalid(
                "this kernel cannot trace the functions that measure the overhead",
            ))
        };
        let probes = [site(yardstick::OUTER)?, site(yardstick::INNER)?];
        let mut twin = Twin::new(self, control, reasons, probes[0])?;
        let Some(Attachment::Graph { registration, .. }) = &mut control.attachment else {
            return Err(EINVAL.into());
        };
        let Some(Sites::Only(sites)) = control.functions.traced().sites() else {
            return Ok(twin.measure(registration, self.untraced_round)?);
        };
        let missing = probes.into_iter().filter(|probe| !sites.contains(probe));
        let widened = List::try_collect(Iterator::chain(sites.iter().copied(), missing))?;
        registration.set_sites(Sites::Only(&widened))?;
        let cost = twin.measure(registration, self.untraced_round);
        // Or else the trace would show functions that the filter does not.
        let narrow =
            |registration: &mut Registration<_>| registration.set_sites(Sites::Only(sites));
        narrow(registration).or_else(|_| narrow(registration))?;
        Ok(cost?)
    }
}

struct Twin {
    recorder: Arc<Recorder>,
    buffers: Buffers,
    purpose: Option<Purpose>,
    tracer: GraphTracer,
    /// The empty calls' time in its profile so far.
    profiled: u64,
}

impl Twin {
    /// Has filters of the same kinds as the session's, which all let the running task's calls pass.
    fn new(session: &Session, control: &Control, reasons: Reasons, root: u64) -> Result<Self> {
        let (recorder, buffers) = Recorder::new(TWIN_BUFFER_KB)?;
        recorder.gate.set(reasons, true);
        recorder.max_depth.store(
            if reasons.has(Reasons::DEPTH_LIMIT) {
                u32::MAX
            } else {
                0
            },
            Ordering::Relaxed,
        );

        let has_lists = TaskList::ALL.iter().any(|list| reasons.has(list.reason()));
        let lists = has_lists.then(TaskLists::new).transpose()?;
        if let Some(lists) = &lists {
            let mut ids = (0, 0);
            Pinned::run(|cpu| ids = (cpu.task().pid(), cpu.task().tgid()));
            lists.set(TaskList::Threads, ids.0, true, &recorder.sieve);
            lists.set(TaskList::Processes, ids.1, true, &recorder.sieve);
        }
        let share_cgroup = || Ok::<_, Error>(Arc::new(Cgroup::find(b"/")?, GFP_KERNEL)?);
        let cgroup = reasons
            .has(Reasons::CGROUP)
            .then(share_cgroup)
            .transpose()?;
        let sleep = reasons
            .has(Reasons::NO_SLEEP)
            .then(|| Sleep::new(0))
            .transpose()?;
        let heat = reasons
            .has(Reasons::HEAT)
            .then(super::tiers::new_heat)
            .transpose()?;
        let share_rules = || {
            let roots = control.functions.has_roots().then(|| SiteSet::new(&[root]));
            let rules = GraphRules {
                roots: roots.transpose().map_err(enomem)?,
                muted: SiteSet::new(&[]).map_err(enomem)?,
            };
            Ok::<_, Error>(Arc::new(rules, GFP_KERNEL)?)
        };
        let rules = reasons
            .has(Reasons::GRAPH_RULES)
            .then(share_rules)
            .transpose()?;
        let conditions = Arc::new(Conditions::keeping_all(), GFP_KERNEL)?;
        cpu::while_settled(|settled| {
            recorder.task_lists.replace(lists, settled);
            recorder.cgroup.replace(cgroup, settled);
            recorder.sleep.replace(sleep, settled);
            recorder.heat.replace(heat, settled);
            recorder.graph_rules.replace(rules, settled);
            recorder
                .capture
                .conditions
                .replace(Some(conditions), settled);
        });

        let purpose = TWIN_SIZES.new_purpose(control.tracer)?;
        let following = session.new_following(&recorder, purpose.clone(), TWIN_SIZES)?;
        Ok(Self {
            tracer: GraphTracer::new(recorder.clone(), following),
            recorder,
            buffers,
            purpose,
            profiled: 0,
        })
    }

    fn measure(&mut self, registration: &Registration<GraphTracer>, untraced: u64) -> Result<Cost> {
        let mut rounds = [(0, 0); ROUNDS + 1];
        for round in &mut rounds {
            let word = |frames| self.tracer.plain_word(frames);
            let traced = registration.time_stand_in(self.tracer.clone(), word, CALLS)?;
            *round = (traced.saturating_sub(untraced), self.take_recorded()?);
        }
        let [_, rounds @ ..] = rounds;
        let median = |values: [u64; ROUNDS]| {
            let rank = |value: &&u64| values.iter().filter(|&other| other <= value).count();
            values
                .iter()
                .filter(|value| rank(value) > ROUNDS / 2)
                .min()
                .copied()
        };
        let medians = median(rounds.map(|round| round.0)).zip(median(rounds.map(|round| round.1)));
        let cost = medians.and_then(|(added, recorded)| Cost::of(CALLS.into(), added, recorded));
        cost.ok_or(ERANGE)
    }

    /// The sum of the durations that it has given to the latest round's empty calls.
    fn take_recorded(&mut self) -> Result<u64> {
        if let Some(Purpose::Profile(profile)) = &self.purpose {
            let mut graph = Graph::<Kernel>::default();
            cpu::possible()
                .try_for_each(|cpu| graph.add(profile, cpu))
                .map_err(enomem)?;
            let lines = graph.tree(false).map_err(enomem)?;
            let inner = lines.iter().find(|line| line.depth == 1).ok_or(EAGAIN)?;
            let earlier = core::mem::replace(&mut self.profiled, inner.figures.own);
            return Ok(self.profiled.saturating_sub(earlier));
        }
        let mut lanes = List::default();
        for buffer in self.buffers.of(Role::Live, Cpus::ALL) {
            lanes
                .try_push(buffer.lane(self.recorder.now())?)
                .map_err(enomem)?;
        }
        let (mut timeline, mut sum) = (Timeline::<Kernel, _>::new(lanes, true).map_err(enomem)?, 0);
        while timeline.advance(u64::MAX).map_err(enomem)? {
            sum += match timeline.row().kind {
                RowKind::Leaf(_, outcome) => outcome.duration.unwrap_or(0),
                RowKind::Captured(Step::Leaf(call), _) => call.duration,
                _ => 0,
            };
        }
        self.buffers.clear(Role::Live, Cpus::ALL, &self.recorder);
        Ok(sum)
    }
}
