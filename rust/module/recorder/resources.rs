// SPDX-License-Identifier: GPL-2.0-only

//! [`Resources`]: the memory and the references that settings give to callbacks.

use super::{
    waits::WaitTable, BackfillSites, BoundPrograms, ErrorCounts, SleepClocks, TaskLists, TaskNames,
    TracingClocks,
};
use crate::storage::{enomem, Kernel};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    config::{conditions::Conditions, selection::Selection},
    probe::{hot_counters, site_set::SiteSet},
    util::bitmap::Bitmap,
};
use rftrace_ffi::{
    cpu,
    memory::VmallocBuf,
    rcu::Rcu,
    tasks::{Cgroup, PidNamespace},
};

pub(crate) type CpuSet = Bitmap<VmallocBuf>;
pub(crate) type HotCounters = hot_counters::HotCounters<VmallocBuf>;

/// Declares each resource twice: as its owner holds it, and as callbacks read it.
macro_rules! resources {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {
        /// Each exists only while some setting needs it.
        #[derive(Clone, Default)]
        pub(crate) struct Resources {
            $($(#[$doc])* pub(crate) $name: Option<Arc<$type>>,)*
        }

        #[derive(Default)]
        pub(crate) struct RcuResources {
            $(pub(crate) $name: Rcu<$type>,)*
        }

        impl RcuResources {
            /// Hands callbacks the resources that differ, and waits until none uses an old one.
            pub(crate) fn publish(&self, resources: &Resources) {
                $(self.$name.replace(resources.$name.as_ref());)*
            }
        }
    };
}

resources! {
    task_lists: TaskLists,
    cgroup: Cgroup,
    task_names: TaskNames,
    /// The CPUs that `tracing_cpumask` leaves out.
    masked_cpus: CpuSet,
    graph_filters: GraphFilters,
    conditions: Conditions,
    programs: BoundPrograms,
    backfill_sites: BackfillSites,
    sleep_clocks: SleepClocks,
    tracing_clocks: TracingClocks,
    hot_counters: HotCounters,
    error_counts: ErrorCounts,
    waits: WaitTable,
    /// Under `record-sched`, the pid namespace of whoever turned that on.
    sched_namespace: PidNamespace,
}

pub(crate) fn cpu_set(cpus: impl Iterator<Item = u32>) -> Result<CpuSet> {
    let set = Bitmap::new(VmallocBuf::zeroed(cpu::id_limit().div_ceil(64) as usize)?);
    cpus.for_each(|cpu| _ = set.set(cpu, true));
    Ok(set)
}

/// The sites of `set_graph_function`, unless it is clear, and of `set_graph_notrace`.
pub(crate) struct GraphFilters {
    pub(crate) roots: Option<SiteSet<Kernel>>,
    pub(crate) notrace: SiteSet<Kernel>,
}

impl GraphFilters {
    pub(crate) fn new(roots: Option<&[u64]>, notrace: &[u64]) -> Result<Arc<Self>> {
        let this = Self {
            roots: roots.map(SiteSet::new).transpose().map_err(enomem)?,
            notrace: SiteSet::new(notrace).map_err(enomem)?,
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    /// `None` if both lists are clear.
    pub(crate) fn of(selection: &Selection<Kernel>) -> Result<Option<Arc<Self>>> {
        match selection.graph_lists() {
            (None, None) => Ok(None),
            (roots, notrace) => Self::new(roots, notrace.unwrap_or_default()).map(Some),
        }
    }
}
