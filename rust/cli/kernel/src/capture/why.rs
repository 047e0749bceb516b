// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace why`: the errors that programs get, and where in the kernel they arose.
//!
//! A system call has failed when the module's error record says so. Its tree, which comes just
//! before that from the same task, only explains it: there may be none, and a tree that ends in a
//! restart has no record. Other roots, such as a driver's probe, are judged by their trees.

mod summary;

use super::{
    print::heading, reader::CapturedTree, symbolizer::Symbolizer, syscalls, Capture, Report,
    RunStats, TreeHandler,
};
use crate::{function_table::FunctionTable, tracer_dir::TracerDir, Expressions};
use anyhow::{Context, Result};
use rftrace_analysis::tree;
use rftrace_format::{
    errno::{Errno, Returns},
    record::{ErrorRecord, Request, Syscall, Task},
    tree::Tree,
};
use std::{
    collections::{HashMap, HashSet},
    process::ExitCode,
};
use summary::FailureCounts;

#[derive(clap::Args)]
#[command(after_help = "\
It shows the errors that the program gets from system calls and io_uring, and drivers' probes that fail.
The origin is a good guess: from the system call, it follows the last call that returned the same error.

Examples:
  rftrace why -- mount /dev/sdb1 /mnt
  rftrace why --errno EPERM,EACCES -p 1234
  rftrace why --syscall openat --args -- cat /missing
  rftrace why -- modprobe mydriver")]
pub struct Why {
    /// Only these errors, by name or number
    #[arg(short, long, value_delimiter = ',', value_parser = errno)]
    errno: Vec<Errno>,

    #[command(flatten)]
    capture: Capture,
}

impl Why {
    pub(crate) fn run(self) -> Result<ExitCode> {
        self.capture.run(FailureHandler {
            wanted: &self.errno,
            syscalls: &self.capture.syscall,
            expressions: &self.capture.expressions,
            watches_all: self.capture.watches_all_syscalls(),
            pending: HashMap::new(),
            seen_since_loss: None,
            failures: FailureCounts::default(),
        })
    }
}

struct FailureHandler<'a> {
    /// Empty for all errors.
    wanted: &'a [Errno],
    syscalls: &'a [String],
    expressions: &'a Expressions,
    watches_all: bool,
    /// By pid.
    pending: HashMap<u32, PendingTree>,
    /// The tasks that have had an error record since the latest loss, so that their next record
    /// cannot have lost its tree. `None` until something is lost.
    seen_since_loss: Option<HashSet<u32>>,
    failures: FailureCounts,
}

/// The tree of a system call, until its task's error record comes.
struct PendingTree {
    cells: Vec<u64>,
    task: Task,
    time: u64,
    /// The system call, as its function names it.
    name: String,
    errno: Errno,
}

impl PendingTree {
    fn captured(&self) -> CapturedTree<'_> {
        CapturedTree {
            tree: Tree::new(&self.cells),
            task: self.task,
            time: self.time,
        }
    }

    fn explains(&self, errno: Errno) -> bool {
        self.errno == errno || (errno == Errno::EINTR && self.errno.becomes_eintr(false))
    }
}

impl TreeHandler for FailureHandler<'_> {
    const MARKS_ORIGIN: bool = true;

    fn conditions(&self) -> String {
        if self.wanted.is_empty() {
            return "error".into();
        }
        let mut errors = self.wanted.to_vec();
        if errors.contains(&Errno::EINTR) {
            errors.extend([
                Errno::ERESTARTSYS,
                Errno::ERESTARTNOHAND,
                Errno::ERESTART_RESTARTBLOCK,
            ]);
        }
        let condition = |errno: &Errno| format!("errno {}\n", errno.number());
        errors.iter().map(condition).collect()
    }

    fn prepare(
        &self,
        dir: &TracerDir,
        roots: &mut Vec<String>,
        table: &FunctionTable,
    ) -> Result<()> {
        if self.watches_all {
            // The system call that loads a driver succeeds even if the driver's probe fails.
            let is_probe = |name: &&str| is_driver_probe(name);
            roots.extend(table.built_in().find(is_probe).map(String::from));
        }
        dir.write("options/record-errors", "1")
    }

    fn on_tree(&mut self, captured: &CapturedTree<'_>, report: &mut Report) -> Result<()> {
        let Some(root) = captured.tree.root() else {
            return Ok(());
        };
        let symbols = &mut report.printer.symbols;
        symbols.resolve_root(captured.tree, captured.time)?;
        let (function, returns) = (
            symbols.name_of(root.function),
            symbols.returns(root.function),
        );
        // The module has no BTF, so it also keeps the trees of `void` functions whose return
        // register looks like an error.
        let Some(errno) = root.value.and_then(|it| Errno::returned(it, returns)) else {
            return Ok(());
        };
        if let Some(name) = syscalls::of_function(&function) {
            let tree = PendingTree {
                cells: captured.tree.cells().into(),
                task: captured.task,
                time: captured.time,
                name: name.into(),
                errno,
            };
            let earlier = self.pending.insert(captured.task.pid, tree);
            return earlier.map_or(Ok(()), |earlier| self.show_unconfirmed(&earlier, report));
        }
        if !self.wants(errno) {
            return Ok(());
        }
        if self.watches_all && is_driver_probe(&function) {
            self.failures.failed_probes += 1;
            return show(captured, "a driver's probe", errno, report);
        }
        self.failures.failed += 1;
        show(captured, &function, errno, report)
    }

    fn on_error(&mut self, task: &Task, record: ErrorRecord, report: &mut Report) -> Result<()> {
        let ErrorRecord { request, errno } = record;
        match request {
            Request::Syscall(call) => self.syscall_failed(task, call, errno, None, report),
            Request::Refused(call) => {
                self.syscall_failed(task, call, errno, Some("a seccomp filter"), report)
            }
            Request::IoUring(opcode) => self.operation_failed(task, opcode, errno, report),
        }
    }

    fn on_loss(&mut self) {
        self.seen_since_loss = Some(HashSet::new());
    }

    fn flush(&mut self, report: &mut Report) -> Result<()> {
        let mut rest: Vec<_> = std::mem::take(&mut self.pending).into_values().collect();
        rest.sort_by_key(|tree| tree.time);
        rest.iter()
            .try_for_each(|tree| self.show_unconfirmed(tree, report))
    }

    fn summarise(&self, stats: &RunStats) {
        let lines = self
            .failures
            .summary(stats, self.watches_all, !self.wanted.is_empty());
        lines
            .iter()
            .for_each(|line| crate::say(format_args!("{line}")));
    }
}

impl FailureHandler<'_> {
    fn wants(&self, errno: Errno) -> bool {
        self.wanted.is_empty() || self.wanted.contains(&errno)
    }

    /// Whether a failure is shown even without a tree. Under a condition, only the tree says that it held.
    fn watches(&self, name: &str) -> bool {
        (self.watches_all || self.syscalls.iter().any(|wanted| wanted == name))
            && !self.expressions.has_condition_on(name)
    }

    /// `denied_by` is what has kept the call from running, if that is known.
    fn syscall_failed(
        &mut self,
        task: &Task,
        call: Syscall,
        errno: Errno,
        denied_by: Option<&str>,
        report: &mut Report,
    ) -> Result<()> {
        self.failures.syscall_records += 1;
        let follows_loss = (self.seen_since_loss.as_mut()).is_some_and(|it| it.insert(task.pid));
        let mut tree = self.pending.remove(&task.pid);
        if let Some(other) = tree.take_if(|it| denied_by.is_some() || !it.explains(errno)) {
            self.show_unconfirmed(&other, report)?;
        }
        let own_name = tree.as_ref().map(|tree| &*tree.name);
        let name = syscalls::name_of(call).or(own_name.filter(|&name| name != "ni_syscall"));
        let number = call.number.to_string();
        if !self.wants(errno) || (tree.is_none() && !self.watches(name.unwrap_or(&number))) {
            return Ok(());
        }
        self.failures.failed += 1;
        let width = if call.is_32_bit { "32-bit " } else { "" };
        let subject = match name {
            Some(name) => format!("{width}{name}"),
            None => format!("{width}system call {number}"),
        };
        if let Some(tree) = tree {
            return show(&tree.captured(), &subject, errno, report);
        }
        let has_lost_tree = follows_loss && denied_by.is_none() && name.is_some();
        self.failures.with_lost_tree += u64::from(has_lost_tree);
        self.failures.without_tree += u64::from(!has_lost_tree);
        let cause = match denied_by {
            Some(denied_by) => format!(", from {denied_by}"),
            None if has_lost_tree => "; its tree was lost".into(),
            None if errno == Errno::ENOSYS && name.is_none() => "; it is unknown".into(),
            None => "; none of its calls were recorded".into(),
        };
        show_heading(task, &format!("{subject} {}{cause}", failed(errno)), report)
    }

    fn operation_failed(
        &mut self,
        task: &Task,
        opcode: Option<u8>,
        errno: Errno,
        report: &mut Report,
    ) -> Result<()> {
        self.failures.operation_records += 1;
        let name = opcode.and_then(syscalls::operation);
        let is_watched = self.watches("io_uring_enter") || name.is_some_and(|it| self.watches(it));
        if !is_watched || !self.wants(errno) {
            return Ok(());
        }
        self.failures.failed_operations += 1;
        let subject = match (name, opcode) {
            (Some(name), _) => format!("io_uring {name}"),
            (None, Some(opcode)) => format!("io_uring operation {opcode}"),
            (None, None) => "an io_uring operation".into(),
        };
        show_heading(task, &format!("{subject} {}", failed(errno)), report)
    }

    /// Shows a tree that gets no error record, unless it is a mere restart. Such a call
    /// was restarted, or its task was killed, or its record came too late or was lost.
    fn show_unconfirmed(&mut self, tree: &PendingTree, report: &mut Report) -> Result<()> {
        if tree.errno.is_restart() && !self.wanted.contains(&tree.errno) {
            self.failures.restarted += 1;
            return Ok(());
        }
        self.failures.failed += 1;
        self.failures.without_record += u64::from(!tree.errno.is_restart());
        show(&tree.captured(), &tree.name, tree.errno, report)
    }
}

fn is_driver_probe(function: &str) -> bool {
    Returns::by_name(function.as_bytes()) == Returns::IntOfEitherSign
}

fn show(
    captured: &CapturedTree<'_>,
    subject: &str,
    errno: Errno,
    report: &mut Report,
) -> Result<()> {
    report.output.show(|| {
        report
            .printer
            .symbols
            .resolve(captured.tree, captured.time)?;
        let origin = origin(captured, &report.printer.symbols);
        let arguments = report.printer.arguments(captured);
        let mut text = heading(
            &captured.task,
            &format!("{subject}{arguments} {}{origin}", failed(errno)),
        );
        report.printer.body(&mut text, captured)?;
        Ok(text)
    })
}

fn show_heading(task: &Task, what: &str, report: &mut Report) -> Result<()> {
    report
        .output
        .show(|| Ok([heading(task, what), b"\n".into()].concat()))
}

fn origin(captured: &CapturedTree<'_>, symbols: &Symbolizer) -> String {
    match tree::origin(&captured.tree, &|function| symbols.get(function)) {
        Some(origin) => format!(", from {}", symbols.name_of(origin.function)),
        None => "; the tree is too big to tell its origin, so raise --tree-size".into(),
    }
}

fn failed(errno: Errno) -> String {
    match errno.name() {
        Some(name) => format!("failed with {name}"),
        None => format!("failed with error {}", errno.number()),
    }
}

fn errno(text: &str) -> Result<Errno> {
    let text = text.strip_prefix('-').unwrap_or(text);
    let errno = text
        .parse()
        .map_or_else(|_| Errno::named(text.as_bytes()), Errno::new);
    errno.context("errors are names such as ENOENT, or numbers up to 4095")
}
