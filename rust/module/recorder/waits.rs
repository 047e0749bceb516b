// SPDX-License-Identifier: GPL-2.0-only

//! Finding out why a task waits: who holds the lock that it wants, and who wakes it.
//!
//! A holder and a waker's callers come from inside the recursion guard, so they need a tracer that
//! backfills, whose plan has that.

use super::Recorder;
use kernel::prelude::*;
use rftrace_core::probe::{flags::TraceFlags, shadow_stack::Level, waits};
use rftrace_ffi::{
    arch::CpuState,
    context::{PreemptDisabled, Task},
    cpu,
    hooks::{fgraph::LockedTask, recursion},
    locks::SleepingLock,
    memory::VmallocBuf,
};
use rftrace_format::{
    address::caller_id,
    record::CallerId,
    sched::{Interrupt, TaskIds},
    wait::{Holder, Thread, Waker, Who, MAX_CALLERS, WAKER_WORDS},
};

pub(crate) type WaitTable = waits::WaitTable<VmallocBuf>;

pub(crate) fn new_wait_table() -> Result<WaitTable> {
    VmallocBuf::zeroed(WaitTable::words_for(cpu::id_limit())).map(WaitTable::new)
}

impl Recorder {
    /// Notes that this CPU begins or ends an interrupt's handler, whichever task that has hit.
    #[inline(always)]
    pub(crate) fn note_handler(&self, cpu: PreemptDisabled<'_>, source: Interrupt, begins: bool) {
        if let Some(table) = self.rcu.waits.get(cpu) {
            table.note_handler(self.cpu_number(cpu), source, begins);
        }
    }

    /// The running task or interrupt, as a waker.
    #[inline(never)]
    pub(crate) fn waker(&self, cpu: PreemptDisabled<'_>) -> [u64; WAKER_WORDS] {
        let handler = |is_soft| {
            self.rcu
                .waits
                .get(cpu)?
                .handler(self.cpu_number(cpu), is_soft)
        };
        let who = match Level::of(CpuState::count_now()) {
            Level::Task => Who::Task(self.thread(cpu, cpu.task())),
            level => Who::Interrupt(handler(level == Level::Softirq)),
        };
        let (mut addresses, mut callers) = ([0; MAX_CALLERS], [CallerId::new(0); MAX_CALLERS]);
        if self.flags.has(TraceFlags::BACKFILL) {
            recursion::kernel_callers(&mut addresses);
        }
        for (id, &address) in callers.iter_mut().zip(&addresses) {
            *id = caller_id(address);
        }
        Waker { who, callers }.encode()
    }

    /// The running task begins to wait for `lock`.
    #[inline(always)]
    pub(crate) fn begin_contention(&self, cpu: PreemptDisabled<'_>, lock: SleepingLock) {
        let is_traced = |_: &_| self.selects(self.flags.get(), cpu, cpu.task());
        if let Some(table) = self.rcu.waits.get(cpu).filter(is_traced) {
            table.begin_contention(cpu.task().pid(), lock.0);
        }
    }

    /// The running task or interrupt no longer waits for the lock at `address`, of whatever kind.
    #[inline(always)]
    pub(crate) fn end_contention(&self, cpu: PreemptDisabled<'_>, address: u64) {
        if let Some(table) = self.rcu.waits.get(cpu) {
            table.end_contention(cpu.task().pid(), |it| SleepingLock(it).address() == address);
        }
    }

    /// If a visited task is blocked on a lock, perhaps since before the trace, looks up the holder.
    pub(crate) fn visit_contention(&self, cpu: PreemptDisabled<'_>, locked: LockedTask<'_>) {
        let task = locked.task();
        if !(locked.state().is_blocked() && self.selects(self.flags.get(), cpu, task)) {
            return;
        }
        if let Some((table, lock)) = self.rcu.waits.get(cpu).zip(SleepingLock::blocking(task)) {
            table.begin_contention(task.pid(), lock.0);
        }
        self.find_holder(cpu, task);
    }

    /// If `task`, which is blocked, contends for a lock, notes and records who holds that now.
    #[inline(never)]
    pub(crate) fn find_holder(&self, cpu: PreemptDisabled<'_>, task: Task<'_>) {
        let table = self.rcu.waits.get(cpu);
        let table = table.filter(|_| self.flags.has(TraceFlags::BACKFILL));
        let Some(contention) = table.and_then(|table| table.contention(task.pid())) else {
            return;
        };
        let lock = SleepingLock(contention.lock());
        let cell = lock.holder(cpu).map(|(holder, readers)| {
            let holder = Holder {
                lock: lock.kind(),
                readers,
                thread: holder.map(|holder| self.thread(cpu, holder)),
            };
            holder.encode()
        });
        contention.set_holder(cell);
        if let Some((writer, cell)) = self.sched_writer(cpu, task).zip(cell) {
            writer.write_holder(cell);
        }
    }

    #[inline(always)]
    fn thread(&self, cpu: PreemptDisabled<'_>, task: Task<'_>) -> Thread {
        let namespace = self.rcu.sched_namespace.get(cpu);
        let (local_thread, local_process) = namespace.map_or((0, 0), |it| it.ids_of(cpu, task));
        Thread {
            name: [task.name::<0>(), task.name::<1>()],
            pid: task.pid(),
            ids: TaskIds {
                process: task.tgid(),
                local_thread,
                local_process,
            },
        }
    }
}
