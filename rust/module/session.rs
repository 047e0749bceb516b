// SPDX-License-Identifier: GPL-2.0-only

//! One tracing session: its settings, and keeping the kernel in step with them.
//!
//! Locks are taken in this order: `control`, CPU hotplug, `buffers`, then `table` or `errors`.
//! `control` is held while the kernel is patched, which is slow; streaming readers do without it.

use crate::{
    buffers::{Buffers, Cpus},
    clock::Clock,
    error_log::ErrorLog,
    failure::Failure,
    functions::{self, Table},
    recorder::Recorder,
    storage::{enomem, Kernel, List},
    tracers::{Attachment, Tracer},
};
use core::ops::Range;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use rftrace_core::{filter, pids, storage::List as _};
use rftrace_ffi::{
    cpu::{self, Settled},
    ftrace::Sites,
    modules::{self, Change, Module},
    symbols::Symbols,
};

pub(crate) type Filter = filter::Filter<Kernel>;
pub(crate) type PidList = pids::PidList<Kernel>;

type Locked<T> = Pin<KBox<Mutex<T>>>;

/// The fentry sites that a filter stands for; `None` for all.
#[derive(Default)]
struct Selection(Option<List<u64>>);

impl Selection {
    fn of(filter: &Filter, table: &Table) -> Result<Self> {
        let sites = || List::try_collect(filter.members(table).map(|(_, function)| function.site));
        let sites = (!filter.is_clear()).then(sites).transpose();
        sites.map(Self).map_err(enomem)
    }

    /// `None` if nothing is selected. ftrace cannot be told that, so the tracer is then detached.
    fn sites(&self) -> Option<Sites<'_>> {
        match self.0.as_deref() {
            None => Some(Sites::All),
            Some([]) => None,
            Some(sites) => Some(Sites::Only(sites)),
        }
    }
}

struct Control {
    tracer: Tracer,
    attachment: Option<Attachment>,
    /// What the attachment has been told.
    selection: Selection,
    filter: Filter,
    pids: PidList,
}

pub(crate) struct Session {
    control: Locked<Control>,
    pub(crate) buffers: Locked<Buffers>,
    /// Replaced only under `control`.
    table: Locked<Arc<Table>>,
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
        let control = Control {
            tracer: Tracer::Nop,
            attachment: None,
            selection: Selection::default(),
            filter: Filter::default(),
            pids: PidList::default(),
        };
        Ok(Self {
            control: KBox::pin_init(new_mutex!(control), GFP_KERNEL)?,
            buffers: KBox::pin_init(new_mutex!(buffers), GFP_KERNEL)?,
            table: KBox::pin_init(new_mutex!(table), GFP_KERNEL)?,
            errors: KBox::pin_init(new_mutex!(errors), GFP_KERNEL)?,
            recorder: Recorder::new(clock, rings)?,
            symbols,
        })
    }

    pub(crate) fn now(&self) -> u64 {
        self.recorder.clock.now()
    }

    pub(crate) fn table(&self) -> Arc<Table> {
        self.table.lock().clone()
    }

    /// Notes in `error_log` that `file` has refused `text`, and returns the error for the writer.
    pub(crate) fn refuse(&self, file: &'static str, failure: Failure, text: &[u8]) -> Error {
        self.errors.lock().add(self.now(), file, failure, text);
        failure.into()
    }

    pub(crate) fn tracer(&self) -> Tracer {
        self.control.lock().tracer
    }

    /// Switches tracer and clears the buffers, or changes nothing.
    pub(crate) fn set_tracer(&self, tracer: Tracer) -> Result {
        let mut control = self.control.lock();
        if tracer != control.tracer {
            // The old one stops only once the new one runs, since starting it again could fail too.
            control.attachment = self.attach(tracer, &control.selection)?;
            control.tracer = tracer;
            self.buffers.lock().clear(Cpus::ALL);
        }
        Ok(())
    }

    pub(crate) fn filter(&self) -> Result<Filter> {
        let control = self.control.lock();
        control.filter.copy(&self.table()).map_err(enomem)
    }

    /// Changes which functions are traced, or changes nothing.
    pub(crate) fn set_filter(&self, filter: Filter) -> Result {
        let mut control = self.control.lock();
        self.select(&mut control, Selection::of(&filter, &self.table())?)?;
        control.filter = filter;
        Ok(())
    }

    pub(crate) fn pids(&self) -> Result<PidList> {
        self.control.lock().pids.copy().map_err(enomem)
    }

    pub(crate) fn set_pids(&self, pids: PidList) {
        let mut control = self.control.lock();
        let new = (!pids.is_clear()).then(|| pids.members());
        self.recorder.set_pids(control.pids.members(), new);
        control.pids = pids;
    }

    pub(crate) fn set_max_depth(&self, depth: u32) {
        let _turn = self.control.lock();
        self.recorder.set_max_depth(depth);
    }

    pub(crate) fn resize(&self, cpus: Cpus, size_kb: u64) -> Result {
        cpu::while_settled(|settled| {
            let mut buffers = self.buffers.lock();
            buffers.resize(cpus, size_kb, &self.recorder, settled)
        })
    }

    /// Learns of a module that came before the session.
    pub(crate) fn add_loaded_module(&self, module: &Module<'_>) -> Result {
        let _turn = self.control.lock();
        self.add_code(module, module.text(), 0)
    }

    fn attach(&self, tracer: Tracer, selection: &Selection) -> Result<Option<Attachment>> {
        let attach = |sites| tracer.attach(&self.symbols, &self.recorder, sites);
        selection.sites().map_or(Ok(None), attach)
    }

    fn select(&self, control: &mut Control, selection: Selection) -> Result {
        if selection.sites() != control.selection.sites() {
            match (&mut control.attachment, selection.sites()) {
                (Some(attachment), Some(sites)) => attachment.set_sites(sites)?,
                _ => control.attachment = self.attach(control.tracer, &selection)?,
            }
            control.selection = selection;
        }
        Ok(())
    }

    /// Adds a part of a module to the table, unless it is there. The caller holds `control`.
    fn add_code(&self, module: &Module<'_>, range: Range<u64>, since: u64) -> Result {
        let old = self.table();
        if range.is_empty() || old.find(&range).is_some() {
            return Ok(());
        }
        let object = functions::module_object(&self.symbols, module, range)?;
        let mut table = old.copy_since(self.oldest_event()?).map_err(enomem)?;
        table.load(object, since).map_err(enomem)?;
        *self.table.lock() = Arc::new(table, GFP_KERNEL)?;
        Ok(())
    }

    /// A time before every event that is held or is still to come.
    fn oldest_event(&self) -> Result<u64> {
        let now = self.now();
        let mut buffers = self.buffers.lock();
        let mut times = buffers.of(Cpus::ALL).map(|buffer| buffer.oldest_time(now));
        times.try_fold(now, |oldest, time| Ok(oldest.min(time?.unwrap_or(now))))
    }
}

impl modules::Watch for Session {
    fn changed(&self, change: Change, module: &Module<'_>) {
        let mut control = self.control.lock();
        let now = self.now();
        if change != Change::Coming {
            self.table().unload(&module.init_text(), now);
        }
        let added = match change {
            Change::Coming => [module.text(), module.init_text()]
                .into_iter()
                .try_for_each(|range| self.add_code(module, range, now)),
            // It may have been coming when the session began.
            Change::Live => self.add_code(module, module.text(), 0),
            Change::Going => {
                self.table().unload(&module.text(), now);
                Ok(())
            }
        };
        // ftrace would keep the addresses of code that has gone, for the next module to inherit.
        let selection = Selection::of(&control.filter, &self.table());
        let selected = selection.and_then(|selection| self.select(&mut control, selection));
        if let Err(error) = added.and(selected) {
            self.refuse("available_filter_functions", error.into(), module.name());
        }
    }
}

impl cpu::Prepare for Session {
    fn prepare(&self, cpu: u32, settled: &Settled<'_>) {
        if self
            .buffers
            .lock()
            .prepare(cpu, &self.recorder, settled)
            .is_err()
        {
            pr_warn!("CPU {cpu} starts with the smallest buffer: not enough free memory\n");
        }
    }
}
