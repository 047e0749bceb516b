// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Reader`] takes trees and error records out of the raw pages of all CPUs, in the order of time.
//!
//! A task can write on one CPU just after that was read, and then on the next just before it is.
//! So what is read waits for another round, which finds all that is older.

use super::{Question, Report};
use crate::raw_pages::RawPages;
use anyhow::{anyhow, Result};
use rftrace_format::{
    page::{Decoder, Page, PAGE_WORDS},
    record::{Body, ErrorRecord, Task},
    storage::Heap,
    tree::{Added, Assembler, Tree},
};

/// How many pages of a CPU are taken in a round.
const PAGES: usize = 256;

/// Enough to empty the default buffers twice. Busy tasks may never let a reader catch up.
const MAX_ROUNDS: usize = 32;

/// A tree that the module has written.
pub(super) struct Found<'a> {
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
    /// This CPU's buffer has lost records.
    Gap(u16),
}

struct Lane {
    pipe: RawPages,
    assembler: Assembler<Heap>,
    /// The time of its latest record.
    time: u64,
}

pub(super) struct Reader {
    lanes: Vec<Lane>,
    pages: Vec<Page>,
    held: Vec<Item>,
    /// Whether the latest round has left pages in a buffer.
    is_behind: bool,
    /// How many trees have been handed over.
    pub(super) trees: u64,
}

impl Reader {
    pub(super) fn new(pipes: Vec<RawPages>) -> Self {
        let lane = |pipe| Lane {
            pipe,
            assembler: Assembler::default(),
            time: 0,
        };
        Self {
            lanes: pipes.into_iter().map(lane).collect(),
            pages: vec![[0; PAGE_WORDS]; PAGES],
            held: Vec::new(),
            is_behind: false,
            trees: 0,
        }
    }

    /// Empties the buffers, while the module goes on recording.
    pub(super) fn catch_up(
        &mut self,
        question: &mut impl Question,
        report: &mut Report,
    ) -> Result<()> {
        for _ in 0..MAX_ROUNDS {
            self.read_some(question, report)?;
            if !self.is_behind {
                break;
            }
        }
        Ok(())
    }

    /// Hands over some of what has arrived, and says whether to look for more.
    pub(super) fn read_some(
        &mut self,
        question: &mut impl Question,
        report: &mut Report,
    ) -> Result<bool> {
        let mut complete_until = self.lanes.iter().map(|lane| lane.time).max().unwrap_or(0);
        let mut has_read = false;
        self.is_behind = false;
        for lane in &mut self.lanes {
            let count = lane.pipe.read(&mut self.pages)?;
            for page in &self.pages[..count] {
                lane.decode(page, &mut self.held)?;
            }
            if count == PAGES {
                self.is_behind = true;
                complete_until = complete_until.min(lane.time);
            }
            has_read |= count > 0;
        }
        report.printer.symbols.grow_old();

        self.held.sort_by_key(|item| item.time);
        let ready = self
            .held
            .partition_point(|item| item.time <= complete_until);
        for item in self.held.drain(..ready) {
            let Item { time, task, .. } = item;
            match item.content {
                Content::Cells(cells) => {
                    self.trees += 1;
                    let tree = Tree::new(&cells);
                    question.answer(&Found { tree, task, time }, report)?;
                }
                Content::Error(record) => question.hear_error(&task, record, report)?,
                Content::Gap(cpu) => {
                    question.hear_gap();
                    report.output.note(&format!(
                        "trees of CPU {cpu} were lost here; raise --buffer-size"
                    ));
                }
            }
        }
        Ok(has_read || !self.held.is_empty())
    }
}

impl Lane {
    fn decode(&mut self, page: &Page, items: &mut Vec<Item>) -> Result<()> {
        let mut decoder = Decoder::new(page)?;
        let mut follows_gap = decoder.header().lost > 0;
        if follows_gap {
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
            if std::mem::take(&mut follows_gap) {
                push(Content::Gap(self.pipe.cpu));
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
