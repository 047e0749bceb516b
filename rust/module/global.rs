// SPDX-License-Identifier: GPL-2.0-only

//! [`Global`]: what all instances share, and the list of them.
//!
//! `table` is taken before any lock of an instance. `instances` is taken after all others.

mod modules;

use crate::{
    clock,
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
    probe::{depth::Generation, flags::TraceFlags},
};
use rftrace_ffi::{
    cpu::{self, CpusReadGuard},
    hooks::{fgraph::Slot, tracepoints::events::is_available},
    symbols::Kallsyms,
};
use rftrace_format::{clock::Timebase, event::EventId};

/// Stays patched while a graph tracer has nothing to trace. It runs only as the machine stops.
const PLACEHOLDER: &str = "kernel_halt";

/// How an instance affects the others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Activity {
    Idle,
    /// It has callbacks on fentry sites.
    Ftrace,
    /// It is a user of fgraph too.
    Fgraph,
}

/// An instance for each [`Slot`] that is in use.
type Instances = [Option<(Arc<Instance>, Activity)>; Slot::COUNT];

#[pin_data]
pub(crate) struct Global {
    pub(crate) symbols: Kallsyms,
    /// `None` if the TSC's rate is unknown.
    pub(crate) timebase: Option<Timebase>,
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
        let mut table = SymbolTable::default();
        table
            .load(symbols::kernel_section(&symbols)?, 0)
            .map_err(enomem)?;
        let placeholder_site = symbols::site_of(&table, PLACEHOLDER.as_bytes())
            .ok_or(ENOENT)
            .inspect_err(|_| pr_err!("this kernel cannot trace {PLACEHOLDER}\n"))?;
        let return_types = ReturnTypes::new(&table)?;
        let this = pin_init!(Self {
            symbols: symbols,
            timebase: clock::calibrate(),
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
        let by_time = rftrace_ffi::clock::local() / 100_000;
        self.latest_generation.fetch_max(by_time, Ordering::Relaxed);
        Generation::new(self.latest_generation.fetch_add(1, Ordering::Relaxed))
    }

    /// Notes what the instance in `slot` is doing, and tells each instance whether it has company.
    pub(crate) fn set_activity(&self, slot: Slot, activity: Activity) {
        let mut instances = self.instances.lock();
        if let Some((_, old)) = &mut instances[slot.number()] {
            *old = activity;
        }
        let is_active = |activity: Activity| usize::from(activity != Activity::Idle);
        let active: usize = instances
            .iter()
            .flatten()
            .map(|entry| is_active(entry.1))
            .sum();
        for (instance, own) in instances.iter().flatten() {
            (instance.recorder.flags).set(TraceFlags::OTHER_INSTANCES, active > is_active(*own));
        }
    }

    /// How many instances use fgraph. Each makes the kernel's part of every call longer.
    pub(crate) fn fgraph_users(&self) -> usize {
        let instances = self.instances.lock();
        instances
            .iter()
            .flatten()
            .filter(|entry| entry.1 == Activity::Fgraph)
            .count()
    }

    /// Calibrates the instances whose calls have become cheaper, since a user of fgraph has left.
    /// The caller holds no instance's lock.
    pub(crate) fn review_overheads(&self) {
        if !self.is_unloading.load(Ordering::Relaxed) {
            self.instances()
                .for_each(|instance| instance.review_overhead());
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
    /// Makes an idle instance, or fails with `ENOSPC` if all slots are in use.
    pub(crate) fn new(global: &Arc<Global>, buffer_size_kb: u64) -> Result<Self> {
        // While this lock is held, no module comes or goes and no other slot is taken.
        let table = global.table.lock();
        let free = Slot::all().find(|slot| global.instances.lock()[slot.number()].is_none());
        let slot = free.ok_or(ENOSPC)?;
        let own_table = table.without_history().map_err(enomem)?;
        let instance = Instance::new(global, slot, own_table, buffer_size_kb)?;
        global.instances.lock()[slot.number()] = Some((instance.clone(), Activity::Idle));

        // A CPU may have come online before the instance was in the list.
        cpu::with_read_lock(|cpus_lock| {
            let online = cpu::possible().filter(|&cpu| cpu::is_online(cpu));
            online.for_each(|cpu| instance.prepare_cpu(cpu, cpus_lock));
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
        self.0.stop();
        // The notifier holds `table` while it uses an instance, and so is done with this slot.
        let _table = global.table.lock();
        global.instances.lock()[self.0.recorder.slot.number()] = None;
    }
}
