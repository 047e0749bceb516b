// SPDX-License-Identifier: GPL-2.0-only

//! The tracer that takes the real one's place during a calibration.

use super::ROUNDS;
use crate::{
    instance::{
        apply::provide,
        buffers::{Buffers, Cpus, Role},
        shadow_stacks, tiers, Control, Instance,
    },
    recorder::{self, BoundPrograms, GraphFilters, Recorder, Resources, TaskLists, TaskNames},
    storage::{enomem, Kernel, List},
    tracers::{Consumer, GraphTracer},
};
use core::{slice, sync::atomic::Ordering};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    config::{
        conditions::Conditions,
        settings::{Config, TaskList},
    },
    probe::{flags::TraceFlags, overhead::Calibration},
    read::{
        call_graph::{Label, MergedGraph},
        trace_iter::{LineKind, TraceIterator},
    },
};
use rftrace_ffi::{
    context::PreemptDisabled,
    cpu,
    hooks::{calibration::Calls, fgraph::Registration},
    tasks::{Cgroup, PidNamespace},
};
use rftrace_format::{
    address::function_id,
    cost::{Cost, FRACTION_BITS},
    fetch::{Instruction, Source, INSTRUCTION_BYTES},
    storage::List as _,
    tree::Step,
};

/// Holds a round in which each call is a kept tree, with arguments and a summary.
const BUFFER_KB: u64 = 256;
/// With fetch programs, a round's one tree can be larger than that allows.
const FETCH_BUFFER_KB: u64 = 2 * BUFFER_KB;
/// Ample, since a collision in the call graph's table would be measured too.
const CALL_GRAPH_KB: u64 = 256;
/// Ample too, so that no tree is folded.
const IN_FLIGHT_KB: u64 = 512;

/// The sites of the two functions that a round calls.
#[derive(Clone, Copy)]
pub(super) struct RoundSites {
    pub(super) outer: u64,
    pub(super) inner: u64,
}

type Code = [[u8; INSTRUCTION_BYTES]; 2];

/// What becomes of a round's inner calls.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Round {
    /// They are traced, inside the outer one.
    Nested,
    /// The same, in a task that has calls from before the trace.
    Backfilled,
    /// The same, above a frame that the tracer does not count.
    Stacked,
    /// The same, each with a fetch program that records a number.
    Fetched,
    /// A fetch program hides them.
    FalseCondition,
    /// `tracing_thresh` drops them.
    BelowThreshold,
    /// There is no outer one, and each is a root that takes the slow path.
    Outermost,
    /// The same, and `capture` keeps none.
    Discarded,
    /// Each is a root that takes the fast path, if the settings allow that.
    FastOutermost,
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
    /// The inner function's fetch program.
    fn program(self) -> Option<Code> {
        let last = match self {
            Self::Fetched => Instruction::EmitInteger(1),
            Self::FalseCondition => Instruction::Require,
            _ => return None,
        };
        Some([Instruction::Set(Source::Constant, 0), last].map(|it| it.encode(0)))
    }

    fn is_nested(self) -> bool {
        !matches!(
            self,
            Self::Outermost | Self::Discarded | Self::FastOutermost
        )
    }

    /// Under `nofuncgraph-irqs` alone, a fast path would not see that the outer call hides the rest.
    fn is_slow(self) -> bool {
        matches!(
            self,
            Self::Backfilled | Self::Outermost | Self::Discarded | Self::Hidden
        )
    }
}

pub(super) struct StandIn {
    recorder: Arc<Recorder>,
    buffers: Buffers,
    resources: Resources,
    consumer: Option<Consumer>,
    tracer: GraphTracer,
    round_sites: RoundSites,
    has_roots: bool,
    /// The inner calls' time in its call graph so far: the outermost, and the nested.
    call_graph_time: [u64; 2],
    /// The root, and the member of `set_graph_notrace`, that its recorder has.
    filters: Option<(u64, Option<u64>)>,
    /// The inner function's fetch program in `resources`.
    program: Option<Code>,
}

impl StandIn {
    /// Has filters of the same kinds as the instance's, which all let the running task's calls pass.
    pub(super) fn new(
        instance: &Instance,
        control: &Control,
        flags: TraceFlags,
        round_sites: RoundSites,
    ) -> Result<Self> {
        let size = if flags.has(TraceFlags::FETCH) {
            FETCH_BUFFER_KB
        } else {
            BUFFER_KB
        };
        let (recorder, buffers) = Recorder::new(&instance.global, instance.recorder.slot, size)?;
        recorder.flags.set(flags, true);
        // With a cost above zero the stand-in writes the overhead records of a stacked call and
        // of a fetch program, so they are timed.
        let stacked_call = Cost {
            inside: 1,
            outside: 1,
        };
        recorder.cost.set(Calibration {
            stacked_call,
            fetch: 1,
            false_condition: 1,
            ..Calibration::default()
        });
        let has = |flag| flags.has(flag);
        let own_lists = || {
            let (lists, mut ids) = (TaskLists::new()?, (0, 0));
            PreemptDisabled::run(|cpu| ids = (cpu.task().pid(), cpu.task().tgid()));
            lists.set(TaskList::Threads, ids.0, true, &recorder);
            lists.set(TaskList::Processes, ids.1, true, &recorder);
            Ok(lists)
        };
        let real = &control.resources;
        let resources = Resources {
            task_lists: provide(control.plan.needs_task_lists, None, own_lists)?,
            cgroup: provide(real.cgroup.is_some(), None, || Cgroup::find(b"/"))?,
            task_names: provide(real.task_names.is_some(), None, || TaskNames::new(b"*"))?,
            masked_cpus: provide(has(TraceFlags::CPU_MASK), None, || recorder::cpu_set(0..0))?,
            hot_counters: provide(has(TraceFlags::MUTING), None, tiers::new_counters)?,
            sched_namespace: Some(Arc::new(PidNamespace::of_caller(), GFP_KERNEL)?),
            // These are shared because they are large. Only the calibrating task's own entry changes.
            sleep_clocks: real.sleep_clocks.clone(),
            tracing_clocks: real.tracing_clocks.clone(),
            ..Resources::default()
        };

        let config = Config {
            call_graph_size_kb: CALL_GRAPH_KB,
            in_flight_size_kb: IN_FLIGHT_KB,
            ..control.settings.config
        };
        let consumer = shadow_stacks::new_consumer(&config)?;
        let stacks = instance.new_shadow_stacks(&recorder, consumer.clone(), &config)?;
        Ok(Self {
            tracer: GraphTracer::new(recorder.clone(), instance.global.new_generation(), stacks),
            recorder,
            buffers,
            resources,
            consumer,
            round_sites,
            has_roots: control.selection.graph_function.is_some(),
            call_graph_time: [0; 2],
            filters: None,
            program: None,
        })
    }

    /// Takes on the settings under which the inner calls fare as `round` says.
    pub(super) fn prepare(&mut self, round: Round) -> Result {
        let (recorder, RoundSites { outer, inner }) = (&*self.recorder, self.round_sites);
        let mut frames = 0;
        PreemptDisabled::run(|cpu| frames = cpu.task().frames());
        let max_depth = match round {
            // `function_graph` counts the frames that the task has already.
            Round::TooDeep if self.consumer.is_none() => frames + 1,
            Round::TooDeep => 1,
            _ if recorder.flags.has(TraceFlags::DEPTH_LIMIT) => u32::MAX,
            _ => 0,
        };
        recorder.max_depth.store(max_depth, Ordering::Relaxed);
        let threshold = if round == Round::BelowThreshold {
            u64::MAX
        } else {
            0
        };
        recorder.threshold_ns.store(threshold, Ordering::Relaxed);

        if matches!(self.consumer, Some(Consumer::Capture(_))) {
            let share = || Arc::new(Conditions::keeping_all(), GFP_KERNEL);
            self.resources.conditions = (round != Round::Discarded).then(share).transpose()?;
        }

        let root = if round.is_nested() { outer } else { inner };
        let notrace = match round {
            Round::Hidden => Some(outer),
            Round::Notrace => Some(inner),
            _ => None,
        };
        let has_filters = recorder.flags.has(TraceFlags::GRAPH_FILTERS) || notrace.is_some();
        if has_filters && self.filters.replace((root, notrace)) != Some((root, notrace)) {
            let roots = self.has_roots.then_some(slice::from_ref(&root));
            self.resources.graph_filters = Some(GraphFilters::new(roots, notrace.as_slice())?);
        }
        let code = round.program();
        let is_stale = self.resources.programs.is_none() || self.program != code;
        if recorder.flags.has(TraceFlags::FETCH) && is_stale {
            self.program = code;
            let programs = BoundPrograms::single(inner, code.as_ref().map(|it| it.as_flattened()))?;
            self.resources.programs = Some(Arc::new(programs, GFP_KERNEL)?);
        }
        recorder.rcu.publish(&self.resources);
        Ok(())
    }

    /// Its own, if it is muting.
    pub(super) fn hot_counters(&self) -> Option<&recorder::HotCounters> {
        self.resources.hot_counters.as_deref()
    }

    /// The nanoseconds of one round.
    pub(super) fn time_calls(
        &self,
        registration: &Registration<GraphTracer>,
        round: Round,
        count: u32,
    ) -> Result<u64> {
        let var_for = |frames| self.tracer.task_var_for(frames, round.is_slow());
        let calls = Calls {
            count,
            is_nested: round.is_nested(),
            has_foreign_frames: round == Round::Stacked,
        };
        registration.time_stand_in(&self.tracer, &self.recorder, var_for, calls)
    }

    pub(super) fn time_overhead_records(&self, count: u32) -> u64 {
        let (recorder, mut elapsed) = (&*self.recorder, 0);
        PreemptDisabled::run(|cpu| {
            let (flags, start) = (recorder.flags.get(), recorder.clock().now());
            for _ in 0..count {
                recorder.add_unrecorded_cost(cpu, 1 << FRACTION_BITS);
                recorder.flush_unrecorded_cost(flags, cpu);
            }
            elapsed = recorder.clock().now().saturating_sub(start);
        });
        elapsed
    }

    pub(super) fn has(&self, flag: TraceFlags) -> bool {
        self.recorder.flags.has(flag)
    }

    /// The nanoseconds that so many runs of the inner function's program, if it has one, measure for
    /// themselves at the least.
    pub(super) fn time_program(&self, count: u32) -> u64 {
        let (recorder, inner, mut least) = (&*self.recorder, self.round_sites.inner, None);
        PreemptDisabled::run(|cpu| {
            least = (0..ROUNDS)
                .map(|_| recorder.fetch(cpu, inner, None, false).cost)
                .min();
        });
        u64::from(least.unwrap_or(0) >> FRACTION_BITS) * u64::from(count)
    }

    /// The sum of the durations that it has given to the latest round's inner calls.
    pub(super) fn take_recorded(&mut self, round: Round) -> Result<u64> {
        if let Some(Consumer::CallGraph(call_graph)) = &self.consumer {
            let mut graph = MergedGraph::<Kernel>::default();
            cpu::possible()
                .try_for_each(|cpu| graph.add(call_graph, cpu))
                .map_err(enomem)?;
            let (lines, depth) = (graph.tree(false).map_err(enomem)?, round.is_nested());
            let inner = lines.iter().filter(|line| {
                let is_inner = matches!(line.label, Label::Function(it, _) if it == function_id(self.round_sites.inner));
 is_inner && line.depth == u32::from(depth)
            });
            let sum = inner.map(|line| line.figures.own).sum();
            let earlier = core::mem::replace(&mut self.call_graph_time[usize::from(depth)], sum);
            return Ok(sum.saturating_sub(earlier));
        }
        let mut iters = List::default();
        for buffer in self.buffers.of(Role::Live, Cpus::ALL) {
            let iter = buffer.iter(self.recorder.now())?;
            iters.try_push(iter).map_err(enomem)?;
        }
        let mut events = TraceIterator::<Kernel, _>::new(iters, true).map_err(enomem)?;
        let (inner, mut sum) = (function_id(self.round_sites.inner), 0);
        while events.advance(u64::MAX).map_err(enomem)? {
            sum += match events.line().kind {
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
