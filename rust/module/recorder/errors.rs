// SPDX-License-Identifier: GPL-2.0-only

//! Telling errors in roots' return values, and recording those that programs get.

use super::Recorder;
use crate::{
    storage::{enomem, Kernel, List},
    symbols::SymbolTable,
};
use core::sync::atomic::Ordering::Relaxed;
use kernel::{prelude::*, sync::Arc};
use rftrace_core::probe::site_set::SiteSet;
use rftrace_ffi::{context::PreemptDisabled, memory::VmallocBuf};
use rftrace_format::{
    address::function_id,
    errno::{Errno, Returns},
    record::{ErrorRecord, FunctionId, Request},
    storage::List as _,
};

/// Each CPU has a page, on its NUMA node.
const WORDS_PER_CPU: usize = rftrace_ffi::memory::PAGE_WORDS;

/// The kernel's functions whose names tell their return types. The module knows no others.
pub(crate) struct ReturnTypes {
    syscalls: SiteSet<Kernel>,
    driver_probe: Option<FunctionId>,
}

impl ReturnTypes {
    pub(crate) fn new(table: &SymbolTable) -> Result<Arc<Self>> {
        let (mut syscalls, mut driver_probe) = (List::default(), None);
        let kernel = table.live().next().ok_or(ENOENT)?;
        for function in kernel.section.functions() {
            match Returns::by_name(function.name) {
                Returns::Long => syscalls.try_push(function.site).map_err(enomem)?,
                Returns::IntOfEitherSign => {
                    driver_probe.get_or_insert(function_id(function.site));
                }
                _ => {}
            }
        }
        let types = Self {
            syscalls: SiteSet::new(&syscalls).map_err(enomem)?,
            driver_probe,
        };
        Ok(Arc::new(types, GFP_KERNEL)?)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum ErrorCounter {
    /// The system calls that have an error record.
    Syscalls,
    /// The io_uring operations that have one.
    IoUring,
    /// The roots that were drivers' probes, whether or not they failed.
    DriverProbes,
}

/// Counts that hold even when the buffers lose records.
pub(crate) struct ErrorCounts(VmallocBuf);

impl ErrorCounts {
    pub(crate) fn new() -> Result<Self> {
        VmallocBuf::per_cpu::<WORDS_PER_CPU>().map(Self)
    }

    pub(crate) fn sum(&self, counter: ErrorCounter) -> u64 {
        let words = self.0.iter().skip(counter as usize).step_by(WORDS_PER_CPU);
        words.fold(0, |sum, word| sum.wrapping_add(word.load(Relaxed)))
    }

    /// Only tasks count, each with preemption off on `cpu`.
    #[inline(always)]
    fn count(&self, cpu: u16, counter: ErrorCounter) {
        let index = usize::from(cpu).wrapping_mul(WORDS_PER_CPU) | counter as usize;
        if let Some(word) = self.0.get(index) {
            word.store(word.load(Relaxed).wrapping_add(1), Relaxed);
        }
    }
}

impl Recorder {
    /// Whether `capture_when` wants the tree of a root that has just returned.
    #[inline(always)]
    pub(crate) fn wants_tree(
        &self,
        cpu: PreemptDisabled<'_>,
        root: FunctionId,
        duration: u64,
        value: Option<u64>,
    ) -> bool {
        // With closures, the compiler leaves this out of line.
        let Some(conditions) = self.rcu.conditions.get(cpu) else {
            return false;
        };
        let error = match value {
            Some(value) => self.error_of_root(cpu, root, value),
            None => None,
        };
        conditions.keep(duration, error)
    }

    #[inline(always)]
    fn error_of_root(
        &self,
        cpu: PreemptDisabled<'_>,
        function: FunctionId,
        value: u64,
    ) -> Option<Errno> {
        let types = &*self.return_types;
        if types.driver_probe == Some(function) {
            self.count_error(cpu, ErrorCounter::DriverProbes);
            return Errno::returned(value, Returns::IntOfEitherSign);
        }
        // Most results end at this cheaper test.
        Errno::returned(value, Returns::Int)?;
        // A value that is no error under an unknown type is none as a `long` either.
        let errno = Errno::returned(value, Returns::Unknown)?;
        if types.syscalls.contains_function(function) {
            return Errno::returned(value, Returns::Long);
        }
        Some(errno)
    }

    /// Records an error of the running task, if that is traced and `capture_when` wants it.
    #[inline(never)]
    pub(crate) fn record_error(&self, cpu: PreemptDisabled<'_>, record: ErrorRecord) {
        let (flags, conditions) = (self.flags.get(), self.rcu.conditions.get(cpu));
        if conditions.is_some_and(|conditions| conditions.want(record.errno))
            && self.is_recording(flags, cpu)
            && self.selects(flags, cpu, cpu.task())
        {
            let counter = match record.request {
                Request::IoUring(_) => ErrorCounter::IoUring,
                _ => ErrorCounter::Syscalls,
            };
            self.count_error(cpu, counter);
            self.record_slowly(cpu, &record.encode());
        }
    }

    #[inline(always)]
    fn count_error(&self, cpu: PreemptDisabled<'_>, counter: ErrorCounter) {
        if let Some(counts) = self.rcu.error_counts.get(cpu) {
            counts.count(self.cpu_number(cpu), counter);
        }
    }
}
