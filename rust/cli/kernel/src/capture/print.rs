// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Printer`] makes the text of one tree: a heading, and the calls under it.

use super::{lines::Lines, reader::CapturedTree, symbolizer::Symbolizer, syscalls};
use crate::tracer_dir::TracerDir;
use anyhow::Result;
use rftrace_analysis::{
    show::escaped,
    tree::{self, Style},
};
use rftrace_format::record::Task;

pub(super) struct Printer {
    pub(super) symbols: Symbolizer,
    /// `None` under `--no-lines`.
    pub(super) lines: Option<Lines>,
    style: Style,
}

impl Printer {
    pub(super) fn new(dir: &TracerDir, folds_noise: bool, marks_origin: bool) -> Result<Self> {
        let symbols = Symbolizer::load(dir)?;
        let style = Style {
            colour: rftrace_read::wants_colour(),
            folds_noise,
            marks_origin,
            text_base: symbols.table().text_base,
        };
        Ok(Self {
            symbols,
            lines: None,
            style,
        })
    }

    /// The tree under a heading that names its root, and goes on with `outcome`.
    pub(super) fn describe(
        &mut self,
        captured: &CapturedTree<'_>,
        outcome: &str,
    ) -> Result<Vec<u8>> {
        self.symbols.resolve(captured.tree, captured.time)?;
        let root = captured.tree.root();
        let root = root.map_or_else(String::new, |root| self.symbols.name_of(root.function));
        let root = syscalls::of_function(&root).unwrap_or(&root);
        let mut text = heading(
            &captured.task,
            &format!("{root}{} {outcome}", self.arguments(captured)),
        );
        self.body(&mut text, captured)?;
        Ok(text)
    }

    /// What follows the root's name in a heading. `symbols` must have resolved the tree.
    pub(super) fn arguments(&self, captured: &CapturedTree<'_>) -> String {
        let symbol = |function| self.symbols.get(function);
        tree::in_heading(&captured.tree, &symbol, self.style.text_base)
    }

    /// Adds the calls, and an empty line. `symbols` must have resolved the tree.
    pub(super) fn body(&self, text: &mut Vec<u8>, captured: &CapturedTree<'_>) -> Result<()> {
        let symbol = |function| self.symbols.get(function);
        let (table, lines) = (self.symbols.table(), self.lines.as_ref());
        let file_at = |address| lines?.file_at(table, address, captured.time);
        let file_at = lines.is_some_and(|it| it.has_any).then_some(&file_at as _);
        tree::print_with_lines(text, &captured.tree, &symbol, file_at, self.style)?;
        text.push(b'\n');
        Ok(())
    }
}

/// The line `# NAME-PID: what`.
pub(super) fn heading(task: &Task, what: &str) -> Vec<u8> {
    let name = rftrace_analysis::show::task_name(task);
    format!("# {}\n", escaped(&format!("{name}-{}: {what}", task.pid))).into_bytes()
}
