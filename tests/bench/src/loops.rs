// SPDX-License-Identifier: MIT OR Apache-2.0

//! A [`Loop`] makes a known number of calls of a few functions, which gives the cost of one.

use crate::arch::SYSCALL_PREFIX;
use crate::timing::{median, ROUNDS};
use crate::tracer::{wrap_buffer, Tracer};
use anyhow::{ensure, Result};
use rftrace_testkit::tracefs::Tracefs;
use rftrace_testkit::workload;
use rustix::process::{getpgid, getsid};

/// The calls in a root. It is a multiple of the six in a tree.
const BATCH: u64 = 1002;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// One function, again and again, inside a root.
    Leaves,
    /// Trees of four functions, four levels deep, inside a root.
    Trees,
    /// One function with no traced caller.
    LoneLeaves,
    /// The entries of two system calls, which have no traced caller either.
    SystemCalls,
    /// One function of the kernel's own.
    KernelLeaves,
}

#[derive(Clone, Copy)]
pub struct Loop {
    shape: Shape,
    batches: u64,
    untraced: f64,
}

impl Loop {
    /// A loop of about so many calls. No tracer may be running.
    pub fn new(shape: Shape, calls: u64) -> Result<Self> {
        let mut this = Self {
            shape,
            batches: calls.div_ceil(BATCH),
            untraced: 0.0,
        };
        this.untraced = this.time()?;
        Ok(this)
    }

    pub fn name(&self) -> &'static str {
        match self.shape {
            Shape::Leaves | Shape::LoneLeaves | Shape::KernelLeaves => "leaves",
            Shape::Trees => "trees",
            Shape::SystemCalls => "system calls",
        }
    }

    /// The function around each batch, or no word at all.
    pub fn root(&self) -> &'static str {
        match self.shape {
            Shape::Leaves => "wl_parent",
            Shape::Trees => "workload_tree",
            Shape::LoneLeaves | Shape::SystemCalls | Shape::KernelLeaves => "",
        }
    }

    pub fn filter(&self) -> String {
        let callees = match self.shape {
            Shape::Leaves | Shape::LoneLeaves => "wl_leaf",
            Shape::Trees => "wl_tree wl_branch wl_twig wl_leaf",
            Shape::SystemCalls => &format!("{SYSCALL_PREFIX}getpgid {SYSCALL_PREFIX}getsid"),
            Shape::KernelLeaves => workload::KERNEL_LEAF,
        };
        format!("{} {callees}", self.root())
    }

    fn roots(&self) -> u64 {
        if self.root().is_empty() {
            0
        } else {
            self.batches
        }
    }

    /// The calls in a round, with the roots.
    pub fn calls(&self) -> u64 {
        self.batches * BATCH + self.roots()
    }

    pub fn round(&self) -> Result<()> {
        let each_batch =
            |command: String| (0..self.batches).try_for_each(|_| workload::run(&command));
        match self.shape {
            Shape::Leaves => each_batch(format!("parent {BATCH}")),
            Shape::Trees => each_batch(format!("tree {}", BATCH / 6)),
            Shape::LoneLeaves => workload::run(format!("leaves {}", self.calls())),
            Shape::KernelLeaves => workload::run(format!("kernel_leaves {}", self.calls())),
            Shape::SystemCalls => (0..self.calls() / 2).try_for_each(|_| {
                getpgid(None)?;
                getsid(None)?;
                Ok(())
            }),
        }
    }

    fn time(&self) -> Result<f64> {
        Ok(median(|| self.round())? / self.calls() as f64)
    }

    /// What is added to a call at present.
    pub fn added(&self) -> Result<f64> {
        Ok(self.time()? - self.untraced)
    }

    /// What the running tracer adds to a call, with its buffer wrapping. It must miss none.
    pub fn recorded(&self, tracer: Tracer, tracefs: Tracefs) -> Result<f64> {
        if tracer.events_per_call() > 0 {
            wrap_buffer(tracefs, || self.round())?;
        }
        let counts_roots = tracer == Tracer::Capture && self.roots() > 0;
        let expected = ROUNDS
            * if counts_roots {
                self.roots()
            } else {
                self.calls()
            };
        let (cost, calls) = tracer.count_calls(tracefs, || self.added())?;
        ensure!(
            calls == expected,
            "{calls} calls were traced, not {expected}"
        );
        Ok(cost)
    }

    /// What the running tracer adds to a call that it leaves out.
    pub fn skipped(&self, tracer: Tracer, tracefs: Tracefs) -> Result<f64> {
        let (cost, calls) = tracer.count_calls(tracefs, || self.added())?;
        ensure!(calls == 0, "{calls} calls were traced all the same");
        Ok(cost)
    }
}
