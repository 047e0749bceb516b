// SPDX-License-Identifier: GPL-2.0-only

//! The four lists of functions, and keeping ftrace and the recorder in step with them.

mod selection;

use super::{Control, Session};
use crate::{
    functions::SymbolTable,
    recorder::Reasons,
    storage::{enomem, Kernel},
    tracers::{Tracer, Triggers},
};
use core::slice;
use kernel::{prelude::*, sync::Arc};
use rftrace_core::config::{
    filter,
    options::{Options, TraceOption},
    tiers::Action,
};
use rftrace_ffi::{cpu, ftrace::Sites};
use selection::{graph_rules, Selection};

pub(crate) type Filter = filter::Filter<Kernel>;

/// Stays patched while a graph tracer has nothing to trace. It runs only as the machine stops.
pub(super) const PLACEHOLDER: &str = "kernel_halt";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FunctionList {
    Traced,
    Untraced,
    GraphRoots,
    GraphMuted,
}

impl FunctionList {
    const ALL: [Self; 4] = [
        Self::Traced,
        Self::Untraced,
        Self::GraphRoots,
        Self::GraphMuted,
    ];

    pub(crate) const fn file(self) -> &'static str {
        match self {
            Self::Traced => "set_ftrace_filter",
            Self::Untraced => "set_ftrace_notrace",
            Self::GraphRoots => "set_graph_function",
            Self::GraphMuted => "set_graph_notrace",
        }
    }
}

pub(super) struct State {
    lists: [Filter; 4],
    /// What the attachment and the recorder have been told.
    traced: Selection,
    roots: Selection,
    muted: Selection,
    /// The count-only tier.
    counted: Selection,
    /// The table that the recorder has for finding earlier calls.
    shared_table: Option<Arc<SymbolTable>>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            lists: Default::default(),
            traced: Selection::default(),
            roots: Selection::default(),
            muted: Selection::default(),
            counted: Selection::none(),
            shared_table: None,
        }
    }
}

impl State {
    pub(super) fn list(&self, list: FunctionList) -> &Filter {
        &self.lists[list as usize]
    }

    pub(super) fn has_roots(&self) -> bool {
        !self.roots.is_clear()
    }

    pub(super) fn traced(&self) -> &Selection {
        &self.traced
    }

    pub(super) fn counted(&self) -> &Selection {
        &self.counted
    }
}

impl Session {
    pub(crate) fn functions(&self, list: FunctionList) -> Result<Filter> {
        let control = self.control.lock();
        control
            .functions
            .list(list)
            .copy(&self.table())
            .map_err(enomem)
    }

    /// Replaces a list, and the commands too if there are new ones.
    pub(crate) fn set_functions(
        &self,
        list: FunctionList,
        filter: Filter,
        commands: Option<Triggers>,
    ) -> Result {
        let mut control = self.control.lock();
        let commands = commands.map(|commands| self.arm(&commands)).transpose()?;
        self.replace_list(&mut control, list, filter)?;
        if let Some(commands) = commands {
            self.activate(&mut control, commands);
        }
        Ok(())
    }

    /// Brings the lists up to date with the table.
    pub(super) fn refresh_lists(&self, control: &mut Control) -> Result {
        for list in FunctionList::ALL {
            if control.functions.list(list).waiting().next().is_some() {
                let filter = control.functions.list(list).copy(&self.table());
                self.replace_list(control, list, filter.map_err(enomem)?)?;
            }
        }
        self.retarget(control)
    }

    fn replace_list(
        &self,
        control: &mut Control,
        list: FunctionList,
        mut filter: Filter,
    ) -> Result {
        let report = |word: &[u8], refusal| _ = self.refuse(list.file(), From::from(refusal), word);
        filter
            .admit_modules(&self.table(), report)
            .map_err(enomem)?;
        if list == FunctionList::Traced && filter.is_clear() {
            // Not only once every function has been patched.
            self.recorder.gate.set(Reasons::STACKS, false);
        }
        let old = core::mem::replace(&mut control.functions.lists[list as usize], filter);
        let result = self.retarget(control);
        if result.is_err() {
            control.functions.lists[list as usize] = old;
        }
        self.allow_stacks(control);
        result
    }

    /// The sites that call `tracer`. A graph tracer always has one, so that it can be calibrated
    /// before its first call, and calls in flight return to it after its last.
    pub(super) fn sites_for<'a>(
        &'a self,
        tracer: Tracer,
        traced: &'a Selection,
    ) -> Option<Sites<'a>> {
        let placeholder = Sites::Only(slice::from_ref(&self.placeholder_site));
        traced
            .sites()
            .or(tracer.takes_durations().then_some(placeholder))
    }

    /// Tells ftrace and the recorder what the lists now select.
    pub(super) fn retarget(&self, control: &mut Control) -> Result {
        let (table, state) = (self.table(), &control.functions);
        let [_, _, roots, muted] = &state.lists;
        let tiers = control.tiers.current().cloned();
        let (traced, counted) = state.select(&table, tiers.as_deref())?;
        let (roots, muted) = (Selection::of(roots, &table)?, Selection::of(muted, &table)?);
        let are_rules_new =
            (roots.sites(), muted.sites()) != (state.roots.sites(), state.muted.sites());
        let rules = are_rules_new
            .then(|| graph_rules(&roots, &muted))
            .transpose()?;

        let are_sites_new = traced.sites() != state.traced.sites();
        let is_stale = |old: &Arc<SymbolTable>| are_sites_new || !Arc::ptr_eq(old, &table);
        let shared = state.shared_table.as_ref().filter(|&old| is_stale(old));
        let shared = shared
            .map(|_| traced.share(&table, &self.symbols))
            .transpose()?;

        if are_sites_new {
            let tracer = control.tracer;
            match (&mut control.attachment, self.sites_for(tracer, &traced)) {
                (Some(attachment), Some(sites)) => attachment.set_sites(sites)?,
                // Only a tracer that takes no durations can be without an attachment.
                (attachment, Some(sites)) => {
                    *attachment = tracer.attach(&self.symbols, &self.recorder, None, sites)?
                }
                (attachment, None) => *attachment = None,
            }
        }
        if let Some(rules) = rules {
            self.recorder
                .gate
                .set(Reasons::GRAPH_RULES, rules.is_some());
            // A list that waits for a module counts too, or loading it would outdate the calibration.
            self.recorder
                .gate
                .set(Reasons::GRAPH_NOTRACE, !muted.is_clear());
            cpu::while_settled(|settled| self.recorder.graph_rules.replace(rules, settled));
        }
        let state = &mut control.functions;
        (state.traced, state.roots, state.muted) = (traced, roots, muted);
        if shared.is_some() {
            cpu::while_settled(|settled| self.recorder.traced.replace(shared, settled));
            state.shared_table = Some(table.clone());
        }
        if let Some(tiers) = tiers.filter(|tiers| tiers.action == Action::Mute) {
            let (now, changes) = (self.recorder.now(), tiers.changes().iter());
            changes
                .filter(|change| !state.can_move(&table, change.hot.function, Action::Mute))
                .for_each(|change| change.end(now));
        }
        if counted.sites() != state.counted.sites() {
            state.counted = counted;
            self.attach_counter(control);
        }
        Ok(())
    }

    /// Has the recorder look for calls from before the trace, if `tracer` wants them.
    pub(super) fn look_for_earlier_calls(
        &self,
        control: &mut Control,
        tracer: Tracer,
        options: Options,
    ) -> Result {
        let is_wanted = match tracer {
            Tracer::Graph => options.has(TraceOption::GraphEarlier),
            _ => tracer.takes_durations(),
        };
        let (state, gate) = (&mut control.functions, &self.recorder.gate);
        if is_wanted != state.shared_table.is_some() {
            let table = is_wanted.then(|| self.table());
            let shared = table
                .as_ref()
                .map(|table| state.traced.share(table, &self.symbols));
            let shared = shared.transpose()?;
            // The reason also keeps the unwinder's own calls out of the trace, so it stands longest.
            gate.set(Reasons::EARLIER, true);
            cpu::while_settled(|settled| self.recorder.traced.replace(shared, settled));
            gate.set(Reasons::EARLIER, is_wanted);
            state.shared_table = table;
        }
        Ok(())
    }
}
