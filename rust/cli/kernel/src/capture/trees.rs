// SPDX-License-Identifier: MIT OR Apache-2.0

//! Putting trees together from the raw pages, and printing each under a heading.

use super::{symbols::Symbols, syscall_of, Question};
use crate::pages::Pipe;
use anyhow::{anyhow, Result};
use rftrace_core::{
    errno::Errno,
    page::{Decoder, Page, PAGE_WORDS},
    record::{Body, FunctionId, Task},
    storage::Heap,
    tree::{Added, Assembler, Captured, Tree},
};
use rftrace_file::Type;
use rftrace_read::{
    show::{escaped, Duration},
    tree::{self, Style},
};
use std::io::{self, Write};

/// How many pages of a CPU are taken at a time.
const PAGES: usize = 64;

pub(super) struct Printer {
    lanes: Vec<(Pipe, Assembler<Heap>)>,
    pages: Vec<Page>,
    describer: Describer,
    shown: u64,
    limit: u64,
}

impl Printer {
    /// It prints no more than `limit` trees.
    pub(super) fn new(
        pipes: Vec<Pipe>,
        question: Question,
        folds_noise: bool,
        limit: u64,
    ) -> Result<Self> {
        let style = Style {
            colour: rftrace_read::wants_colour(),
            folds_noise,
            marks_origin: question == Question::Failed,
        };
        Ok(Self {
            lanes: pipes
                .into_iter()
                .map(|pipe| (pipe, Assembler::default()))
                .collect(),
            pages: vec![[0; PAGE_WORDS]; PAGES],
            describer: Describer {
                symbols: Symbols::load()?,
                style,
            },
            shown: 0,
            limit,
        })
    }

    pub(super) fn shown(&self) -> u64 {
        self.shown
    }

    pub(super) fn is_done(&self) -> bool {
        self.shown >= self.limit
    }

    /// Prints some of the trees that have arrived, and says whether to look for more.
    pub(super) fn print_some(&mut self) -> Result<bool> {
        let (mut texts, mut has_read) = (Vec::new(), false);
        for (pipe, assembler) in &mut self.lanes {
            let count = pipe.read(&mut self.pages)?;
            has_read |= count > 0;
            for page in &self.pages[..count] {
                let mut decoder = Decoder::new(page)?;
                if decoder.header().lost > 0 {
                    assembler.forget();
                }
                while let Some(event) = decoder.next(page)? {
                    let Body::TreePart(part) = event.body else {
                        continue;
                    };
                    let added = assembler.add(part, decoder.payload(page));
                    if added.map_err(|_| anyhow!("there is no memory for a tree"))? == Added::Whole
                    {
                        let text =
                            self.describer
                                .describe(assembler.tree(), &event.task, event.time)?;
                        texts.extend(text.map(|text| (event.time, text)));
                    }
                }
            }
        }
        texts.sort_by_key(|&(time, _)| time);
        for (_, text) in texts {
            if !self.is_done() {
                io::stdout().write_all(&text)?;
                self.shown += 1;
            }
        }
        Ok(has_read && !self.is_done())
    }
}

struct Describer {
    symbols: Symbols,
    style: Style,
}

impl Describer {
    /// Nothing, if the tree is no answer to the question after all.
    fn describe(&mut self, tree: Tree<'_>, task: &Task, time: u64) -> Result<Option<Vec<u8>>> {
        self.symbols.learn(tree, time)?;
        let Some(root) = tree.root() else {
            return Ok(None);
        };
        let outcome = match (self.style.marks_origin, self.error_of(&root)) {
            (false, _) => format!("took {}", Duration(root.duration)),
            (true, None) => return Ok(None),
            (true, Some(errno)) => {
                let error = errno
                    .name()
                    .map_or_else(|| format!("error {}", errno.number()), String::from);
                match tree::origin(&tree, &|function| self.symbols.get(function)) {
                    Some(origin) => format!(
                        "failed with {error}, from {}",
                        self.name_of(origin.function)
                    ),
                    None => format!("failed with {error}; the tree is too big to tell its origin"),
                }
            }
        };
        let name = task.name_bytes();
        let name =
            String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default());
        let function = self.name_of(root.function);
        let function = syscall_of(&function).unwrap_or(&function);
        let heading = format!("{name}-{}: {function} {outcome}", task.pid);
        let mut text = format!("# {}\n", escaped(&heading)).into_bytes();
        tree::print(
            &mut text,
            &tree,
            &|function| self.symbols.get(function),
            self.style,
        )?;
        text.push(b'\n');
        Ok(Some(text))
    }

    /// The module judges the low half of a register, without its type. So it also keeps a `void`
    /// function's leftovers, and an `lseek` to just under 4 GB.
    fn error_of(&self, call: &Captured) -> Option<Errno> {
        let is_syscall = syscall_of(&self.name_of(call.function)).is_some();
        let whole = || Errno::new(call.value?.wrapping_neg());
        match self.result_of(call.function) {
            _ if is_syscall => whole(),
            None | Some(Type::Unknown | Type::Signed { bits: 32 }) => call.errno(),
            Some(Type::Pointer | Type::Signed { bits: 64 } | Type::Unsigned { bits: 64 }) => {
                whole()
            }
            Some(_) => None,
        }
    }

    fn result_of(&self, function: FunctionId) -> Option<&Type> {
        Some(&self.symbols.get(function)?.signature.as_ref()?.result)
    }

    fn name_of(&self, function: FunctionId) -> String {
        let address = || format!("{:#x}", rftrace_core::table::function_address(function));
        self.symbols
            .get(function)
            .map_or_else(address, |symbol| symbol.name.clone())
    }
}
