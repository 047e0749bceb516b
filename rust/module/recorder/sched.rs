// SPDX-License-Identifier: GPL-2.0-only

//! Writing the scheduler probe's records, under `options/record-sched`.

use super::{describe, Recorder};
use rftrace_core::probe::{depth::MAX_BACKFILL, ring::EventSource};
use rftrace_ffi::{
    context::{PreemptDisabled, Task},
    tasks::PidNamespace,
};
use rftrace_format::{
    clock::{Timebase, Timestamp},
    record::{self, FunctionId, PREFIX_WORDS},
    sched::{RunState, SchedRecord, TaskChange, TaskIds},
    tree::Cell,
    wait::WAKER_WORDS,
};

/// Writes records about one traced task.
#[derive(Clone, Copy)]
pub(crate) struct SchedWriter<'a> {
    recorder: &'a Recorder,
    cpu: PreemptDisabled<'a>,
    task: Task<'a>,
    namespace: &'a PidNamespace,
}

impl Recorder {
    /// A writer, if records about `task` are wanted here and now.
    #[inline(always)]
    pub(crate) fn sched_writer<'a>(
        &'a self,
        cpu: PreemptDisabled<'a>,
        task: Task<'a>,
    ) -> Option<SchedWriter<'a>> {
        let (namespace, flags) = (self.rcu.sched_namespace.get(cpu)?, self.flags.get());
        let is_wanted = self.is_recording(flags, cpu) && self.selects(flags, cpu, task);
        is_wanted.then_some(SchedWriter {
            recorder: self,
            cpu,
            task,
            namespace,
        })
    }
}

impl SchedWriter<'_> {
    /// Writes a record that belongs to the running task.
    #[inline(never)]
    pub(crate) fn write(self, record: SchedRecord) {
        self.recorder
            .record_slowly(self.cpu, record::sched(record, &mut [0; 4]));
    }

    /// The running task or interrupt wakes the task.
    #[inline(never)]
    pub(crate) fn write_wakeup(self, in_interrupt: bool, waker: &[u64; WAKER_WORDS]) {
        let record = record::wakeup(self.task.pid(), in_interrupt, waker);
        self.recorder.record_slowly(self.cpu, &record);
    }

    #[inline(never)]
    pub(crate) fn write_holder(self, holder: Cell) {
        self.append(describe(self.task), &record::holder(holder));
    }

    #[inline(never)]
    pub(crate) fn write_switch_in(self) {
        self.write_about(SchedRecord::SwitchIn(self.ids()));
    }

    /// `name` is the task's new one, if it gets another.
    #[inline(never)]
    pub(crate) fn write_change(self, change: TaskChange, name: Option<[u64; 2]>) {
        let mut task = describe(self.task);
        task.name = name.unwrap_or(task.name);
        let record = SchedRecord::Task(change, self.ids());
        self.append(task, record::sched(record, &mut [0; 4]));
    }

    #[inline(never)]
    pub(crate) fn write_stack(self, state: RunState, is_last: bool, functions: &[FunctionId]) {
        let mut words = [0; PREFIX_WORDS + MAX_BACKFILL];
        let [first, second, payload @ ..] = &mut words;
        [*first, *second] = record::task_stack_prefix(state, is_last, functions.len() as u16);
        for (word, function) in payload.iter_mut().zip(functions) {
            *word = function.bits().into();
        }
        if let Some(record) = words.get(..functions.len().wrapping_add(PREFIX_WORDS)) {
            self.append(describe(self.task), record);
        }
    }

    /// Writes a record about the task, wherever that is.
    #[inline(never)]
    pub(crate) fn write_about(self, record: SchedRecord) {
        self.append(describe(self.task), record::sched(record, &mut [0; 4]));
    }

    #[inline(always)]
    fn ids(self) -> TaskIds {
        let (local_thread, local_process) = self.namespace.ids_of(self.cpu, self.task);
        TaskIds {
            process: self.task.tgid(),
            local_thread,
            local_process,
        }
    }

    #[inline(never)]
    fn append(self, task: record::Task, record: &[u64]) {
        let source = OtherTask {
            recorder: self.recorder,
            task,
        };
        self.recorder.rings.get(self.cpu).append(&source, record);
    }
}

/// The source of a record about a task that need not be the running one.
pub(super) struct OtherTask<'a> {
    pub(super) recorder: &'a Recorder,
    pub(super) task: record::Task,
}

impl EventSource for OtherTask<'_> {
    const IS_RUNNING: bool = false;

    #[inline(always)]
    fn stamp(&self) -> Timestamp {
        self.recorder.stamp()
    }

    #[inline(always)]
    fn timebase(&self) -> Option<Timebase> {
        Some(self.recorder.clock().timebase())
    }

    #[inline(always)]
    fn task_hash(&self) -> u64 {
        0
    }

    #[inline(always)]
    fn task(&self) -> record::Task {
        self.task
    }
}
