// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`TreeLines`] finds the files and lines of a tree's calls, for those calls that get printed.

use super::name_of;
use crate::{
    names::file_and_line,
    sources::{call_site, Caller, LoadedFile, ShownSite},
};
use rftrace_debuginfo::{is_same_function, CallSite};
use rftrace_file::Symbol;
use rftrace_format::{
    address::TextBase,
    errno::Returns,
    record::FunctionId,
    tree::{Captured, Tree},
};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// Gives the file that holds an address of the kernel's.
pub type FileAt<'a> = &'a dyn Fn(u64) -> Option<Rc<LoadedFile>>;

pub(super) struct TreeLines<'p, 'a> {
    tree: Tree<'p>,
    symbol: &'p dyn Fn(FunctionId) -> Option<&'a Symbol>,
    file_at: FileAt<'p>,
    text_base: TextBase,
    /// The call directly around each, by its place.
    parents: FxHashMap<u32, Captured>,
}

impl<'p, 'a> TreeLines<'p, 'a> {
    pub(super) fn new(
        tree: Tree<'p>,
        symbol: &'p dyn Fn(FunctionId) -> Option<&'a Symbol>,
        file_at: FileAt<'p>,
        text_base: TextBase,
    ) -> Self {
        let (mut parents, mut open) = (FxHashMap::default(), Vec::<Captured>::new());
        for call in tree.all_calls() {
            open.truncate(open.partition_point(|it| it.depth < call.depth));
            let parent = open.last().filter(|it| it.depth + 1 == call.depth);
            parents.extend(parent.map(|&parent| (call.place, parent)));
            open.push(call);
        }
        Self {
            tree,
            symbol,
            file_at,
            text_base,
            parents,
        }
    }

    /// Where `call` was made. All system calls come from the same line, which is left out.
    pub(super) fn site(&self, call: &Captured) -> Option<ShownSite> {
        if call.place == 0 && Returns::by_name(self.name(call).as_bytes()) == Returns::Long {
            return None;
        }
        let parent = self.parents.get(&call.place).map(|it| self.name(it));
        Some(ShownSite::new(self.place(call)?.into(), parent.as_deref()))
    }

    /// What is known of the line at which an error arose. No trace shows which `return` a function has
    /// taken, but it has got at least as far as its last call.
    pub(super) fn origin(&self, origin: &Captured) -> Option<String> {
        let symbol = (self.symbol)(origin.function)?;
        let definition = (self.file_at)(symbol.address)?.definition(symbol.address)?;
        let defined = format!("defined at {}", file_and_line(&definition));
        let children = self.parents.iter().filter(|(_, it)| *it == origin);
        let last = children.map(|(&place, _)| place).max();
        let last = last.and_then(|place| self.tree.all_calls().find(|it| it.place == place));
        let site = last.filter(|last| self.is_last(last, origin));
        let site = site.and_then(|last| self.place(&last));
        let frame = site.as_ref().and_then(|site| site.frames.first());
        Some(match frame {
            Some(it) if is_same_function(&it.function, &symbol.name) => {
                format!("{defined}, last call at {}", file_and_line(&it.source))
            }
            _ => defined,
        })
    }

    /// Whether `parent` has made no call after `child` that the tree lacks.
    fn is_last(&self, child: &Captured, parent: &Captured) -> bool {
        let own =
            (self.tree.inside(parent)).filter(|it| it.depth() == child.depth && it.calls() > 0);
        parent.omitted == 0 && own.last() == Some(rftrace_format::tree::Entry::Call(*child))
    }

    fn place(&self, call: &Captured) -> Option<CallSite> {
        let caller = self.parents.get(&call.place).map(|parent| Caller {
            address: self.text_base.function_address(parent.function),
            from: self.tree.return_address(parent),
        });
        let from = self.tree.return_address(call)?;
        call_site(from, &self.name(call), caller, self.file_at)
    }

    fn name(&self, call: &Captured) -> String {
        name_of(call.function, (self.symbol)(call.function), self.text_base)
    }
}
