// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`TreeReader`] takes trees and error records out of the raw pages of all CPUs, in the order of time.
//!
//! A round reads each CPU once. A migrating task can write on one CPU just after that CPU was read,
//! and then on the next just before that one is. So items are queued until the following round,
//! which is sure to have found every older one.

use super::{Report, TreeHandler};
use crate::raw_pages::RawPages;
use anyhow::{anyhow, Result};
use rftrace_format::{
    page::{Decoder, Page, PAGE_WORDS},
    record::{Body, ErrorRecord, Task},
    storage::Heap,
    tree::{Added, Assembler, Tree},
};

/// How many pages of a CPU are read in a round.
const ROUND_PAGES: usize = 256;

/// Enough to empty the default buffers twice. Busy tasks may never let a reader catch up.
const MAX_ROUNDS: usize = 32;

/// A tree that the module has written.
pub(super) struct CapturedTree<'a> {
    pub(super) tree: Tree<'a>,
    pub(super) task: Task,
    /// When it was written.
    pub(super) time: u64,
}

struct Item {
    time: u64,
    task: Task,
    content: Content,
}

enum Content {
    Cells(Vec<u64>),
    Error(ErrorRecord),
    /// The given CPU's buffer has lost records.
    Loss(u16),
}

struct CpuReader {
    pipe: RawPages,
    assembler: Assembler<Heap>,
    /// The time of its latest record.
    time: u64,
}

pub(super) struct TreeReader {
    cpus: Vec<CpuReader>,
    pages: Vec<Page>,
    /// Items that may still have older ones in a buffer.
    queue: Vec<Item>,
    /// Whether the latest round has left pages in a buffer.
    is_behind: bool,
    /// How many trees have been passed to the handler.
    pub(super) trees: u64,
}

impl TreeReader {
    pub(super) fn new(pipes: Vec<RawPages>) -> Self {
        let cpu = |pipe| CpuReader {
            pipe,
            assembler: Assembler::default(),
            time: 0,
        };
        Self {
            cpus: pipes.into_iter().map(cpu).collect(),
            pages: vec![[0; PAGE_WORDS]; ROUND_PAGES],
            queue: Vec::new(),
            is_behind: false,
            trees: 0,
        }
    }

    /// Empties the buffers, while the module goes on recording.
    pub(super) fn catch_up(
        &mut self,
        handler: &mut impl TreeHandler,
        report: &mut Report,
    ) -> Result<()> {
        for _ in 0..MAX_ROUNDS {
            self.read_round(handler, report)?;
            if !self.is_behind {
                break;
            }
        }
        Ok(())
    }

    /// Reads each CPU once, and passes on the items that are in order. Returns whether more may come.
    pub(super) fn read_round(
        &mut self,
        handler: &mut impl TreeHandler,
        report: &mut Report,
    ) -> Result<bool> {
        let mut complete_until = self.cpus.iter().map(|cpu| cpu.time).max().unwrap_or(0);
        let mut has_read = false;
        self.is_behind = false;
        for cpu in &mut self.cpus {
            let count = cpu.pipe.read(&mut self.pages)?;
            for page in &self.pages[..count] {
                cpu.decode(page, &mut self.queue)?;
            }
            if count == ROUND_PAGES {
                self.is_behind = true;
                complete_until = complete_until.min(cpu.time);
            }
            has_read |= count > 0;
        }
        report.printer.symbols.mark_stale();

        self.queue.sort_by_key(|item| item.time);
        let ready = self
            .queue
            .partition_point(|item| item.time <= complete_until);
        for item in self.queue.drain(..ready) {
            let Item { time, task, .. } = item;
            match item.content {
                Content::Cells(cells) => {
                    self.trees += 1;
                    let tree = Tree::new(&cells);
                    handler.on_tree(&CapturedTree { tree, task, time }, report)?;
                }
                Content::Error(record) => handler.on_error(&task, record, report)?,
                Content::Loss(cpu) => {
                    handler.on_loss();
                    report.output.note(&format!(
                        "trees of CPU {cpu} were lost here; raise --buffer-size"
                    ));
                }
            }
        }
        Ok(has_read || !self.queue.is_empty())
    }
}

impl CpuReader {
    fn decode(&mut self, page: &Page, items: &mut Vec<Item>) -> Result<()> {
        let mut decoder = Decoder::new(page)?;
        let mut follows_loss = decoder.header().lost > 0;
        if follows_loss {
            self.assembler.forget();
        }
        while let Some(event) = decoder.next(page)? {
            self.time = self.time.max(event.time);
            let mut push = |content| {
                items.push(Item {
                    time: self.time,
                    task: event.task,
                    content,
                })
            };
            if std::mem::take(&mut follows_loss) {
                push(Content::Loss(self.pipe.cpu));
            }
            match event.body {
                Body::TreePart(part) => {
                    let added = self.assembler.add(part, decoder.payload(page));
                    if added.map_err(|_| anyhow!("there is no memory for a tree"))? == Added::Whole
                    {
                        push(Content::Cells(self.assembler.tree().cells().into()));
                    }
                }
                Body::Error(record) => push(Content::Error(record)),
                _ => {}
            }
        }
        Ok(())
    }
}
