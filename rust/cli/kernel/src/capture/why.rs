// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace why`: the errors that programs get, and where in the kernel they arose.
//!
//! A system call has failed when the module's error record says so. Its tree, which comes just
//! before that from the same task, only explains it: there may be none, and a tree that ends in a
//! restart has no record. Other roots, such as a driver's probe, are judged by their trees.

mod summary;

use super::{
    print::heading, reader::Found, symbols::Symbols, syscalls, Capture, Counts, Question, Report,
};
use crate::{function_table::FunctionTable, tracer_dir::TracerDir};
use anyhow::{Context, Result};
use rftrace_format::{
    errno::{Errno, Returns},
    record::{ErrorRecord, Request, Syscall, Task},
    tree::Tree,
};
use rftrace_read::tree;
use std::{
    collections::{HashMap, HashSet},
    process::ExitCode,
};
use summary::Tally;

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
        self.capture.run(Failed {
            wanted: &self.errno,
            syscalls: &self.capture.syscall,
            watches_all: self.capture.watches_all_syscalls(),
            waiting: HashMap::new(),
            heard_since_gap: None,
            tally: Tally::default(),
        })
    }
}

struct Failed<'a> {
    /// Empty for all errors.
    wanted: &'a [Errno],
    syscalls: &'a [String],
    watches_all: bool,
    /// By pid.
    waiting: HashMap<u32, Waiting>,
    /// Once something has been lost, the tasks whose next error record cannot have lost its tree.
    heard_since_gap: Option<HashSet<u32>>,
    tally: Tally,
}

/// The tree of a system call, until its task's error record comes.
struct Waiting {
    cells: Vec<u64>,
    task: Task,
    time: u64,
    /// The system call, as its function names it.
    name: String,
    errno: Errno,
}

impl Waiting {
    fn found(&self) -> Found<'_> {
        Found {
            tree: Tree::new(&self.cells),
            task: self.task,
            time: self.time,
        }
    }

    fn explains(&self, errno: Errno) -> bool {
        self.errno == errno || (errno == Errno::EINTR && self.errno.becomes_eintr(false))
    }
}

impl Question for Failed<'_> {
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

    fn prepare(&self, dir: &TracerDir, roots: &mut Vec<String>, table: &FunctionTable) -> Result<()> {
        if self.watches_all {
            // The system call that loads a driver succeeds even if the driver's probe fails.
            let is_probe = |name: &&str| is_driver_probe(name);
            roots.extend(table.built_in().find(is_probe).map(String::from));
        }
        dir.write("options/record-errors", "1")
    }

    fn answer(&mut self, found: &Found<'_>, report: &mut Report) -> Result<()> {
        let Some(root) = found.tree.root() else {
            return Ok(());
        };
        let symbols = &mut report.printer.symbols;
        symbols.learn_root(found.tree, found.time)?;
        let (function, returns) = (
            symbols.name_of(root.function),
            symbols.returns(root.function),
        );
        // The module knows fewer types, so it also keeps what a `void` function has left behind.
        let Some(errno) = root.value.and_then(|it| Errno::returned(it, returns)) else {
            return Ok(());
        };
        if let Some(name) = syscalls::of_function(&function) {
            let tree = Waiting {
                cells: found.tree.cells().into(),
                task: found.task,
                time: found.time,
                name: name.into(),
                errno,
            };
            let earlier = self.waiting.insert(found.task.pid, tree);
            return earlier.map_or(Ok(()), |earlier| self.give_up(&earlier, report));
        }
        if !self.wants(errno) {
            return Ok(());
        }
        if self.watches_all && is_driver_probe(&function) {
            self.tally.failed_probes += 1;
            return show(found, "a driver's probe", errno, report);
        }
        self.tally.failed += 1;
        show(found, &function, errno, report)
    }

    fn hear_error(&mut self, task: &Task, record: ErrorRecord, report: &mut Report) -> Result<()> {
        let ErrorRecord { request, errno } = record;
        match request {
            Request::Syscall(call) => self.syscall_failed(task, call, errno, None, report),
            Request::Refused(call) => {
                self.syscall_failed(task, call, errno, Some("a seccomp filter"), report)
            }
            Request::IoUring(opcode) => self.operation_failed(task, opcode, errno, report),
        }
    }

    fn hear_gap(&mut self) {
        self.heard_since_gap = Some(HashSet::new());
    }

    fn flush(&mut self, report: &mut Report) -> Result<()> {
        let mut rest: Vec<_> = std::mem::take(&mut self.waiting).into_values().collect();
        rest.sort_by_key(|tree| tree.time);
        rest.iter().try_for_each(|tree| self.give_up(tree, report))
    }

    fn summarise(&self, counts: &Counts) {
        let lines = self
            .tally
            .summary(counts, self.watches_all, !self.wanted.is_empty());
        lines
            .iter()
            .for_each(|line| crate::say(format_args!("{line}")));
    }
}

impl Failed<'_> {
    fn wants(&self, errno: Errno) -> bool {
        self.wanted.is_empty() || self.wanted.contains(&errno)
    }

    fn watches(&self, name: &str) -> bool {
        self.watches_all || self.syscalls.iter().any(|wanted| wanted == name)
    }

    /// `refuser` is what has kept the call from running, if that is known.
    fn syscall_failed(
        &mut self,
        task: &Task,
        call: Syscall,
        errno: Errno,
        refuser: Option<&str>,
        report: &mut Report,
    ) -> Result<()> {
        self.tally.syscall_records += 1;
        let follows_gap = (self.heard_since_gap.as_mut()).is_some_and(|it| it.insert(task.pid));
        let mut tree = self.waiting.remove(&task.pid);
        if let Some(other) = tree.take_if(|it| refuser.is_some() || !it.explains(errno)) {
            self.give_up(&other, report)?;
        }
        let own_name = tree.as_ref().map(|tree| &*tree.name);
        let name = syscalls::name_of(call).or(own_name.filter(|&name| name != "ni_syscall"));
        let number = call.number.to_string();
        if !self.wants(errno) || (tree.is_none() && !self.watches(name.unwrap_or(&number))) {
            return Ok(());
        }
        self.tally.failed += 1;
        let width = if call.is_32_bit { "32-bit " } else { "" };
        let subject = match name {
            Some(name) => format!("{width}{name}"),
            None => format!("{width}system call {number}"),
        };
        if let Some(tree) = tree {
            return show(&tree.found(), &subject, errno, report);
        }
        let has_lost_tree = follows_gap && refuser.is_none() && name.is_some();
        self.tally.with_lost_tree += u64::from(has_lost_tree);
        self.tally.without_tree += u64::from(!has_lost_tree);
        let cause = match refuser {
            Some(refuser) => format!(", from {refuser}"),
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
        self.tally.operation_records += 1;
        let name = opcode.and_then(syscalls::operation);
        let is_watched = self.watches("io_uring_enter") || name.is_some_and(|it| self.watches(it));
        if !is_watched || !self.wants(errno) {
            return Ok(());
        }
        self.tally.failed_operations += 1;
        let subject = match (name, opcode) {
            (Some(name), _) => format!("io_uring {name}"),
            (None, Some(opcode)) => format!("io_uring operation {opcode}"),
            (None, None) => "an io_uring operation".into(),
        };
        show_heading(task, &format!("{subject} {}", failed(errno)), report)
    }

    /// Deals with a tree that gets no error record: the call was restarted, its task was killed,
    /// or the record came too late or was lost.
    fn give_up(&mut self, tree: &Waiting, report: &mut Report) -> Result<()> {
        if tree.errno.is_restart() && !self.wanted.contains(&tree.errno) {
            self.tally.restarted += 1;
            return Ok(());
        }
        self.tally.failed += 1;
        self.tally.without_record += u64::from(!tree.errno.is_restart());
        show(&tree.found(), &tree.name, tree.errno, report)
    }
}

fn is_driver_probe(function: &str) -> bool {
    Returns::by_name(function.as_bytes()) == Returns::IntOfEitherSign
}

fn show(found: &Found<'_>, subject: &str, errno: Errno, report: &mut Report) -> Result<()> {
    report.output.show(|| {
        report.printer.symbols.learn(found.tree, found.time)?;
        let origin = origin(found, &report.printer.symbols);
        let mut text = heading(&found.task, &format!("{subject} {}{origin}", failed(errno)));
        report.printer.body(&mut text, found)?;
        Ok(text)
    })
}

fn show_heading(task: &Task, what: &str, report: &mut Report) -> Result<()> {
    report
        .output
        .show(|| Ok([heading(task, what), b"\n".into()].concat()))
}

fn origin(found: &Found<'_>, symbols: &Symbols) -> String {
    match tree::origin(&found.tree, &|function| symbols.get(function)) {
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
