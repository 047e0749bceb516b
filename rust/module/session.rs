// SPDX-License-Identifier: GPL-2.0-only

//! One tracing session: its settings, and keeping the kernel in step with them.
//!
//! Locks are taken in this order: `worker`, `control`, CPU hotplug, `buffers`, then any one of the others.
//! `control` is held while the kernel is patched, which is slow; streaming readers do without it.
//! Every change either happens whole or fails and changes nothing.

mod calibration;
mod commands;
mod errors;
mod following;
mod function_lists;
mod growth;
mod modules;
mod open_trees;
mod overhead;
mod sched;
mod settings;
mod task_lists;
mod tiers;

pub(crate) use following::{Bound, Sizes};
pub(crate) use function_lists::{Filter, FunctionList};
pub(crate) use open_trees::OpenRoots;
pub(crate) use overhead::Overhead;
pub(crate) use settings::{Pause, NO_RETURN_VALUES};
pub(crate) use task_lists::{PidDraft, PidList};
pub(crate) use tiers::History;

use crate::{
    buffers::{Buffers, CpuIter, Cpus, Role},
    error_log::ErrorLog,
    failure::Failure,
    functions::{self, SymbolTable},
    recorder::{CaptureAction, Recorder, ReturnTypes, Sleep, TracingClocks},
    sched_probe::SchedProbe,
    storage::{enomem, List},
    tracers::{Attachment, CallGraph, Following, GraphTracer, Purpose, Tracer},
};
use core::ops::DerefMut;
use function_lists::PLACEHOLDER;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use rftrace_core::{
    config::options::Options,
    probe::{capture::Counts, ring::Stats},
    read::text::Style,
};
use rftrace_ffi::{
    cpu::{self, Settled},
    ftrace::Sites,
    pinned::Pinned,
    rcu::{self, Rcu},
    symbols::Kallsyms,
    worker::Worker,
};

type Locked<T> = Pin<KBox<Mutex<T>>>;

#[derive(Default)]
struct Control {
    tracer: Tracer,
    attachment: Option<Attachment>,
    functions: function_lists::State,
    commands: Option<commands::Armed>,
    tasks: task_lists::State,
    sched: sched::State,
    errors: Option<errors::State>,
    /// How often `sleep-time` has been turned off.
    sleep_serial: u32,
    /// These two are the recorder's, for a calibration to share.
    sleep: Option<Arc<Sleep>>,
    tracing_clocks: Option<Arc<TracingClocks>>,
    following: following::State,
    tiers: tiers::State,
}

/// The settings, while they cannot change.
pub(crate) struct Steady<'a>(&'a Control);

impl Steady<'_> {
    pub(crate) fn tracer(&self) -> Tracer {
        self.0.tracer
    }

    pub(crate) fn capture_counts(&self, cpus: Cpus) -> Counts {
        let tally = self.0.following.tally();
        tally.map(|tally| tally.counts(cpus.0)).unwrap_or_default()
    }

    pub(crate) fn tiers(&self) -> Option<&Arc<History>> {
        self.0.tiers.history()
    }

    /// The call graph, and the tiers that applied while it grew.
    pub(crate) fn profile(&self) -> (Option<&CallGraph>, Option<&Arc<History>>) {
        (self.0.following.profile(), self.0.following.tiers.as_ref())
    }

    pub(crate) fn profile_overhead(&self) -> Overhead {
        self.0.following.overhead
    }

    pub(crate) fn has_conditions(&self) -> bool {
        self.0.following.has_conditions()
    }
}

/// Readers of some buffers, and their joint account.
pub(crate) struct Frozen {
    pub(crate) lanes: List<CpuIter>,
    pub(crate) stats: Stats,
    /// The tracer that wrote a snapshot's events. It need not be the current one.
    pub(crate) author: Option<Tracer>,
}

/// The changes of settings that were made while recording, by which a recorder knows that it has
/// been disturbed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Changes {
    pub(crate) count: u64,
    /// The file that was changed last.
    pub(crate) latest: &'static str,
}

pub(crate) struct Session {
    /// Only while `hot_action` is not `off`.
    worker: Locked<Option<Worker<Session>>>,
    control: Locked<Control>,
    /// Only under `call_graph` and `capture`. It changes under `control`.
    growth: Locked<Option<growth::Growth>>,
    buffers: Locked<Buffers>,
    /// These three change only under `control`.
    table: Locked<Arc<SymbolTable>>,
    style: Locked<Style>,
    overhead: Locked<overhead::State>,
    /// How many open files have paused recording.
    pauses: Locked<usize>,
    pub(crate) errors: Locked<ErrorLog>,
    pub(crate) changes: Locked<Changes>,
    pub(crate) recorder: Arc<Recorder>,
    sched_probe: Arc<SchedProbe>,
    symbols: Kallsyms,
    placeholder_site: u64,
    untraced_round: u64,
}

impl Session {
    /// An idle session that knows the kernel's own functions.
    pub(crate) fn new(symbols: Kallsyms, buffer_size_kb: u64) -> Result<Self> {
        let (recorder, buffers) = Recorder::new(buffer_size_kb).inspect_err(|_| {
            pr_err!("not enough free memory for buffer_size_kb={buffer_size_kb}\n");
        })?;
        let mut table = SymbolTable::default();
        let kernel = functions::kernel_object(&symbols)?;
        table
            .load(Arc::new(kernel, GFP_KERNEL)?, 0)
            .map_err(enomem)?;
        let table = Arc::new(table, GFP_KERNEL)?;
        let placeholder_site = functions::site_of(&table, PLACEHOLDER.as_bytes())
            .ok_or(ENOENT)
            .inspect_err(|_| pr_err!("this kernel cannot trace {PLACEHOLDER}\n"))?;
        let types = ReturnTypes::new(&table)?;
        cpu::while_settled(|settled| recorder.errors.types.replace(Some(types), settled));
        let errors = ErrorLog::new()?;
        let style = Style {
            last_cpu: (cpu::id_limit() - 1).try_into()?,
            layout: Tracer::default().layout(),
            options: Options::default(),
        };
        let sched_probe = SchedProbe {
            recorder: recorder.clone(),
            tracer: Rcu::default(),
        };
        Ok(Self {
            sched_probe: Arc::new(sched_probe, GFP_KERNEL)?,
            worker: KBox::pin_init(new_mutex!(None), GFP_KERNEL)?,
            control: KBox::pin_init(new_mutex!(Control::default()), GFP_KERNEL)?,
            growth: KBox::pin_init(new_mutex!(None), GFP_KERNEL)?,
            buffers: KBox::pin_init(new_mutex!(buffers), GFP_KERNEL)?,
            table: KBox::pin_init(new_mutex!(table), GFP_KERNEL)?,
            style: KBox::pin_init(new_mutex!(style), GFP_KERNEL)?,
            overhead: KBox::pin_init(new_mutex!(overhead::State::default()), GFP_KERNEL)?,
            pauses: KBox::pin_init(new_mutex!(0), GFP_KERNEL)?,
            errors: KBox::pin_init(new_mutex!(errors), GFP_KERNEL)?,
            changes: KBox::pin_init(new_mutex!(Changes::default()), GFP_KERNEL)?,
            recorder,
            symbols,
            placeholder_site,
            untraced_round: calibration::untraced_round(),
        })
    }

    pub(crate) fn table(&self) -> Arc<SymbolTable> {
        self.table.lock().clone()
    }

    pub(crate) fn style(&self) -> Style {
        *self.style.lock()
    }

    pub(crate) fn buffers(&self) -> impl DerefMut<Target = Buffers> + '_ {
        let mut buffers = self.buffers.lock();
        buffers.catch_up(&self.recorder);
        buffers
    }

    /// Notes in `error_log` that `file` has refused `text`, and returns the error for the writer.
    pub(crate) fn refuse(&self, file: &'static str, failure: Failure, text: &[u8]) -> Error {
        let entry = ErrorLog::entry(
            self.recorder.clock().now(),
            file,
            failure,
            text,
            &self.table(),
        );
        self.errors.lock().add(&entry);
        failure.into()
    }

    /// Runs `look` while the tracer cannot change, so that the live buffers hold its events alone.
    pub(crate) fn steadily<R>(&self, look: impl FnOnce(Steady<'_>) -> R) -> R {
        look(Steady(&self.control.lock()))
    }

    /// Switches tracer, and clears the live buffers.
    pub(crate) fn set_tracer(&self, tracer: Tracer) -> Result {
        let mut control = self.control.lock();
        if tracer == control.tracer {
            return Ok(());
        }
        self.buffers().set_author(None, &self.recorder);
        let result = self.switch(&mut control, tracer);
        let author = Some(control.tracer as u8);
        self.buffers().set_author(author, &self.recorder);
        result
    }

    fn switch(&self, control: &mut Control, tracer: Tracer) -> Result {
        let sizes = control.following.sizes();
        let purpose = sizes.new_purpose(tracer)?;
        let options = self.style().options;
        self.look_for_earlier_calls(control, tracer, options)?;
        if let Err(error) = self.run(control, tracer, purpose, sizes) {
            let old = control.tracer;
            // At worst the old tracer misses them.
            let _ = self.look_for_earlier_calls(control, old, options);
            return Err(error);
        }
        self.attach_counter(control);
        if tracer != Tracer::Nop {
            control.tiers.drop_past();
        }
        self.style.lock().layout = tracer.layout();
        self.clear(Role::Live, Cpus::ALL);
        Ok(())
    }

    /// Starts `tracer` afresh. The old one stops only then, since starting it again could fail too.
    fn run(
        &self,
        control: &mut Control,
        tracer: Tracer,
        purpose: Option<Purpose>,
        sizes: Sizes,
    ) -> Result {
        let following = self.new_following(&self.recorder, purpose.clone(), sizes)?;
        self.charge_open_calls(control);
        let sites = self.sites_for(tracer, control.functions.traced());
        let (attachment, probe) = (&mut control.attachment, &mut control.sched);
        self.attach(attachment, probe, tracer, following, sites)?;
        control.tracer = tracer;
        self.overhead.lock().tracer = tracer;
        if control.following.adopt(purpose) {
            control.following.overhead = self.overhead();
            self.share_history(control);
        }
        if tracer != Tracer::Graph {
            self.visit_stacks(control, false);
        }
        Ok(())
    }

    /// Has `sites` and the scheduler probe call `tracer`, or changes nothing.
    fn attach(
        &self,
        attachment: &mut Option<Attachment>,
        probe: &mut sched::State,
        tracer: Tracer,
        following: Option<Arc<Following>>,
        sites: Option<Sites<'_>>,
    ) -> Result {
        let growth = following.clone().map(growth::Growth::start).transpose()?;
        let share = || {
            Arc::new(
                GraphTracer::new(self.recorder.clone(), following),
                GFP_KERNEL,
            )
        };
        let graph = tracer.takes_durations().then(share).transpose()?;
        self.with_probes_tracer(probe, graph.clone(), || {
            match (attachment, graph.as_deref(), sites) {
                // From one graph tracer to another, no site needs patching.
                (Some(Attachment::Graph(old)), Some(graph), _) => old.replace(graph.clone())?,
                (old, graph, Some(sites)) => {
                    *old = tracer.attach(&self.symbols, &self.recorder, graph, sites)?
                }
                (old, _, None) => *old = None,
            }
            Ok(())
        })?;
        *self.growth.lock() = growth;
        Ok(())
    }

    pub(crate) fn clear(&self, role: Role, cpus: Cpus) {
        self.buffers().clear(role, cpus, &self.recorder);
    }

    /// Clears the live buffers, and the counts that their header shows.
    pub(crate) fn clear_trace(&self, cpus: Cpus) {
        if let Some(tally) = self.control.lock().following.tally() {
            tally.reset(cpus.0);
        }
        self.clear(Role::Live, cpus);
    }

    /// What some buffers hold now.
    pub(crate) fn freeze(&self, role: Role, cpus: Cpus) -> Result<Frozen> {
        let recorder = &*self.recorder;
        let freeze = |buffers: &mut Buffers| {
            let (lanes, stats) = buffers.freeze(role, cpus, recorder)?;
            let is_kept = role == Role::Snapshot && stats.entries > 0;
            Ok(Frozen {
                lanes,
                stats,
                author: Tracer::numbered(recorder.snapshot_author()).filter(|_| is_kept),
            })
        };
        if role == Role::Live {
            return self.buffers().steadily(recorder, freeze);
        }
        cpu::while_settled(|settled| {
            self.buffers().steadily(recorder, |buffers| {
                // One that found its ring before the snapshot still adds its event to that.
                rcu::wait_for_callbacks(settled);
                freeze(buffers)
            })
        })
    }

    pub(crate) fn resize(&self, cpus: Cpus, size_kb: u64) -> Result {
        cpu::while_settled(|settled| {
            self.buffers()
                .resize(cpus, size_kb, &self.recorder, settled)
        })
    }

    fn keep_snapshot(&self, keeps: bool) -> Result {
        cpu::while_settled(|settled| self.buffers().keep_snapshot(keeps, &self.recorder, settled))
    }

    pub(crate) fn take_snapshot(&self) -> Result {
        let _control = self.control.lock();
        self.keep_snapshot(true)?;
        // Now only a callback can have the turn, and not for long.
        let (_buffers, mut is_taken) = (self.buffers(), false);
        while !is_taken {
            rftrace_ffi::sched::pause()?;
            Pinned::run(|cpu| is_taken = self.recorder.try_snapshot(cpu, || true));
        }
        Ok(())
    }

    /// Empties the snapshot, and frees it unless a command or `capture_action` needs it.
    pub(crate) fn free_snapshot(&self) -> Result {
        let control = self.control.lock();
        let commands = control.commands.as_ref();
        self.keep_snapshot(
            commands.is_some_and(commands::Armed::take_snapshots)
                || self.recorder.capture.action() == CaptureAction::Snapshot,
        )?;
        self.clear(Role::Snapshot, Cpus::ALL);
        Ok(())
    }
}

impl cpu::Prepare for Session {
    fn prepare(&self, cpu: u32, settled: &Settled<'_>) {
        if self
            .buffers()
            .prepare(cpu, &self.recorder, settled)
            .is_err()
        {
            pr_warn!("CPU {cpu} starts with the smallest buffer: not enough free memory\n");
        }
        let growth = self.growth.lock();
        if growth.as_ref().is_some_and(|it| it.prepare(cpu).is_err()) {
            pr_warn!("CPU {cpu} starts with the smallest call graph: not enough free memory\n");
        }
    }
}
