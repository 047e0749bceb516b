// SPDX-License-Identifier: GPL-2.0-only

//! The tracer that takes the real one's place during a calibration.

use crate::{
    buffers::{Buffers, Cpus, Role},
    recorder::{GraphRules, Reasons, Recorder, TaskList, TaskLists},
    session::{following::Sizes, tiers, Control, Session},
    storage::{enomem, Kernel, List},
    tracers::{GraphTracer, Purpose},
};
use core::sync::atomic::Ordering;
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    config::conditions::Conditions,
    probe::{overhead::Calibration, site_set::SiteSet},
    read::{
        call_graph::{Label, MergedGraph},
        trace_iter::{LineKind, TraceIterator},
    },
};
use rftrace_ffi::{
    calibration::Calls,
    cpu,
    fgraph::Registration,
    pinned::Pinned,
    tasks::{Cgroup, PidNamespace},
};
use rftrace_format::{
    address::function_id,
    cost::{Cost, FRACTION_BITS},
    storage::List as _,
    tree::Step,
};

/// Holds a round in which each call is a kept tree, with arguments and a summary.
const BUFFER_KB: u64 = 256;
const SIZES: Sizes = Sizes {
    // Ample, since a collision in its table would be measured too.
    call_graph_kb: 256,
    // Ample too, so that no tree is folded.
    in_flight_kb: 512,
};

/// The sites of the two functions that a round calls.
#[derive(Clone, Copy)]
pub(super) struct Probes {
    pub(super) outer: u64,
    pub(super) inner: u64,
}

/// What becomes of a round's inner calls.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Round {
    /// They are traced, inside the outer one.
    Nested,
    /// The same, in a task that has calls from before the trace.
    Backfilled,
    /// The same, above a frame that the tracer does not count.
    Stacked,
    /// `tracing_thresh` drops them.
    TooQuick,
    /// There is no outer one, and each is a root.
    Outermost,
    /// The same, and `capture` keeps none.
    Discarded,
    /// `max_graph_depth` turns them away.
    TooDeep,
    /// The outer one is in `set_graph_notrace`.
    Hidden,
    /// They are in it themselves.
    Notrace,
    /// In their place, overhead records are written.
    OverheadRecords,
}

impl Round {
    fn is_nested(self) -> bool {
        !matches!(self, Self::Outermost | Self::Discarded)
    }
}

pub(super) struct StandIn {
    recorder: Arc<Recorder>,
    buffers: Buffers,
    purpose: Option<Purpose>,
    tracer: GraphTracer,
    probes: Probes,
    has_roots: bool,
    /// The inner calls' time in its profile so far: the outermost, and the nested.
    profiled: [u64; 2],
    /// The root, and the member of `set_graph_notrace`, that its recorder has.
    rules: Option<(u64, Option<u64>)>,
}

impl StandIn {
    /// Has filters of the same kinds as the session's, which all let the running task's calls pass.
    pub(super) fn new(
        session: &Session,
        control: &Control,
        reasons: Reasons,
        probes: Probes,
    ) -> Result<Self> {
        let (recorder, buffers) = Recorder::new(BUFFER_KB)?;
        recorder.gate.set(reasons, true);
        // With a cost above zero the stand-in writes a stacked call's overhead records, so they are timed.
        let stacked_call = Cost {
            inside: 1,
            outside: 1,
        };
        recorder.cost.set(Calibration {
            stacked_call,
            ..Calibration::default()
        });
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
        let heat = reasons
            .has(Reasons::HEAT)
            .then(tiers::new_heat)
            .transpose()?;
        let namespace = Arc::new(PidNamespace::of_caller(), GFP_KERNEL)?;
        cpu::while_settled(|settled| {
            recorder.task_lists.replace(lists, settled);
            recorder.cgroup.replace(cgroup, settled);
            recorder.heat.replace(heat, settled);
            recorder.sched_records.replace(Some(namespace), settled);
            // These are large, and a tracer whose calls cost nothing leaves them as they are.
            recorder.sleep.replace(control.sleep.clone(), settled);
            let clocks = control.tracing_clocks.clone();
            recorder.tracing_clocks.replace(clocks, settled);
        });

        let purpose = SIZES.new_purpose(control.tracer)?;
        let following = session.new_following(&recorder, purpose.clone(), SIZES)?;
        Ok(Self {
            tracer: GraphTracer::new(recorder.clone(), following),
            recorder,
            buffers,
            purpose,
            probes,
            has_roots: control.functions.has_roots(),
            profiled: [0; 2],
            rules: None,
        })
    }

    /// Takes on the settings under which the inner calls fare as `round` says.
    pub(super) fn prepare(&mut self, round: Round) -> Result {
        let (recorder, Probes { outer, inner }) = (&*self.recorder, self.probes);
        let mut frames = 0;
        Pinned::run(|cpu| frames = cpu.task().frames());
        let max_depth = match round {
            // `function_graph` counts the frames that the task has already.
            Round::TooDeep if self.purpose.is_none() => frames + 1,
            Round::TooDeep => 1,
            _ if recorder.gate.has(Reasons::DEPTH_LIMIT) => u32::MAX,
            _ => 0,
        };
        recorder.max_depth.store(max_depth, Ordering::Relaxed);
        let threshold = if round == Round::TooQuick {
            u64::MAX
        } else {
            0
        };
        recorder.threshold_ns.store(threshold, Ordering::Relaxed);

        if matches!(self.purpose, Some(Purpose::Capture(_))) {
            let share = || Arc::new(Conditions::keeping_all(), GFP_KERNEL);
            let conditions = (round != Round::Discarded).then(share).transpose()?;
            cpu::while_settled(|settled| recorder.capture.conditions.replace(conditions, settled));
        }

        let root = if round.is_nested() { outer } else { inner };
        let notrace = match round {
            Round::Hidden => Some(outer),
            Round::Notrace => Some(inner),
            _ => None,
        };
        let has_rules = recorder.gate.has(Reasons::GRAPH_RULES) || notrace.is_some();
        if has_rules && self.rules.replace((root, notrace)) != Some((root, notrace)) {
            let roots = self.has_roots.then(|| SiteSet::new(&[root]));
            let rules = GraphRules {
                roots: roots.transpose().map_err(enomem)?,
                muted: SiteSet::new(notrace.as_slice()).map_err(enomem)?,
            };
            let rules = Some(Arc::new(rules, GFP_KERNEL)?);
            cpu::while_settled(|settled| recorder.graph_rules.replace(rules, settled));
        }
        Ok(())
    }

    /// The nanoseconds of one round.
    pub(super) fn time_calls(
        &self,
        registration: &Registration<GraphTracer>,
        round: Round,
        count: u32,
    ) -> Result<u64> {
        let word = |frames| self.tracer.word_for(frames, round == Round::Backfilled);
        let calls = Calls {
            count,
            is_nested: round.is_nested(),
            is_stacked: round == Round::Stacked,
        };
        registration.time_stand_in(self.tracer.clone(), word, calls)
    }

    pub(super) fn time_overhead_records(&self, count: u32) -> u64 {
        let (recorder, mut elapsed) = (&*self.recorder, 0);
        Pinned::run(|cpu| {
            let (reasons, start) = (recorder.gate.get(), recorder.clock().now());
            for _ in 0..count {
                recorder.add_unrecorded_cost(cpu, 1 << FRACTION_BITS);
                recorder.flush_unrecorded_cost(reasons, cpu);
            }
            elapsed = recorder.clock().now().saturating_sub(start);
        });
        elapsed
    }

    /// The sum of the durations that it has given to the latest round's inner calls.
    pub(super) fn take_recorded(&mut self, round: Round) -> Result<u64> {
        if let Some(Purpose::CallGraph(profile)) = &self.purpose {
            let mut graph = MergedGraph::<Kernel>::default();
            cpu::possible()
                .try_for_each(|cpu| graph.add(profile, cpu))
                .map_err(enomem)?;
            let (lines, depth) = (graph.tree(false).map_err(enomem)?, round.is_nested());
            let inner = lines.iter().filter(|line| {
                let is_inner = matches!(line.label, Label::Function(it, _) if it == function_id(self.probes.inner));
 is_inner && line.depth == u32::from(depth)
            });
            let sum = inner.map(|line| line.figures.own).sum();
            let earlier = core::mem::replace(&mut self.profiled[usize::from(depth)], sum);
            return Ok(sum.saturating_sub(earlier));
        }
        let mut lanes = List::default();
        for buffer in self.buffers.of(Role::Live, Cpus::ALL) {
            let lane = buffer.lane(self.recorder.now())?;
            lanes.try_push(lane).map_err(enomem)?;
        }
        let mut timeline = TraceIterator::<Kernel, _>::new(lanes, true).map_err(enomem)?;
        let (inner, mut sum) = (function_id(self.probes.inner), 0);
        while timeline.advance(u64::MAX).map_err(enomem)? {
            sum += match timeline.row().kind {
                LineKind::Leaf(call, outcome) | LineKind::Close { call, outcome, .. }
                    if call.function == inner =>
                {
                    outcome.duration.unwrap_or(0)
                }
                LineKind::Captured(Step::Leaf(call), _) if call.function == inner => call.duration,
                _ => 0,
            };
        }
        self.buffers.clear(Role::Live, Cpus::ALL, &self.recorder);
        Ok(sum)
    }
}
