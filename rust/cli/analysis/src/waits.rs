// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`WaitCause`] says why a task was blocked: who held the lock that it wanted, and who woke it.

mod plumbing;

use crate::{names::Names, show::escaped};
use rftrace_file::{Space, Symbol};
use rftrace_format::{
    record::{FunctionId, Task},
    sched::Interrupt,
    wait::{self, Lock, Thread},
};
use std::{fmt, rc::Rc};

/// A waker or a holder, which need not be traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NamedTask {
    name: [u8; 16],
    /// In the recorder's pid namespace, if it has an id there.
    pub(crate) tid: u32,
    /// Its process, likewise. A holder's is unknown, and 0.
    pub(crate) pid: u32,
}

impl From<Thread> for NamedTask {
    fn from(Thread { name, pid, ids }: Thread) -> Self {
        let task = Task {
            name,
            ..Task::default()
        };
        let mut name = task.name_bytes();
        if let Some(end) = name.iter().position(|&byte| byte == 0) {
            name[end..].fill(0);
        }
        let (tid, pid) = match ids.local_thread {
            0 => (pid, ids.process),
            local => (local, ids.local_process),
        };
        Self { name, tid, pid }
    }
}

/// Reads `jbd2/vda-8-114`.
impl fmt::Display for NamedTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = String::from_utf8_lossy(&self.name);
        write!(f, "{}-{}", escaped(name.trim_end_matches('\0')), self.tid)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Who {
    Task(NamedTask),
    Interrupt(Option<Interrupt>),
}

/// Reads `jbd2/vda-8-114`, `irq 24` or `an interrupt`.
impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Task(task) => task.fmt(f),
            Self::Interrupt(Some(source)) => source.fmt(f),
            Self::Interrupt(None) => f.write_str("an interrupt"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Waker {
    pub(crate) who: Who,
    /// The innermost function on its stack that does more than pass the wakeup on, safe to print.
    pub(crate) function: Option<Rc<str>>,
}

impl Waker {
    /// The waker in the cells of a record or a tree, with the names that held at `time`.
    pub(crate) fn read(cells: &[u64], names: &mut Names, time: u64) -> Option<Self> {
        Self::decode(cells, |id| {
            let function = names.of_id(Space::KERNEL, id, time).function;
            let label = &names.function(function).label;
            (!label.starts_with("0x")).then(|| label.clone())
        })
    }

    /// `label` gives a function's name as it is printed, if it has one.
    fn decode(cells: &[u64], label: impl FnMut(FunctionId) -> Option<Rc<str>>) -> Option<Self> {
        let wait::Waker { who, callers } = wait::Waker::decode(cells)?;
        let callers = callers.into_iter().take_while(|id| id.bits() != 0);
        let mut labels = callers.map(|id| id.function()).map(label);
        // A function without a name may be the one, so the search ends there.
        let function = labels.find(|it| !it.as_deref().is_some_and(plumbing::passes_wakeups_on));
        let function = function.flatten();
        let who = match who {
            wait::Who::Interrupt(source) => Who::Interrupt(source),
            _ if function.as_deref().is_some_and(plumbing::ends_interrupts) => Who::Interrupt(None),
            wait::Who::Task(thread) => Who::Task(thread.into()),
        };
        Some(Self { who, function })
    }
}

/// Reads `jbd2/vda-8-114 in jbd2_journal_commit_transaction`.
impl fmt::Display for Waker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.who.fmt(f)?;
        self.function
            .iter()
            .try_for_each(|it| write!(f, " in {it}"))
    }
}

/// Who held a lock when a task blocked on it; for one that is still blocked, who holds it now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Holder {
    lock: Lock,
    readers: u32,
    task: Option<NamedTask>,
}

impl Holder {
    /// The holder in the cells of a record or a tree.
    pub(crate) fn read(cells: &[u64]) -> Option<Self> {
        wait::Holder::decode(cells).map(|holder| Self {
            lock: holder.lock,
            readers: holder.readers,
            task: holder.thread.map(NamedTask::from),
        })
    }
}

/// Reads `mutex held by db-12`, or `rwsem held by 3 readers, among them db-12`.
impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lock = match self.lock {
            Lock::Mutex => "mutex",
            Lock::Rwsem => "rwsem",
            Lock::RtMutex => "rt_mutex",
            Lock::Other => "lock",
        };
        write!(f, "{lock} held by ")?;
        match (self.readers, self.task) {
            (0, Some(task)) => task.fmt(f),
            (0, None) => f.write_str("a task that has exited"),
            (1, Some(task)) => write!(f, "the reader {task}"),
            (1, None) => f.write_str("a reader"),
            (readers, Some(task)) => write!(f, "{readers} readers, among them {task}"),
            (readers, None) => write!(f, "{readers} readers"),
        }
    }
}

/// What is known of the cause of one wait.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct WaitCause {
    pub(crate) holder: Option<Holder>,
    pub(crate) waker: Option<Waker>,
}

impl WaitCause {
    /// The cause in the cells that follow a wait, with the names that held at `time`.
    pub(crate) fn read(cells: &[u64], names: &mut Names, time: u64) -> Self {
        Self {
            holder: Holder::read(cells),
            waker: Waker::read(cells, names, time),
        }
    }

    /// The same, with the names that `symbol` gives.
    pub(crate) fn with_symbols<'a>(
        cells: &[u64],
        symbol: &dyn Fn(FunctionId) -> Option<&'a Symbol>,
    ) -> Self {
        Self {
            holder: Holder::read(cells),
            waker: Waker::decode(cells, |id| Some(escaped(&symbol(id)?.name).into())),
        }
    }
}
