// SPDX-License-Identifier: GPL-2.0-only

//! The memory and the settings of `call_graph` and `capture`.

use super::{Control, History, Overhead, Session};
use crate::{
    functions,
    recorder::{CaptureAction, Recorder},
    storage::{enomem, List},
    tracers::{Attachment, CallGraph, CaptureStats, Following, Purpose, Tracer},
};
use core::ops::RangeInclusive;
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    config::conditions::Conditions,
    probe::{
        call_graph::{PerCpuTree, MAX_TREE_WORDS, MIN_TREE_WORDS},
        shadow_stack::{Pool, StackTracker, CHUNK_WORDS},
    },
};
use rftrace_ffi::{
    cpu,
    memory::{self, GrowingWords},
};
use rftrace_format::storage::List as _;

pub(super) const WORDS_PER_KB: usize = 1024 / 8;

const DEFAULT_IN_FLIGHT_KB: usize = 2048;

/// Where a hardware interrupt begins, before the preemption count shows it.
const INTERRUPT_ENTRY: &[u8] = b"irq_enter_rcu";

/// A hardware interrupt calls this after the preemption count has ceased to show it. 6.12 lacks it.
const INTERRUPT_EXIT: &[u8] = b"__hrtimer_rearm_deferred";

/// The functions through which an interrupt preempts its task. A kernel has some of these.
const PREEMPTIONS: [&[u8]; 3] = [
    b"dynamic_irqentry_exit_cond_resched",
    b"raw_irqentry_exit_cond_resched",
    b"preempt_schedule_irq",
];

/// A bound on memory, in kilobytes for each CPU.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bound {
    CallGraph,
    InFlight,
}

impl Bound {
    pub(crate) fn range(self) -> RangeInclusive<u64> {
        match self {
            Self::CallGraph => 1..=(MAX_TREE_WORDS / WORDS_PER_KB) as u64,
            Self::InFlight => 4..=1 << 20,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub(super) call_graph_kb: usize,
    pub(super) in_flight_kb: usize,
}

pub(super) struct State {
    sizes: Sizes,
    /// From the latest start of `call_graph`. It can still be read under another tracer.
    profile: Option<Arc<CallGraph>>,
    /// Those that applied while it grew.
    pub(super) tiers: Option<Arc<History>>,
    /// The cost of tracing that has been subtracted from `profile`.
    pub(super) overhead: Overhead,
    /// Only under `capture`.
    tally: Option<Arc<CaptureStats>>,
    conditions: Option<Arc<Conditions>>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            sizes: Sizes {
                call_graph_kb: 8192,
                in_flight_kb: DEFAULT_IN_FLIGHT_KB,
            },
            profile: None,
            tiers: None,
            overhead: Overhead::Kept,
            tally: None,
            conditions: None,
        }
    }
}

impl State {
    pub(super) fn sizes(&self) -> Sizes {
        self.sizes
    }

    pub(super) fn profile(&self) -> Option<&CallGraph> {
        self.profile.as_deref()
    }

    pub(super) fn tally(&self) -> Option<&CaptureStats> {
        self.tally.as_deref()
    }

    pub(super) fn has_conditions(&self) -> bool {
        self.conditions.is_some()
    }

    /// What `tracer` has been filling.
    pub(super) fn purpose(&self, tracer: Tracer) -> Option<Purpose> {
        match tracer {
            Tracer::CallGraph => self.profile.clone().map(Purpose::CallGraph),
            Tracer::Capture => self.tally.clone().map(Purpose::Capture),
            _ => None,
        }
    }

    /// Notes what the tracer fills from now on. Returns whether that is a new call graph.
    pub(super) fn adopt(&mut self, purpose: Option<Purpose>) -> bool {
        self.tally = None;
        match purpose {
            Some(Purpose::CallGraph(profile)) => {
                let old = self.profile.replace(profile.clone());
                return !old.is_some_and(|old| Arc::ptr_eq(&old, &profile));
            }
            Some(Purpose::Capture(tally)) => self.tally = Some(tally),
            None => {}
        }
        false
    }
}

impl Sizes {
    pub(super) fn chunks_per_cpu(self) -> usize {
        self.in_flight_kb * WORDS_PER_KB / CHUNK_WORDS
    }

    /// Whoever asks for less than the default wants to save memory, so that is also the limit.
    pub(super) fn pool_grows(self) -> bool {
        self.in_flight_kb >= DEFAULT_IN_FLIGHT_KB
    }

    /// Something empty for `tracer` to fill, if it follows calls.
    pub(super) fn new_purpose(self, tracer: Tracer) -> Result<Option<Purpose>> {
        Ok(match tracer {
            Tracer::CallGraph => {
                let lengths = for_each_cpu(self.call_graph_kb * WORDS_PER_KB, MIN_TREE_WORDS)?;
                let is_spare = memory::can_spare(lengths.iter().sum::<usize>() * 8);
                is_spare.then_some(()).ok_or(ENOMEM)?;
                let mut shards = List::default();
                for &length in lengths.iter() {
                    let shard = PerCpuTree::new(GrowingWords::zeroed(length)?).ok_or(EINVAL)?;
                    shards.try_push(shard).map_err(enomem)?;
                }
                let profile =
                    CallGraph::new(shards, GrowingWords::zeroed(CallGraph::GENERATION_WORDS)?);
                Some(Purpose::CallGraph(Arc::new(profile, GFP_KERNEL)?))
            }
            Tracer::Capture => {
                let words =
                    GrowingWords::zeroed(cpu::id_limit() as usize * CaptureStats::WORDS_PER_CPU)?;
                Some(Purpose::Capture(Arc::new(
                    CaptureStats::new(words),
                    GFP_KERNEL,
                )?))
            }
            _ => None,
        })
    }
}

/// `wanted` for each CPU that is online, and `least` for the others until they start.
fn for_each_cpu(wanted: usize, least: usize) -> Result<List<usize>> {
    let amount = |cpu| if cpu::is_online(cpu) { wanted } else { least };
    List::try_collect((0..cpu::id_limit()).map(amount)).map_err(enomem)
}

impl Session {
    /// A follower that knows of no open call.
    pub(super) fn new_following(
        &self,
        recorder: &Arc<Recorder>,
        purpose: Option<Purpose>,
        sizes: Sizes,
    ) -> Result<Option<Arc<Following>>> {
        let Some(purpose) = purpose else {
            return Ok(None);
        };
        let chunks = for_each_cpu(sizes.chunks_per_cpu(), 0)?;
        let words = GrowingWords::zeroed(Pool::<GrowingWords>::words_for(&chunks).ok_or(ENOMEM)?)?;
        recorder.clock().heed_kernel();
        let site = |name| functions::site_of(&self.table(), name).unwrap_or(0);
        let following = Following {
            recorder: recorder.clone(),
            tracker: StackTracker::new(Pool::new(words, &chunks), recorder.new_generation()),
            purpose,
            sizes,
            interrupt_site: site(INTERRUPT_ENTRY),
            interrupt_exit_site: site(INTERRUPT_EXIT),
            preemption_sites: PREEMPTIONS.map(site),
        };
        Ok(Some(Arc::new(following, GFP_KERNEL)?))
    }

    /// Adds to the call graph what its open calls have slept so far. Each event and each interrupt
    /// charges a running task's time.
    pub(super) fn charge_open_calls(&self, control: &Control) {
        let Some(Attachment::Graph(registration)) = &control.attachment else {
            return;
        };
        let following = registration.handler().following();
        let is_counting = control.tracer == Tracer::CallGraph && self.recorder.is_on();
        if let Some(following) = following.filter(|_| is_counting) {
            registration.for_each_task(|cpu, task| following.charge_open_sleep(cpu, task));
        }
    }

    pub(crate) fn update_profile(&self) {
        self.charge_open_calls(&self.control.lock());
    }

    pub(crate) fn bound(&self, bound: Bound) -> usize {
        let sizes = self.control.lock().following.sizes;
        match bound {
            Bound::CallGraph => sizes.call_graph_kb,
            Bound::InFlight => sizes.in_flight_kb,
        }
    }

    pub(crate) fn set_bound(&self, bound: Bound, kb: usize) -> Result {
        let mut control = self.control.lock();
        let (tracer, mut sizes) = (control.tracer, control.following.sizes);
        let purpose = match bound {
            Bound::CallGraph => {
                sizes.call_graph_kb = kb;
                let is_in_use = tracer == Tracer::CallGraph;
                is_in_use
                    .then(|| sizes.new_purpose(tracer))
                    .transpose()?
                    .flatten()
            }
            Bound::InFlight => {
                sizes.in_flight_kb = kb;
                control.following.purpose(tracer)
            }
        };
        if purpose.is_some() {
            self.run(&mut control, tracer, purpose, sizes)?;
        }
        control.following.sizes = sizes;
        Ok(())
    }

    /// Empties the call graph, and frees it unless its tracer is running.
    pub(crate) fn reset_profile(&self) -> Result {
        self.restart_profile(&mut self.control.lock())
    }

    pub(super) fn restart_profile(&self, control: &mut Control) -> Result {
        let (tracer, sizes) = (control.tracer, control.following.sizes);
        if tracer == Tracer::CallGraph {
            return self.run(control, tracer, sizes.new_purpose(tracer)?, sizes);
        }
        (control.following.profile, control.following.tiers) = (None, None);
        control.following.overhead = self.overhead();
        Ok(())
    }

    pub(crate) fn conditions(&self) -> Conditions {
        let control = self.control.lock();
        control
            .following
            .conditions
            .as_deref()
            .cloned()
            .unwrap_or_default()
    }

    pub(crate) fn set_conditions(&self, conditions: &Conditions) -> Result {
        let share = || Arc::new(conditions.clone(), GFP_KERNEL);
        let conditions = (!conditions.is_empty()).then(share).transpose()?;
        let mut control = self.control.lock();
        control.following.conditions = conditions.clone();
        cpu::while_settled(|settled| {
            self.recorder
                .capture
                .conditions
                .replace(conditions, settled)
        });
        Ok(())
    }

    pub(crate) fn set_capture_action(&self, action: CaptureAction) -> Result {
        let _control = self.control.lock();
        if action == CaptureAction::Snapshot {
            self.keep_snapshot(true)?;
        }
        self.recorder.capture.set_action(action);
        Ok(())
    }
}
