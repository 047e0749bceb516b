// SPDX-License-Identifier: GPL-2.0-only

//! [`Global`]: what all instances share, and the list of them.
//!
//! `table` is taken before any lock of an instance. `instances` is taken after all others.

mod modules;

use crate::{
    clock::Timekeeper,
    crash::CrashHandler,
    instance::{self, Instance},
    recorder::ReturnTypes,
    storage::enomem,
    symbols::{self, SymbolTable},
};
use core::{
    ops::Deref,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use rftrace_core::{
    config::events::EventSet,
    probe::{clock::Clocks, depth::Generation, flags::TraceFlags},
};
use rftrace_ffi::{
    clock::KernelClocks,
    cpu::{self, CpusReadGuard},
    hooks::{fgraph::Slot, tracepoints::events::is_available},
    symbols::Kallsyms,
};
use rftrace_format::{address::TextBase, event::EventId};

/// Stays patched while a graph tracer has nothing to trace. It runs only as the machine stops.
const PLACEHOLDER: &str = "kernel_halt";

/// How an instance affects the others.
#[derive(Clone, Copy, Default)]
pub(crate) struct Activity {
    /// It may make calls inside the recursion guard, which their `ftrace_ops` must pass over.
    pub(crate) uses_guard: bool,
    /// How many of its registrations the kernel goes through for a call of their calibrations.
    pub(crate) calibration_load: usize,
}

/// An instance for each [`Slot`] that is in use.
type Instances = [Option<(Arc<Instance>, Activity)>; Slot::COUNT];

#[pin_data]
pub(crate) struct Global {
    pub(crate) symbols: Kallsyms,
    pub(crate) timekeeper: Arc<Timekeeper>,
    pub(crate) crash_handler: Arc<CrashHandler>,
    pub(crate) return_types: Arc<ReturnTypes>,
    pub(crate) placeholder_site: u64,
    /// The trace events whose tracepoints this kernel has.
    pub(crate) available_events: EventSet,
    /// The nanoseconds of a calibration's round, measured before anything was traced.
    pub(crate) untraced_round: u64,
    latest_generation: AtomicU64,
    is_unloading: AtomicBool,
    /// The code that is in memory. Each instance has a table of its own, which shares these
    /// sections and gives them lifetimes by its own clock.
    #[pin]
    table: Mutex<SymbolTable>,
    #[pin]
    instances: Mutex<Instances>,
}

impl Global {
    /// Reads the kernel's own functions.
    pub(crate) fn new(symbols: Kallsyms) -> Result<Arc<Self>> {
        let mut table = SymbolTable::new(TextBase(symbols.text_base()));
        table
            .load(symbols::kernel_section(&symbols)?, 0)
            .map_err(enomem)?;
        let placeholder_site = symbols::site_of(&table, PLACEHOLDER.as_bytes())
            .ok_or(ENOENT)
            .inspect_err(|_| pr_err!("this kernel cannot trace {PLACEHOLDER}\n"))?;
        let return_types = ReturnTypes::new(&table)?;
        let timekeeper = Timekeeper::new(symbols)?;
        let crash_handler = CrashHandler::new(&symbols)?;
        let this = pin_init!(Self {
            symbols: symbols,
            timekeeper: timekeeper,
            crash_handler: crash_handler,
            return_types: return_types,
            placeholder_site: placeholder_site,
            available_events: EventId::all().filter(|&id| is_available(id)).collect(),
            untraced_round: instance::untraced_round(),
            latest_generation: AtomicU64::new(0),
            is_unloading: AtomicBool::new(false),
            table <- new_mutex!(table),
            instances <- new_mutex!(Instances::default()),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// A generation that no task variable has, even one left by another instance or an earlier load.
    pub(crate) fn new_generation(&self) -> Generation {
        let by_time = KernelClocks.local() / 100_000;
        self.latest_generation.fetch_max(by_time, Ordering::Relaxed);
        Generation::new(self.latest_generation.fetch_add(1, Ordering::Relaxed))
    }

    /// Records the activity of the instance in `slot`, and brings all `OTHER_INSTANCES` flags up to date.
    pub(crate) fn set_activity(&self, slot: Slot, activity: Activity) {
        let mut instances = self.instances.lock();
        if let Some((_, old)) = &mut instances[slot.number()] {
            *old = activity;
        }
        let guard_users = instances
            .iter()
            .flatten()
            .filter(|entry| entry.1.uses_guard)
            .count();
        for (instance, own) in instances.iter().flatten() {
            (instance.recorder.flags).set(
                TraceFlags::OTHER_INSTANCES,
                guard_users > own.uses_guard.into(),
            );
        }
    }

    /// The sum over all instances.
    pub(crate) fn calibration_load(&self) -> usize {
        self.instances
            .lock()
            .iter()
            .flatten()
            .map(|entry| entry.1.calibration_load)
            .sum()
    }

    /// Calibrates the instances that were measured under a higher load. The caller holds no
    /// instance's lock.
    pub(crate) fn recalibrate_if_needed(&self) {
        if !self.is_unloading.load(Ordering::Relaxed) {
            self.instances()
                .for_each(|instance| instance.recalibrate_if_needed());
        }
    }

    pub(crate) fn begin_unload(&self) {
        self.is_unloading.store(true, Ordering::Relaxed);
    }

    /// Holds `instances` only between items. So an item may have been stopped and removed meanwhile.
    fn instances(&self) -> impl Iterator<Item = Arc<Instance>> + '_ {
        Slot::all()
            .filter_map(|slot| Some(self.instances.lock()[slot.number()].as_ref()?.0.clone()))
    }
}

impl cpu::Prepare for Global {
    fn prepare(&self, cpu: u32, cpus_lock: &CpusReadGuard<'_>) {
        self.instances()
            .for_each(|instance| instance.prepare_cpu(cpu, cpus_lock));
    }
}

/// Keeps an instance in the list. Dropping it stops the instance and frees its slot.
pub(crate) struct InstanceGuard(Arc<Instance>);

impl InstanceGuard {
    /// Makes an idle instance, or fails with `ENOSPC` if all slots are in use. The top level has no name.
    pub(crate) fn new(
        global: &Arc<Global>,
        name: Option<&[u8]>,
        buffer_size_kb: u64,
    ) -> Result<Self> {
        // While this lock is held, no module comes or goes and no other slot is taken.
        let table = global.table.lock();
        let free = Slot::all().find(|slot| global.instances.lock()[slot.number()].is_none());
        let slot = free.ok_or(ENOSPC)?;
        let own_table = table.without_history().map_err(enomem)?;
        let instance = Instance::new(global, slot, name, own_table, buffer_size_kb)?;
        global.timekeeper.attach(&instance.recorder);
        (global.crash_handler).set_instance(slot, Some(&instance.crash));
        global.instances.lock()[slot.number()] = Some((instance.clone(), Activity::default()));

        // A CPU may have come online before the instance was in the list.
        cpu::with_read_lock(|cpus_lock| {
            cpu::online().for_each(|cpu| instance.prepare_cpu(cpu, cpus_lock));
        });
        Ok(Self(instance))
    }
}

impl Deref for InstanceGuard {
    type Target = Arc<Instance>;

    fn deref(&self) -> &Arc<Instance> {
        &self.0
    }
}

impl Drop for InstanceGuard {
    fn drop(&mut self) {
        let global = &self.0.global;
        self.0.stop_if(|| true);
        (global.crash_handler).set_instance(self.0.recorder.slot, None);
        global.timekeeper.detach(self.0.recorder.slot);
        // The notifier holds `table` while it uses an instance, and so is done with this slot.
        let _table = global.table.lock();
        global.instances.lock()[self.0.recorder.slot.number()] = None;
    }
}
