// SPDX-License-Identifier: GPL-2.0-only

//! The fentry sites that the lists of functions and the tiers stand for.

use super::{Filter, State};
use crate::{
    functions::SymbolTable,
    recorder::{GraphRules, Traced},
    session::History,
    storage::{enomem, List},
};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{config::tiers::Action, probe::site_set::SiteSet, symbols::section::Function};
use rftrace_ffi::{ftrace::Sites, symbols::Kallsyms};
use rftrace_format::{
    address::{function_address, function_id},
    record::FunctionId,
    storage::List as _,
};

/// A system call without arguments goes by the second name.
const SYSTEM_CALLS: [&[u8]; 2] = [b"__x64_sys_", b"__do_sys_"];

/// Some fentry sites; `None` for a list that is clear.
#[derive(Default)]
pub(in crate::session) struct Selection(Option<List<u64>>);

impl Selection {
    pub(super) fn of(filter: &Filter, table: &SymbolTable) -> Result<Self> {
        let sites = || List::try_collect(filter.members(table).map(|(_, function)| function.site));
        let sites = (!filter.is_clear()).then(sites).transpose();
        sites.map(Self).map_err(enomem)
    }

    /// ftrace has no list of exceptions by address, so all but a few is spelled out.
    fn matching(
        table: &SymbolTable,
        is_wanted: impl Fn(u64, &Function<'_>) -> bool,
    ) -> Result<Self> {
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

    pub(super) fn none() -> Self {
        Self(Some(List::default()))
    }

    pub(super) fn is_clear(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn share(
        &self,
        table: &Arc<SymbolTable>,
        symbols: &Kallsyms,
    ) -> Result<Arc<Traced>> {
        let sites = self.0.as_deref().map(SiteSet::new).transpose();
        let traced = Traced::new(table.clone(), sites.map_err(enomem)?, symbols);
        Ok(Arc::new(traced, GFP_KERNEL)?)
    }

    /// `None` if nothing is selected, which ftrace cannot be told.
    pub(in crate::session) fn sites(&self) -> Option<Sites<'_>> {
        match self.0.as_deref() {
            None => Some(Sites::All),
            Some([]) => None,
            Some(sites) => Some(Sites::Only(sites)),
        }
    }
}

impl State {
    /// Whether a function is in memory, and `action` may change its tier.
    pub(in crate::session) fn can_move(
        &self,
        table: &SymbolTable,
        function: FunctionId,
        action: Action,
    ) -> bool {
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
    pub(super) fn select(
        &self,
        table: &SymbolTable,
        tiers: Option<&History>,
    ) -> Result<(Selection, Selection)> {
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

pub(super) fn graph_rules(roots: &Selection, muted: &Selection) -> Result<Option<Arc<GraphRules>>> {
    if roots.is_clear() && muted.is_clear() {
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
