// SPDX-License-Identifier: GPL-2.0-only

//! [`Instance`]: one tracer with its settings, its buffers and its place in the kernel.
//!
//! Every change of a setting goes through [`apply`], and either happens whole or changes nothing.
//!
//! Locks are taken in this order: `control`, CPU hotplug, `buffers`, one buffer's, then any one of
//! the others. `control` is held while the kernel is patched, which is slow, so streaming readers do
//! without it.

mod apply;
mod attachment;
pub(crate) mod buffers;
mod calibration;
mod error_log;
mod growth;
mod modules;
mod open_trees;
mod overhead;
mod recording;
mod settings;
mod shadow_stacks;
mod snapshot;
mod tasks;
mod tiers;
mod tracepoints;

pub(crate) use calibration::untraced_round;
pub(crate) use modules::CodeChange;
pub(crate) use open_trees::OpenRoots;
pub(crate) use overhead::Overhead;
pub(crate) use recording::{Pause, StopOnClose};
pub(crate) use settings::Filter;
pub(crate) use shadow_stacks::CallGraphState;
pub(crate) use tasks::{PidList, StagedPids};
pub(crate) use tiers::History;

use crate::{
    crash::CrashState,
    failure::Failure,
    global::{Activity, Global},
    recorder::{ErrorCounts, Recorder, Resources},
    storage::Kernel,
    symbols::SymbolTable,
    tracers::{CaptureStats, GraphTracer, SchedProbe, TriggerRunner},
};
use attachment::Attachment;
use buffers::{Buffers, Cpus, Role};
use core::ops::DerefMut;
use error_log::ErrorLog;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        lock::{mutex::MutexBackend, Guard},
        Arc, Mutex,
    },
};
use rftrace_core::{
    config::{plan::Plan, selection::Selection, settings::Config},
    probe::capture::Counts,
    read::text::Style,
};
use rftrace_ffi::{
    cpu::{self, CpusReadGuard},
    hooks::{fgraph::Slot, ftrace},
    rcu::Rcu,
};
use settings::Settings;

/// The settings that are in force, and what [`apply`] has set up for them.
struct Control {
    settings: Settings,
    plan: Plan,
    activity: Activity,
    /// Nothing is selected for `nop`.
    selection: Selection<Kernel>,
    /// What the recorder has been given.
    resources: Resources,
    tracepoints: tracepoints::Registered,
    attachment: Option<Attachment>,
    /// What the scheduler probe has been given: a copy of the graph tracer that is attached.
    graph_tracer: Option<Arc<GraphTracer>>,
    triggers: Option<ftrace::Registration<TriggerRunner>>,
    call_graph: CallGraphState,
    /// Only under `capture`.
    capture_stats: Option<Arc<CaptureStats>>,
    tiers: tiers::State,
    /// How often `sleep-time` has been turned off.
    sleep_serial: u32,
}

/// What readers need, and must not wait for `control` to get.
struct Status {
    /// A copy of the one in `control`. `config`, `table` and `overhead` change only with that held too.
    config: Config,
    table: Arc<SymbolTable>,
    overhead: overhead::State,
    /// How many open files have paused recording.
    pauses: usize,
    /// How often `stop_on_close` is open.
    stop_on_close_opens: usize,
    changes: Changes,
}

/// The changes of settings that were made while recording, by which a program that records knows
/// that it has been disturbed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Changes {
    pub(crate) count: u64,
    /// The file that was changed last, or what has stopped the recording.
    pub(crate) latest: &'static str,
}

impl Changes {
    fn add(&mut self, what: &'static str) {
        (self.count, self.latest) = (self.count + 1, what);
    }
}

#[pin_data]
pub(crate) struct Instance {
    pub(crate) global: Arc<Global>,
    pub(crate) recorder: Arc<Recorder>,
    pub(crate) crash: Arc<CrashState>,
    sched_probe: Arc<SchedProbe>,
    #[pin]
    control: Mutex<Control>,
    /// Only under `call_graph` and `capture`. It is not under `control`, which is taken before the
    /// hotplug lock, since the hotplug callback needs it.
    #[pin]
    growth: Mutex<Option<growth::Growth>>,
    #[pin]
    buffers: Mutex<Buffers>,
    #[pin]
    status: Mutex<Status>,
    #[pin]
    pub(crate) error_log: Mutex<ErrorLog>,
}

impl Instance {
    /// An idle instance with the default settings.
    pub(crate) fn new(
        global: &Arc<Global>,
        slot: Slot,
        name: Option<&[u8]>,
        table: SymbolTable,
        buffer_size_kb: u64,
    ) -> Result<Arc<Self>> {
        let (recorder, buffers) = Recorder::new(global, slot, buffer_size_kb)?;
        let sched_probe = SchedProbe {
            recorder: recorder.clone(),
            tracer: Rcu::default(),
        };
        let sched_probe = Arc::new(sched_probe, GFP_KERNEL)?;
        let (settings, table, log) = (
            Settings::new()?,
            Arc::new(table, GFP_KERNEL)?,
            ErrorLog::new()?,
        );
        let crash = CrashState::new(&recorder, name, &table)?;
        let this = pin_init!(Self {
            global: global.clone(),
            recorder: recorder,
            crash: crash,
            sched_probe: sched_probe,
            control <- new_mutex!(Control {
                settings,
                plan: Plan::default(),
                activity: Activity::default(),
                selection: Selection::default(),
                resources: Resources::default(),
                tracepoints: Default::default(),
                attachment: None,
                graph_tracer: None,
                triggers: None,
                call_graph: CallGraphState::default(),
                capture_stats: None,
                tiers: Default::default(),
                sleep_serial: 0,
            }),
            growth <- new_mutex!(None),
            buffers <- new_mutex!(buffers),
            status <- new_mutex!(Status {
                config: Config::default(),
                table,
                overhead: Default::default(),
                pauses: 0,
                stop_on_close_opens: 0,
                changes: Changes::default(),
            }),
            error_log <- new_mutex!(log),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    pub(crate) fn config(&self) -> Config {
        self.status.lock().config
    }

    pub(crate) fn table(&self) -> Arc<SymbolTable> {
        self.status.lock().table.clone()
    }

    /// The caller holds `control`.
    fn set_table(&self, table: Arc<SymbolTable>) {
        self.crash.table.replace(table.clone());
        self.status.lock().table = table;
    }

    pub(crate) fn style(&self) -> Style {
        let config = self.config();
        Style {
            last_cpu: (cpu::id_limit() - 1) as u16,
            layout: config.current_tracer.layout(),
            options: config.options,
            cleared_at: self.recorder.cleared_at(Role::Live),
        }
    }

    pub(crate) fn changes(&self) -> Changes {
        let changes = &mut self.status.lock().changes;
        if let Some(cause) = self.crash.take_stop() {
            changes.add(cause);
        }
        *changes
    }

    pub(crate) fn count_change(&self, file: &'static str) {
        self.status.lock().changes.add(file);
    }

    pub(crate) fn buffers(&self) -> impl DerefMut<Target = Buffers> + '_ {
        let mut buffers = self.buffers.lock();
        buffers.catch_up(&self.recorder);
        buffers
    }

    /// Notes in `error_log` that `file` has refused `text`, and returns the error for the writer.
    pub(crate) fn log_error(&self, file: &'static str, failure: Failure, text: &[u8]) -> Error {
        let entry = ErrorLog::entry(
            self.recorder.local_time(),
            file,
            failure,
            text,
            &self.table(),
        );
        self.error_log.lock().add(&entry);
        failure.into()
    }

    /// Keeps the settings from changing, so that the live buffers hold one tracer's events.
    pub(crate) fn lock_config(&self) -> ConfigGuard<'_> {
        ConfigGuard(self.control.lock())
    }

    pub(crate) fn clear(&self, role: Role, cpus: Cpus) {
        self.buffers().clear(role, cpus, &self.recorder);
    }

    /// Clears the live buffers, and the counts that their header shows.
    pub(crate) fn clear_trace(&self, cpus: Cpus) {
        if let Some(stats) = &self.control.lock().capture_stats {
            stats.reset(cpus.0);
        }
        self.clear(Role::Live, cpus);
    }

    pub(crate) fn resize(&self, cpus: Cpus, size_kb: u64) -> Result {
        cpu::with_read_lock(|cpus_lock| {
            self.buffers()
                .resize(cpus, size_kb, &self.recorder, cpus_lock)
        })
    }

    /// Gives a CPU that is coming online its memory.
    pub(crate) fn prepare_cpu(&self, cpu: u32, cpus_lock: &CpusReadGuard<'_>) {
        if self
            .buffers()
            .prepare(cpu, &self.recorder, cpus_lock)
            .is_err()
        {
            pr_warn!("CPU {cpu} starts with the smallest buffer: not enough free memory\n");
        }
        self.prepare_call_graph(cpu);
    }

    fn prepare_call_graph(&self, cpu: u32) {
        let growth = self.growth.lock();
        if growth.as_ref().is_some_and(|it| it.prepare(cpu).is_err()) {
            pr_warn!("CPU {cpu} starts with the smallest call graph: not enough free memory\n");
        }
    }
}

/// Holds `control`, and shows readers what belongs to the settings.
pub(crate) struct ConfigGuard<'a>(Guard<'a, Control, MutexBackend>);

impl ConfigGuard<'_> {
    pub(crate) fn capture_counts(&self, cpus: Cpus) -> Counts {
        let stats = self.0.capture_stats.as_ref();
        stats.map(|stats| stats.counts(cpus.0)).unwrap_or_default()
    }

    /// Only under `record-errors`.
    pub(crate) fn error_counts(&self) -> Option<&ErrorCounts> {
        self.0.resources.error_counts.as_deref()
    }

    /// The changes of tier that may show in the buffers.
    pub(crate) fn tiers(&self) -> Option<&Arc<History>> {
        self.0.tier_history()
    }

    pub(crate) fn call_graph(&self) -> &CallGraphState {
        &self.0.call_graph
    }

    pub(crate) fn has_conditions(&self) -> bool {
        self.0.settings.conditions.is_some()
    }
}
