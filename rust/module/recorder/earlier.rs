// SPDX-License-Identifier: GPL-2.0-only

//! Finding the calls that a task was already in when tracing began.
//!
//! Their returns are not hooked. Instead a task that has any is unwound again at each of its
//! outermost calls, until it has none.

use super::{Recorder, MAX_STACK_FRAMES, SITE_BYTES};
use crate::{functions::Table, storage::Kernel};
use kernel::sync::Arc;
use rftrace_core::{depth::MAX_EARLIER, record::FunctionId, site_set::SiteSet, table::function_id};
use rftrace_ffi::{guarded, pinned::Pinned};

/// What tells whether a return address lies in a traced function.
pub(crate) struct Traced {
    pub(crate) table: Arc<Table>,
    /// `None` for all.
    pub(crate) sites: Option<SiteSet<Kernel>>,
}

/// Calls on a task's stack, the outermost first.
pub(crate) struct Earlier {
    functions: [FunctionId; MAX_EARLIER],
    count: usize,
    /// One of them is in `set_graph_notrace`.
    pub(crate) is_muted: bool,
}

impl Earlier {
    #[inline(always)]
    pub(crate) fn functions(&self) -> &[FunctionId] {
        self.functions.get(..self.count).unwrap_or_default()
    }
}

impl Recorder {
    /// Those that the graph would have shown around the call whose fentry site is calling back.
    #[cold]
    #[inline(never)]
    pub(crate) fn earlier_calls(&self, cpu: Pinned<'_>, site: u64) -> Earlier {
        let mut earlier = Earlier {
            functions: [FunctionId::new(0); MAX_EARLIER],
            count: 0,
            is_muted: false,
        };
        // An idle task also runs where RCU, which the unwinder needs, does not watch its CPU.
        let Some(traced) = self.traced.get(cpu).filter(|_| cpu.task().pid() != 0) else {
            return earlier;
        };
        let mut addresses = [0; MAX_STACK_FRAMES];
        let depth = guarded::stack_trace(&mut addresses);
        let mut callers = addresses.iter().take(depth);
        callers.find(|&&address| address == site.wrapping_add(SITE_BYTES));

        let rules = self.graph_rules.get(cpu);
        let mut roots = rules.and_then(|rules| rules.roots.as_ref());
        while let Some(&address) = callers.next_back() {
            // After a call that never returns, the address lies in the next function.
            let Some((_, function)) = traced.table.function_around(address.wrapping_sub(1)) else {
                continue;
            };
            let has = |sites: &SiteSet<Kernel>| sites.contains(function.site);
            if !traced.sites.as_ref().is_none_or(has) {
                continue;
            }
            earlier.is_muted |= rules.is_some_and(|rules| has(&rules.muted));
            roots = roots.filter(|&roots| !has(roots));
            let is_shown = roots.is_none() && !earlier.is_muted;
            if let Some(place) = earlier
                .functions
                .get_mut(earlier.count)
                .filter(|_| is_shown)
            {
                *place = function_id(function.site);
                earlier.count = earlier.count.wrapping_add(1);
            }
        }
        earlier
    }
}
