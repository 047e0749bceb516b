// SPDX-License-Identifier: GPL-2.0-only

//! Backfill: finding, from its stack, the calls that a task was already in when tracing began.
//!
//! Their returns are not hooked. Instead a task that has any is unwound again at each of its
//! outermost calls, until it has none.

use super::{Recorder, MAX_STACK_FRAMES};
use crate::{
    storage::{enomem, Kernel},
    symbols::SymbolTable,
};
use core::{mem, ops::Range};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::probe::{depth::MAX_BACKFILL, flags::TraceFlags, site_set::SiteSet};
use rftrace_ffi::{
    arch::{syscall_entry_without_frame, SITE_BYTES},
    context::{PreemptDisabled, TaskWithStack},
    hooks::{fgraph::LockedTask, recursion},
    symbols::Kallsyms,
};
use rftrace_format::{address::function_id, record::FunctionId};

/// What tells whether a return address lies in a traced function.
pub(crate) struct BackfillSites {
    table: Arc<SymbolTable>,
    /// `None` for all.
    sites: Option<SiteSet<Kernel>>,
    symbols: Kallsyms,
    return_to_handler: Range<u64>,
}

impl BackfillSites {
    pub(crate) fn new(
        table: Arc<SymbolTable>,
        sites: Option<&[u64]>,
        symbols: &Kallsyms,
    ) -> Result<Self> {
        let start = symbols.return_to_handler();
        let size = table.name(start, u64::MAX).map_or(0, |name| name.size);
        Ok(Self {
            table,
            sites: sites.map(SiteSet::new).transpose().map_err(enomem)?,
            symbols: *symbols,
            return_to_handler: start..start.wrapping_add(size.into()),
        })
    }

    /// Whether a stack trace is sure to be complete. An unwinder can skip a caller, or stop, in code
    /// without a stack frame: `return_to_handler`, or a function interrupted at its start or end.
    #[inline(always)]
    fn is_reliable(&self, addresses: &[u64]) -> bool {
        // The outermost frame is the entry from user space.
        let inner = addresses.split_last().map_or(addresses, |(_, inner)| inner);
        !inner
            .iter()
            .any(|it| self.symbols.entry_text().contains(it))
            && !addresses
                .iter()
                .any(|it| self.return_to_handler.contains(it))
    }

    /// The site of the system call's entry, if a tail call has taken that off the stack. `site` is
    /// that of the outermost traceable function, and `callers` are the frames around it.
    #[inline(always)]
    fn syscall_entry(&self, task: TaskWithStack<'_>, site: u64, callers: &[u64]) -> Option<u64> {
        // Beyond entry code, the function would be an interrupt's.
        let mut callers = (callers.iter()).take_while(|it| !self.symbols.entry_text().contains(it));
        let entry =
            callers.find_map(|&it| syscall_entry_without_frame(&self.symbols, task, it, site));
        Some(self.table.function_around(entry?)?.1.site)
    }
}

/// The calls on a task's stack that the graph would have shown, the outermost first.
pub(crate) struct Backfill {
    functions: [FunctionId; MAX_BACKFILL],
    count: usize,
    /// One of them is in `set_graph_notrace`.
    pub(crate) in_notrace: bool,
    /// An unreliable stack trace may lack a call, so even an empty one must not end the backfill.
    pub(crate) is_reliable: bool,
}

impl Backfill {
    #[inline(always)]
    pub(crate) fn functions(&self) -> &[FunctionId] {
        self.functions.get(..self.count).unwrap_or_default()
    }
}

impl Recorder {
    /// The running task's calls; with a `site`, those around the call that is calling back from there.
    #[cold]
    #[inline(never)]
    pub(crate) fn backfill_running(&self, cpu: PreemptDisabled<'_>, site: Option<u64>) -> Backfill {
        let mut addresses = [0; MAX_STACK_FRAMES];
        // An idle task also runs where RCU, which the unwinder needs, does not watch its CPU.
        let can_unwind = self.rcu.backfill_sites.get(cpu).is_some() && cpu.task().pid() != 0;
        let depth = can_unwind.then(|| recursion::stack_trace(&mut addresses));
        let found = addresses.get(..depth.unwrap_or(0)).unwrap_or_default();
        let mut callers = found.iter();
        if let Some(site) = site {
            callers.find(|&&address| address == site.wrapping_add(SITE_BYTES));
        }
        self.traced_frames(cpu, cpu.into(), callers.as_slice())
    }

    /// The calls of a task that is off its CPU.
    pub(crate) fn backfill_locked(
        &self,
        cpu: PreemptDisabled<'_>,
        task: LockedTask<'_>,
    ) -> Backfill {
        self.traced_frames(
            cpu,
            task.into(),
            task.stack_trace(&mut [0; MAX_STACK_FRAMES]),
        )
    }

    /// `addresses` are return addresses, the innermost first.
    #[inline(always)]
    fn traced_frames(
        &self,
        cpu: PreemptDisabled<'_>,
        task: TaskWithStack<'_>,
        addresses: &[u64],
    ) -> Backfill {
        let mut found = Backfill {
            functions: [FunctionId::new(0); MAX_BACKFILL],
            count: 0,
            in_notrace: false,
            is_reliable: true,
        };
        let Some(traced) = self.rcu.backfill_sites.get(cpu) else {
            return found;
        };
        found.is_reliable = traced.is_reliable(addresses);
        let filters = self.rcu.graph_filters.get(cpu);
        let mut roots = filters.and_then(|filters| filters.roots.as_ref());
        let mut add = |site: u64| {
            let has = |sites: &SiteSet<Kernel>| sites.contains(site);
            if !traced.sites.as_ref().is_none_or(has) {
                return;
            }
            found.in_notrace |= filters.is_some_and(|filters| has(&filters.notrace));
            roots = roots.filter(|&roots| !has(roots));
            // What a condition would have said is not known.
            found.in_notrace |= roots.is_none()
                && self.flags.has(TraceFlags::FETCH)
                && (self.program_at(cpu, site)).is_some_and(|it| it.has_condition);
            let is_shown = roots.is_none() && !found.in_notrace;
            if let Some(place) = found.functions.get_mut(found.count).filter(|_| is_shown) {
                *place = function_id(site);
                found.count = found.count.wrapping_add(1);
            }
        };
        let (mut rest, mut is_outermost) = (addresses, true);
        while let [callees @ .., address] = rest {
            let callers = addresses.get(rest.len()..).unwrap_or_default();
            rest = callees;
            // After a call that never returns, a return address lies in the next function. The
            // address that follows entry code is that of an interrupted instruction instead.
            let inner = callees.last();
            let is_return = !inner.is_some_and(|it| traced.symbols.entry_text().contains(it));
            let instruction = address.wrapping_sub(is_return.into());
            let Some((_, function)) = traced.table.function_around(instruction) else {
                continue;
            };
            if mem::take(&mut is_outermost) {
                if let Some(entry) = traced.syscall_entry(task, function.site, callers) {
                    add(entry);
                }
            }
            // A task that was preempted before the site's callback will still report the call.
            if *address > function.site.wrapping_add(SITE_BYTES) {
                add(function.site);
            }
        }
        found
    }
}
