// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`StackTree`] holds all distinct stacks, with the time spent in each. Flame graphs, folded
//! stacks and pprof profiles are written from it.

use crate::{
    call_graph::SelectedGraph,
    calls::{Arguments, CallEnd, EndReason, InstantEvent, OpenCall, TaskContext, Visitor},
    names::{FunctionRef, Names},
    output::Output,
    show::escaped,
};
use anyhow::{ensure, Result};
use rftrace_file::call_graph::NodeKind;
use rftrace_format::account::Times;
use rustc_hash::FxHashMap;

/// Each stack is written out in full, so a deep recursion would take space by its square.
const MAX_DEPTH: u32 = 512;
const MAX_NODES: usize = 1 << 21;

/// The node of the empty stack.
pub(super) const ROOT: u32 = 0;

/// A frame of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum StackEntry {
    Function(u32),
    /// The place in the caller, as a site in `Names`. Only pprof asks for the lines that make these.
    CallSite(u32),
    /// An index into the names of tasks.
    Task(u32),
    Sleep,
    /// Interrupts, as far as their calls were not traced.
    Interrupt,
    /// Calls whose entries are missing.
    Unknown,
    /// All calls beyond a limit.
    Deeper,
}

pub(super) struct Node {
    pub(super) parent: u32,
    pub(super) entry: StackEntry,
    pub(super) depth: u32,
    pub(super) calls: u64,
    pub(super) own: u64,
    /// The cost of tracing that has been taken out of `own`.
    pub(super) tracing: u64,
    /// One of its calls had not returned by the trace's end.
    pub(super) is_running: bool,
    /// One of its calls began before the trace, and is not counted.
    pub(super) is_backfilled: bool,
}

impl Node {
    fn new(parent: u32, entry: StackEntry, depth: u32) -> Self {
        Self {
            parent,
            entry,
            depth,
            calls: 0,
            own: 0,
            tracing: 0,
            is_running: false,
            is_backfilled: false,
        }
    }
}

pub(super) struct StackTree {
    /// A node comes after its parent.
    pub(super) nodes: Vec<Node>,
    children: FxHashMap<(u32, StackEntry), u32>,
    tasks: Vec<String>,
    task_numbers: FxHashMap<String, u32>,
    is_by_task: bool,
    has_sleep: bool,
    /// Without any durations, stacks are weighed by their calls.
    pub(super) is_timed: bool,
    /// Whether traced calls in interrupts are stacks of their own, as in a call graph.
    has_interrupt_roots: bool,
}

impl StackTree {
    pub(super) fn new(is_by_task: bool, has_sleep: bool) -> Self {
        Self {
            nodes: vec![Node::new(ROOT, StackEntry::Unknown, 0)],
            children: FxHashMap::default(),
            tasks: Vec::new(),
            task_numbers: FxHashMap::default(),
            is_by_task,
            has_sleep,
            is_timed: false,
            has_interrupt_roots: false,
        }
    }

    pub(super) fn weight(&self, node: &Node) -> u64 {
        if self.is_timed {
            node.own
        } else {
            node.calls
        }
    }

    /// The cost of tracing that has been taken out of all stacks.
    pub(super) fn tracing(&self) -> u64 {
        (self.nodes.iter()).fold(0, |sum, node| sum.saturating_add(node.tracing))
    }

    /// A sentence that says so, if some time is in two stacks.
    pub(super) fn overlap(&self) -> Option<&'static str> {
        let mut entries = self.nodes.iter().map(|node| node.entry);
        let overlaps = self.has_interrupt_roots && entries.any(|it| it == StackEntry::Interrupt);
        overlaps.then_some("Traced interrupts also count in [interrupt]")
    }

    /// An entry's name, safe to print. `labels` are the functions'.
    pub(super) fn label<'a>(&'a self, entry: StackEntry, labels: &'a [String]) -> &'a str {
        match entry {
            StackEntry::Function(function) => &labels[function as usize],
            StackEntry::Task(task) => &self.tasks[task as usize],
            StackEntry::CallSite(_) => "[call site]",
            StackEntry::Sleep => "[sleep]",
            StackEntry::Interrupt => "[interrupt]",
            StackEntry::Unknown => "[unknown]",
            StackEntry::Deeper => "[deeper]",
        }
    }

    /// The entries from `node` to the root.
    pub(super) fn stack<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = StackEntry> + 'a {
        let nodes =
            std::iter::successors(Some(node), |node| Some(&self.nodes[node.parent as usize]));
        nodes.take(node.depth as usize).map(|node| node.entry)
    }

    /// Every node but the root, each before its children, and those in order of their labels.
    pub(super) fn in_order(&self, labels: &[String]) -> Vec<u32> {
        let parent = |index: u32| self.nodes[index as usize].parent;
        let mut sorted: Vec<_> = (1..self.nodes.len() as u32).collect();
        sorted.sort_by_key(|&index| {
            (
                parent(index),
                self.label(self.nodes[index as usize].entry, labels),
            )
        });
        let (mut order, mut pending) = (Vec::new(), vec![ROOT]);
        while let Some(index) = pending.pop() {
            order.extend(Some(index).filter(|&index| index != ROOT));
            let children = &sorted[sorted.partition_point(|&it| parent(it) < index)..];
            pending.extend(
                children[..children.partition_point(|&it| parent(it) == index)]
                    .iter()
                    .rev(),
            );
        }
        order
    }

    pub(super) fn write_folded(&self, labels: &[String], output: &mut Output) {
        let (mut line, mut ends) = (String::new(), vec![0]);
        for node in self
            .in_order(labels)
            .into_iter()
            .map(|index| &self.nodes[index as usize])
        {
            ends.truncate(node.depth as usize);
            line.truncate(ends[ends.len() - 1]);
            line += if node.depth > 1 { ";" } else { "" };
            line += &self.label(node.entry, labels).replace(';', "\\x3b");
            ends.push(line.len());
            if self.weight(node) > 0 {
                output.put(line.as_bytes());
                output.put(format!(" {}\n", self.weight(node)).as_bytes());
            }
        }
    }

    fn child(&mut self, parent: u32, entry: StackEntry) -> u32 {
        if let Some(&child) = self.children.get(&(parent, entry)) {
            return child;
        }
        let above = &self.nodes[parent as usize];
        if matches!(entry, StackEntry::Function(_) | StackEntry::CallSite(_))
            && (above.depth >= MAX_DEPTH || self.nodes.len() >= MAX_NODES)
        {
            return if above.entry == StackEntry::Deeper {
                parent
            } else {
                self.child(parent, StackEntry::Deeper)
            };
        }
        self.nodes.push(Node::new(parent, entry, above.depth + 1));
        self.children
            .insert((parent, entry), self.nodes.len() as u32 - 1);
        self.nodes.len() as u32 - 1
    }

    /// The node below a task's outermost calls.
    fn base(&mut self, cx: TaskContext) -> u32 {
        if !self.is_by_task {
            return ROOT;
        }
        let number = self
            .task_numbers
            .get(&cx.task.name)
            .copied()
            .unwrap_or_else(|| {
                self.task_numbers
                    .insert(cx.task.name.clone(), self.tasks.len() as u32);
                self.tasks.push(escaped(&cx.task.name).into());
                self.tasks.len() as u32 - 1
            });
        self.child(ROOT, StackEntry::Task(number))
    }

    /// Adds calls with their `own` times to a node. Their sleep and interrupts get nodes below it.
    fn add(&mut self, index: u32, calls: u64, own: &Times) {
        self.is_timed |= own.total() > 0 || own.tracing > 0;
        let node = &mut self.nodes[index as usize];
        node.calls = node.calls.saturating_add(calls);
        node.own = node.own.saturating_add(own.running);
        node.tracing = node.tracing.saturating_add(own.tracing);
        let sleep = if self.has_sleep { own.sleep() } else { 0 };
        for (entry, time) in [
            (StackEntry::Sleep, sleep),
            (StackEntry::Interrupt, own.interrupted),
        ] {
            if time > 0 {
                let child = self.child(index, entry);
                let child = &mut self.nodes[child as usize];
                child.own = child.own.saturating_add(time);
            }
        }
    }
}

impl Visitor for StackTree {
    fn names_tasks(&self) -> bool {
        self.is_by_task
    }

    fn callers(&mut self, cx: TaskContext, call: &mut OpenCall, stack: &[FunctionRef]) {
        call.tag = self.base(cx);
        for caller in stack.iter().skip(1).rev() {
            call.tag = self.child(call.tag, StackEntry::Function(caller.function));
        }
    }

    fn enter(
        &mut self,
        cx: TaskContext,
        frame: &mut OpenCall,
        parent: Option<&OpenCall>,
        _: Arguments,
    ) {
        let mut above = match parent {
            Some(parent) => parent.tag,
            None if frame.tag != ROOT => frame.tag,
            None => self.base(cx),
        };
        if frame.has_unknown_callers {
            above = self.child(above, StackEntry::Unknown);
        }
        let place = cx.names.site(frame.func.site).place.as_ref();
        if place.is_some_and(|place| !place.frames.is_empty()) {
            above = self.child(above, StackEntry::CallSite(frame.func.site));
        }
        frame.tag = self.child(above, StackEntry::Function(frame.func.function));
        self.nodes[frame.tag as usize].is_backfilled |= frame.is_backfilled;
    }

    fn leave(&mut self, _: TaskContext, frame: &OpenCall, _: Option<&OpenCall>, ending: &CallEnd) {
        self.add(frame.tag, (!frame.is_backfilled).into(), &ending.own);
        self.nodes[frame.tag as usize].is_running |= ending.reason == EndReason::Running;
    }

    fn call_graph(&mut self, graph: &SelectedGraph, _: &Names) -> Result<()> {
        ensure!(
            !self.is_by_task,
            "it holds a call graph, whose sums are over all tasks, so --by-task cannot divide them"
        );
        let mut indexes = Vec::with_capacity(graph.nodes.len());
        for node in &graph.nodes {
            let parent = node.parent.map_or(ROOT, |parent| indexes[parent]);
            let index = self.child(parent, StackEntry::Function(node.function));
            self.add(index, node.calls, &node.own.rounded());
            self.nodes[index as usize].is_backfilled |= node.kind == NodeKind::Backfilled;
            self.has_interrupt_roots |= node.is_interrupt_root();
            indexes.push(index);
        }
        Ok(())
    }

    fn instant_event(&mut self, cx: TaskContext, _: u64, _: u32, instant: InstantEvent) {
        if let InstantEvent::Function { callee, caller, .. } = instant {
            let mut node = self.base(cx);
            for func in caller.into_iter().chain([callee]) {
                node = self.child(node, StackEntry::Function(func.function));
            }
            self.add(node, 1, &Times::default());
        }
    }
}
