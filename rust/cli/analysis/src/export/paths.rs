// SPDX-License-Identifier: MIT OR Apache-2.0

//! The tree of all distinct stacks, with the time spent in each.

use crate::{
    calls::{Arguments, Ending, Fate, Frame, Remark, Scene, Visitor},
    output::Sink,
    show::escaped,
};
use rustc_hash::FxHashMap;

/// Each stack is written out in full, so a deep recursion would take space by its square.
const MAX_DEPTH: u32 = 512;
const MAX_NODES: usize = 1 << 21;

/// The node of the empty stack.
pub(super) const ROOT: u32 = 0;

/// A frame of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Step {
    Function(u32),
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
    pub(super) step: Step,
    pub(super) depth: u32,
    pub(super) calls: u64,
    pub(super) own: u64,
    /// The cost of tracing that has been taken out of `own`.
    pub(super) tracing: u64,
    /// One of its calls had not returned by the trace's end.
    pub(super) is_running: bool,
    /// One of its calls began before the trace, and is not counted.
    pub(super) is_inherited: bool,
}

impl Node {
    fn new(parent: u32, step: Step, depth: u32) -> Self {
        Self {
            parent,
            step,
            depth,
            calls: 0,
            own: 0,
            tracing: 0,
            is_running: false,
            is_inherited: false,
        }
    }
}

pub(super) struct Paths {
    /// A node comes after its parent.
    pub(super) nodes: Vec<Node>,
    children: FxHashMap<(u32, Step), u32>,
    tasks: Vec<String>,
    task_numbers: FxHashMap<String, u32>,
    is_by_task: bool,
    has_sleep: bool,
    /// Without any durations, stacks are weighed by their calls.
    pub(super) is_timed: bool,
}

impl Paths {
    pub(super) fn new(is_by_task: bool, has_sleep: bool) -> Self {
        Self {
            nodes: vec![Node::new(ROOT, Step::Unknown, 0)],
            children: FxHashMap::default(),
            tasks: Vec::new(),
            task_numbers: FxHashMap::default(),
            is_by_task,
            has_sleep,
            is_timed: false,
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

    /// A step's name, safe to print, given the functions'.
    pub(super) fn label<'a>(&'a self, step: Step, labels: &'a [String]) -> &'a str {
        match step {
            Step::Function(function) => &labels[function as usize],
            Step::Task(task) => &self.tasks[task as usize],
            Step::Sleep => "[sleep]",
            Step::Interrupt => "[interrupt]",
            Step::Unknown => "[unknown]",
            Step::Deeper => "[deeper]",
        }
    }

    /// The steps from `node` to the root.
    pub(super) fn stack<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = Step> + 'a {
        let nodes =
            std::iter::successors(Some(node), |node| Some(&self.nodes[node.parent as usize]));
        nodes.take(node.depth as usize).map(|node| node.step)
    }

    /// Every node but the root, each before its children, and those in order of their labels.
    pub(super) fn in_order(&self, labels: &[String]) -> Vec<u32> {
        let parent = |index: u32| self.nodes[index as usize].parent;
        let mut sorted: Vec<_> = (1..self.nodes.len() as u32).collect();
        sorted.sort_by_key(|&index| {
            (
                parent(index),
                self.label(self.nodes[index as usize].step, labels),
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

    pub(super) fn write_folded(&self, labels: &[String], sink: &mut Sink) {
        let (mut line, mut ends) = (String::new(), vec![0]);
        for node in self
            .in_order(labels)
            .into_iter()
            .map(|index| &self.nodes[index as usize])
        {
            ends.truncate(node.depth as usize);
            line.truncate(ends[ends.len() - 1]);
            line += if node.depth > 1 { ";" } else { "" };
            line += &self.label(node.step, labels).replace(';', "\\x3b");
            ends.push(line.len());
            if self.weight(node) > 0 {
                sink.put(line.as_bytes());
                sink.put(format!(" {}\n", self.weight(node)).as_bytes());
            }
        }
    }

    fn child(&mut self, parent: u32, step: Step) -> u32 {
        if let Some(&child) = self.children.get(&(parent, step)) {
            return child;
        }
        let above = &self.nodes[parent as usize];
        if matches!(step, Step::Function(_))
            && (above.depth >= MAX_DEPTH || self.nodes.len() >= MAX_NODES)
        {
            return if above.step == Step::Deeper {
                parent
            } else {
                self.child(parent, Step::Deeper)
            };
        }
        self.nodes.push(Node::new(parent, step, above.depth + 1));
        self.children
            .insert((parent, step), self.nodes.len() as u32 - 1);
        self.nodes.len() as u32 - 1
    }

    /// The node below a task's outermost calls.
    fn base(&mut self, scene: Scene) -> u32 {
        if !self.is_by_task {
            return ROOT;
        }
        let number = self
            .task_numbers
            .get(&scene.task.name)
            .copied()
            .unwrap_or_else(|| {
                self.task_numbers
                    .insert(scene.task.name.clone(), self.tasks.len() as u32);
                self.tasks.push(escaped(&scene.task.name).into());
                self.tasks.len() as u32 - 1
            });
        self.child(ROOT, Step::Task(number))
    }

    fn add(&mut self, node: u32, calls: u64, time: u64) {
        let node = &mut self.nodes[node as usize];
        (node.calls, node.own) = (node.calls + calls, node.own.saturating_add(time));
    }
}

impl Visitor for Paths {
    fn names_tasks(&self) -> bool {
        self.is_by_task
    }

    fn enter(&mut self, scene: Scene, frame: &mut Frame, parent: Option<&Frame>, _: Arguments) {
        let mut above = parent.map_or_else(|| self.base(scene), |parent| parent.tag);
        if frame.is_rootless {
            above = self.child(above, Step::Unknown);
        }
        frame.tag = self.child(above, Step::Function(frame.named.function));
        self.nodes[frame.tag as usize].is_inherited |= frame.is_inherited;
    }

    fn leave(&mut self, _: Scene, frame: &Frame, _: Option<&Frame>, ending: &Ending) {
        let own = &ending.own;
        self.is_timed |= ending.duration() > 0 || ending.times.tracing > 0;
        self.add(frame.tag, (!frame.is_inherited).into(), own.running);
        let node = &mut self.nodes[frame.tag as usize];
        node.tracing = node.tracing.saturating_add(own.tracing);
        node.is_running |= ending.fate == Fate::Running;
        let sleep = if self.has_sleep { own.sleep() } else { 0 };
        for (step, time) in [(Step::Sleep, sleep), (Step::Interrupt, own.interrupted)] {
            if time > 0 {
                let node = self.child(frame.tag, step);
                self.add(node, 0, time);
            }
        }
    }

    fn remark(&mut self, scene: Scene, _: u64, _: u32, remark: Remark) {
        if let Remark::Hit { callee, caller, .. } = remark {
            let mut node = self.base(scene);
            for named in caller.into_iter().chain([callee]) {
                node = self.child(node, Step::Function(named.function));
            }
            self.add(node, 1, 0);
        }
    }
}
