// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel's files and lines in [`Names`]. Each place that calls a function is a site of its own,
//! so a call's [`FunctionRef`] says where it was made.

use super::{FunctionRef, LoadEpoch, Names, Site};
use crate::{
    show::escaped,
    sources::{call_site, Caller, DebugPaths, LoadedFile, ShownSite, Sources},
};
use anyhow::{Context, Result};
use rftrace_file::{Object, Space};
use rftrace_format::record::{FunctionId, ReturnAddress};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// What a reader shows of the source. Debug information is not touched for more.
#[derive(Clone, Copy, Debug, Default)]
pub struct ShownLines {
    /// Where each call was made.
    pub calls: bool,
    /// Where each function is defined.
    pub definitions: bool,
}

pub(crate) struct Lines {
    sources: Sources,
    shown: ShownLines,
    /// Whether the user has asked for lines, by an option.
    is_asked_for: bool,
    has_return_addresses: bool,
    /// By the callee's site, the return address, and for a tail call the caller's site.
    calls: FxHashMap<(LoadEpoch, u32, ReturnAddress, Option<u32>), u32>,
}

impl Names {
    /// Prepares to show lines. Call it after [`Self::sort`], and before the first look-up.
    pub(crate) fn find_lines(
        &mut self,
        release: &str,
        paths: &DebugPaths,
        shown: ShownLines,
    ) -> Result<()> {
        let kernel = match self.kernel() {
            None if paths.is_empty() => return Ok(()),
            kernel => kernel.context("the trace has no kernel functions")?,
        };
        let mut sources = Sources::new(release, kernel, paths)?;
        let objects = self.objects.values_mut();
        for object in objects.filter(|it| it.space == Space::KERNEL && shown.definitions) {
            if let Some(file) = load(&mut sources, object) {
                (object.symbols.iter_mut()).for_each(|it| it.source = file.definition(it.address));
            }
        }
        self.lines = Some(Box::new(Lines {
            sources,
            shown,
            is_asked_for: !paths.is_empty(),
            has_return_addresses: false,
            calls: FxHashMap::default(),
        }));
        Ok(())
    }

    /// `callee` as it was called at `time` inside the traced `caller`, with a return address.
    pub(crate) fn called(
        &mut self,
        callee: FunctionRef,
        from: ReturnAddress,
        caller: Option<FunctionRef>,
        time: u64,
    ) -> FunctionRef {
        let Some(mut lines) = self.lines.take_if(|lines| lines.shown.calls) else {
            return callee;
        };
        lines.has_return_addresses = true;
        let caller = caller.filter(|_| from.is_tail_call());
        let (epoch, _) = self.epoch(Space::KERNEL, time);
        let key = (epoch, callee.site, from, caller.map(|it| it.site));
        let site = *lines.calls.entry(key).or_insert_with(|| {
            let caller = caller.map(|it| Caller {
                address: self.text_base.function_address(FunctionId::new(it.id)),
                from: self.site(it.site).from,
            });
            let name = &self.function(callee.function).identity.name;
            let place = call_site(from, name, caller, |address| {
                let (object, _) = self.symbol(Space::KERNEL, address, time)?;
                load(&mut lines.sources, object)
            });
            self.sites.push(Site {
                from: Some(from),
                place: place.map(Rc::new),
                ..self.site(callee.site).clone()
            });
            self.sites.len() as u32 - 1
        });
        self.lines = Some(lines);
        FunctionRef { site, ..callee }
    }

    /// Where a call of the kernel's was made, as it is shown inside `parent`.
    #[inline]
    pub(crate) fn shown_site(
        &self,
        func: FunctionRef,
        parent: Option<FunctionRef>,
    ) -> Option<ShownSite> {
        let place = self.site(func.site).place.clone()?;
        let parent = parent.map(|it| &*self.function(it.function).identity.name);
        Some(ShownSite::new(place, parent))
    }

    /// One line on the debug information that is missing, if the trace or the user calls for any.
    pub(crate) fn missing_lines(&self) -> Option<String> {
        let lines = self.lines.as_ref();
        let lines = lines.filter(|it| it.has_return_addresses || it.is_asked_for)?;
        lines.sources.hint()
    }

    /// [`Self::missing_lines`], or else how to record a trace that has the lines of its calls.
    pub(crate) fn hint_on_lines(&mut self, tracer: &str) -> Option<String> {
        let knows_option = self.kernel()?.debug_package.is_some();
        let lines = self.lines.as_mut()?;
        if lines.has_return_addresses || !knows_option || tracer != "function_graph" {
            return lines.sources.hint();
        }
        let record = "for the file and line of each call, record with --lines";
        if lines.sources.has_kernel() {
            return Some(lines.sources.hint().unwrap_or(record.into()));
        }
        let advice = lines.sources.advice();
        Some(format!("{record}, and {}", escaped(&advice)))
    }
}

fn load(sources: &mut Sources, object: &Object) -> Option<Rc<LoadedFile>> {
    let symbols = object.symbols.iter().map(|it| (&*it.name, it.address));
    sources.load((&object.name, object.since), &object.build_id, symbols)
}
