// SPDX-License-Identifier: GPL-2.0-only

//! The four lists of functions, and the fentry sites that they stand for.

use super::{Control, Session};
use crate::{
    functions::Table,
    recorder::{GraphRules, Reasons},
    storage::{enomem, Kernel, List},
    tracers::{Attachment, Commands},
};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{filter, site_set::SiteSet, storage::List as _};
use rftrace_ffi::{cpu, ftrace::Sites};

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
    fn traced(traced: &Filter, untraced: &Filter, table: &Table) -> Result<Self> {
        if untraced.members(table).next().is_none() {
            return Self::of(traced, table);
        }
        let mut sites = List::default();
        for loaded in table.live() {
            for function in loaded.object.functions() {
                let has = |filter: &Filter| filter.contains(loaded.serial, function.index);
                if (traced.is_clear() || has(traced)) && !has(untraced) {
                    sites.try_push(function.site).map_err(enomem)?;
                }
            }
        }
        Ok(Self(Some(sites)))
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

#[derive(Default)]
pub(super) struct State {
    lists: [Filter; 4],
    /// What the attachment and the recorder have been told.
    traced: Selection,
    roots: Selection,
    muted: Selection,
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
    fn retarget(&self, control: &mut Control) -> Result {
        let (table, state) = (self.table(), &control.functions);
        let [traced, untraced, roots, muted] = &state.lists;
        let traced = Selection::traced(traced, untraced, &table)?;
        let (roots, muted) = (Selection::of(roots, &table)?, Selection::of(muted, &table)?);
        let are_rules_new =
            (roots.sites(), muted.sites()) != (state.roots.sites(), state.muted.sites());
        let rules = are_rules_new
            .then(|| graph_rules(&roots, &muted))
            .transpose()?;

        if traced.sites() != state.traced.sites() {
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
            cpu::while_settled(|settled| self.recorder.graph_rules.replace(rules, settled));
        }
        let state = &mut control.functions;
        (state.traced, state.roots, state.muted) = (traced, roots, muted);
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
