// SPDX-License-Identifier: GPL-2.0-only

//! The four lists of functions, and the fentry sites that they stand for.

use super::{Control, History, Session};
use crate::{
    functions::Table,
    recorder::{GraphRules, Reasons, Traced},
    storage::{enomem, Kernel, List},
    tracers::{Attachment, Commands, Tracer},
};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    filter,
    object::Function,
    options::{Options, Switch},
    record::FunctionId,
    site_set::SiteSet,
    storage::List as _,
    table::{function_address, function_id},
    tiers::Action,
};
use rftrace_ffi::{cpu, ftrace::Sites};

/// A system call without arguments goes by the second name.
const SYSTEM_CALLS: [&[u8]; 2] = [b"__x64_sys_", b"__do_sys_"];

pub(crate) type Filter = filter::Filter<Kernel>;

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

/// Some fentry sites; `None` for a list that is clear.
#[derive(Default)]
pub(super) struct Selection(Option<List<u64>>);

impl Selection {
    fn of(filter: &Filter, table: &Table) -> Result<Self> {
        let sites = || List::try_collect(filter.members(table).map(|(_, function)| function.site));
        let sites = (!filter.is_clear()).then(sites).transpose();
        sites.map(Self).map_err(enomem)
    }

    /// ftrace has no list of exceptions by address, so all but a few is spelled out.
    fn matching(table: &Table, is_wanted: impl Fn(u64, &Function<'_>) -> bool) -> Result<Self> {
        let mut sites = List::default();
        for loaded in table.live() {
            for function in loaded.object.functions() {
                if is_wanted(loaded.serial, &function) {
                    sites.try_push(function.site).map_err(enomem)?;
                }
            }
        }
        Ok(Self(Some(sites)))
    }

    fn none() -> Self {
        Self(Some(List::default()))
    }

    fn share(&self, table: &Arc<Table>) -> Result<Arc<Traced>> {
        let sites = self.0.as_deref().map(SiteSet::new).transpose();
        let traced = Traced {
            table: table.clone(),
            sites: sites.map_err(enomem)?,
        };
        Ok(Arc::new(traced, GFP_KERNEL)?)
    }

    /// `None` if nothing is selected. ftrace cannot be told that, so the tracer is then detached.
    pub(super) fn sites(&self) -> Option<Sites<'_>> {
        match self.0.as_deref() {
            None => Some(Sites::All),
            Some([]) => None,
            Some(sites) => Some(Sites::Only(sites)),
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
    shared_table: Option<Arc<Table>>,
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
        self.roots.0.is_some()
    }

    pub(super) fn traced(&self) -> &Selection {
        &self.traced
    }

    pub(super) fn counted(&self) -> &Selection {
        &self.counted
    }

    /// Whether a function is in memory, and `action` may change its tier.
    pub(super) fn can_move(&self, table: &Table, function: FunctionId, action: Action) -> bool {
        let found = table.function_around(function_address(function));
        found.is_some_and(|(loaded, function)| !self.pins(loaded.serial, &function, action))
    }

    /// Whether a function is traced whatever its heat.
    fn pins(&self, serial: u64, function: &Function<'_>, action: Action) -> bool {
        let [traced, _, roots, muted] = &self.lists;
        let is_never_muted = || {
            traced.names_exactly(serial, function.index)
                || SYSTEM_CALLS
                    .iter()
                    .any(|prefix| function.name.starts_with(prefix))
        };
        // The graph's own lists act only on what is traced.
        roots.contains(serial, function.index)
            || muted.contains(serial, function.index)
            || (action == Action::Mute && is_never_muted())
    }

    /// The sites to trace, and those only to count.
    fn select(&self, table: &Table, tiers: Option<&History>) -> Result<(Selection, Selection)> {
        let [traced, untraced, ..] = &self.lists;
        let tiers = tiers.filter(|t| t.action == Action::Promote || !t.changes().is_empty());
        if tiers.is_none() && untraced.members(table).next().is_none() {
            return Ok((Selection::of(traced, table)?, Selection::none()));
        }
        let is_listed = |serial, function: &Function<'_>| {
            let has = |filter: &Filter| filter.contains(serial, function.index);
            (traced.is_clear() || has(traced)) && !has(untraced)
        };
        let is_demoted = |serial, function: &Function<'_>| {
            tiers.is_some_and(|tiers| {
                tiers.applies_to(function_id(function.site)) == (tiers.action == Action::Mute)
                    && !self.pins(serial, function, tiers.action)
            })
        };
        let select = |demoted: bool| {
            Selection::matching(table, |serial, function| {
                is_listed(serial, function) && is_demoted(serial, function) == demoted
            })
        };
        let counts = tiers.is_some_and(|tiers| tiers.action == Action::Promote);
        let counted = counts.then(|| select(true)).transpose()?;
        Ok((select(false)?, counted.unwrap_or_else(Selection::none)))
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
        commands: Option<Commands>,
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

    /// Attaches the current tracer, which goes on with what it has gathered.
    fn attach(&self, control: &Control, sites: Sites<'_>) -> Result<Option<Attachment>> {
        let (tracer, state) = (control.tracer, &control.following);
        let following = self.new_following(&self.recorder, state.purpose(tracer), state.sizes())?;
        tracer.attach(&self.symbols, &self.recorder, following, sites)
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
        let is_stale = |old: &Arc<Table>| are_sites_new || !Arc::ptr_eq(old, &table);
        let shared = state.shared_table.as_ref().filter(|&old| is_stale(old));
        let shared = shared.map(|_| traced.share(&table)).transpose()?;

        if are_sites_new {
            match (&mut control.attachment, traced.sites()) {
                (Some(attachment), Some(sites)) => attachment.set_sites(sites)?,
                (None, Some(sites)) => control.attachment = self.attach(control, sites)?,
                (_, None) => control.attachment = None,
            }
        }
        if let Some(rules) = rules {
            self.recorder
                .gate
                .set(Reasons::GRAPH_RULES, rules.is_some());
            let has_muted = matches!(muted.sites(), Some(Sites::Only(_)));
            self.recorder.gate.set(Reasons::GRAPH_NOTRACE, has_muted);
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
            Tracer::Graph => options.has(Switch::GraphEarlier),
            _ => tracer == Tracer::CallGraph,
        };
        let (state, gate) = (&mut control.functions, &self.recorder.gate);
        if is_wanted != state.shared_table.is_some() {
            let table = is_wanted.then(|| self.table());
            let shared = table.as_ref().map(|table| state.traced.share(table));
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

fn graph_rules(roots: &Selection, muted: &Selection) -> Result<Option<Arc<GraphRules>>> {
    if roots.0.is_none() && muted.0.is_none() {
        return Ok(None);
    }
    let rules = GraphRules {
        roots: roots
            .0
            .as_deref()
            .map(SiteSet::new)
            .transpose()
            .map_err(enomem)?,
        muted: SiteSet::new(muted.0.as_deref().unwrap_or_default()).map_err(enomem)?,
    };
    Ok(Some(Arc::new(rules, GFP_KERNEL)?))
}
