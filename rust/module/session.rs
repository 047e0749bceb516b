// SPDX-License-Identifier: GPL-2.0-only

//! One tracing session: its settings, and keeping the kernel in step with them.
//!
//! Locks are taken in this order: `control`, CPU hotplug, `buffers`, then any one of the others.
//! `control` is held while the kernel is patched, which is slow; streaming readers do without it.
//! Every change either happens whole or fails and changes nothing.

mod commands;
mod function_lists;
mod modules;
mod settings;
mod task_lists;

pub(crate) use function_lists::{Filter, FunctionList};
pub(crate) use settings::Pause;
pub(crate) use task_lists::{PidDraft, PidList};

use crate::{
    buffers::{Buffers, Cpus, Role},
    clock::Clock,
    error_log::ErrorLog,
    failure::Failure,
    functions::{self, Table},
    recorder::Recorder,
    storage::enomem,
    tracers::{Attachment, Tracer},
};
use core::ops::DerefMut;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use rftrace_core::{options::Options, text::Style};
use rftrace_ffi::{
    cpu::{self, Settled},
    pinned::Pinned,
    sched,
    symbols::Symbols,
};

type Locked<T> = Pin<KBox<Mutex<T>>>;

#[derive(Default)]
struct Control {
    tracer: Tracer,
    attachment: Option<Attachment>,
    functions: function_lists::State,
    commands: Option<commands::Armed>,
    tasks: task_lists::State,
    sleep: settings::SleepState,
}

pub(crate) struct Session {
    control: Locked<Control>,
    buffers: Locked<Buffers>,
    /// These two change only under `control`.
    table: Locked<Arc<Table>>,
    style: Locked<Style>,
    /// How many open files have paused recording.
    pauses: Locked<usize>,
    pub(crate) errors: Locked<ErrorLog>,
    pub(crate) recorder: Arc<Recorder>,
    symbols: Symbols,
}

impl Session {
    /// An idle session that knows the kernel's own functions.
    pub(crate) fn new(symbols: Symbols, buffer_size_kb: u64) -> Result<Self> {
        let clock = Clock::new();
        let (buffers, rings) = Buffers::new(buffer_size_kb, &clock).inspect_err(|_| {
            pr_err!("not enough free memory for buffer_size_kb={buffer_size_kb}\n");
        })?;
        let mut table = Table::default();
        let kernel = functions::kernel_object(&symbols)?;
        table.load(kernel, 0).map_err(enomem)?;
        let table = Arc::new(table, GFP_KERNEL)?;
        let errors = ErrorLog::new()?;
        let style = Style {
            last_cpu: (cpu::id_limit() - 1).try_into()?,
            layout: Tracer::default().layout(),
            options: Options::default(),
        };
        Ok(Self {
            control: KBox::pin_init(new_mutex!(Control::default()), GFP_KERNEL)?,
            buffers: KBox::pin_init(new_mutex!(buffers), GFP_KERNEL)?,
            table: KBox::pin_init(new_mutex!(table), GFP_KERNEL)?,
            style: KBox::pin_init(new_mutex!(style), GFP_KERNEL)?,
            pauses: KBox::pin_init(new_mutex!(0), GFP_KERNEL)?,
            errors: KBox::pin_init(new_mutex!(errors), GFP_KERNEL)?,
            recorder: Recorder::new(clock, rings)?,
            symbols,
        })
    }

    pub(crate) fn table(&self) -> Arc<Table> {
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
            self.recorder.clock.now(),
            file,
            failure,
            text,
            &self.table(),
        );
        self.errors.lock().add(&entry);
        failure.into()
    }

    pub(crate) fn tracer(&self) -> Tracer {
        self.control.lock().tracer
    }

    /// Runs `look` while the tracer cannot change, so that the live buffers hold its events alone.
    pub(crate) fn with_tracer<R>(&self, look: impl FnOnce(Tracer) -> R) -> R {
        let control = self.control.lock();
        look(control.tracer)
    }

    /// Switches tracer, and clears the live buffers.
    pub(crate) fn set_tracer(&self, tracer: Tracer) -> Result {
        let mut control = self.control.lock();
        if tracer != control.tracer {
            // The old one stops only once the new one runs, since starting it again could fail too.
            control.attachment = self.attach(tracer, control.functions.traced())?;
            control.tracer = tracer;
            self.style.lock().layout = tracer.layout();
            self.clear(Role::Live, Cpus::ALL);
        }
        Ok(())
    }

    pub(crate) fn clear(&self, role: Role, cpus: Cpus) {
        self.buffers().clear(role, cpus, &self.recorder);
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
            sched::pause()?;
            Pinned::run(|cpu| is_taken = self.recorder.try_snapshot(cpu, || true));
        }
        Ok(())
    }

    /// Empties the snapshot, and frees it unless a command needs it.
    pub(crate) fn free_snapshot(&self) -> Result {
        let control = self.control.lock();
        self.keep_snapshot(
            control
                .commands
                .as_ref()
                .is_some_and(commands::Armed::take_snapshots),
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
    }
}
