// SPDX-License-Identifier: MIT OR Apache-2.0

//! Follows tasks from stream to stream: whether one has slept, lost events, or ended.

use super::lane::Lane;
use crate::{
    calls::{Fate, Visitor},
    pairing::{Pairer, Stack},
};
use rftrace_core::{page::Event, record};
use rftrace_file::{End, Thread};
use rustc_hash::FxHashMap;

/// No thread has an id from here on. The runtime gives them to coroutines.
pub(super) const FIRST_COROUTINE: u32 = 1 << 22;

/// With more tasks than this, those without open calls give up their memory when they are switched out.
const MANY_TASKS: usize = 1024;

/// A thread's id, and for an idle task its CPU.
type Key = (u32, u32);

#[derive(Default)]
struct Followed {
    stack: Stack,
    name: Option<[u64; 2]>,
    /// The CPU and the count of migrations at its latest kernel event.
    in_kernel: Option<(u32, u32)>,
    /// The count of migrations at its latest user event, which tells one program from the next.
    in_user: Option<u32>,
    /// When another task was first seen on its CPU.
    off_since: Option<u64>,
}

#[derive(Default)]
pub(super) struct Tasks {
    followed: FxHashMap<Key, Box<Followed>>,
    running: FxHashMap<u32, Key>,
    threads: FxHashMap<u32, Thread>,
    ends: FxHashMap<(u32, bool), Vec<End>>,
}

impl Tasks {
    pub(super) fn note_threads(&mut self, threads: Vec<Thread>) {
        self.threads
            .extend(threads.into_iter().map(|thread| (thread.tid, thread)));
    }

    pub(super) fn note_end(&mut self, end: End) {
        self.ends
            .entry((end.id, end.is_process))
            .or_default()
            .push(end);
    }

    /// The stack of the task whose `event` is the next of `lane`.
    pub(super) fn resume(
        &mut self,
        cpus: &[Lane],
        lane: &Lane,
        event: &Event,
        pairer: &mut Pairer<impl Visitor>,
    ) -> &mut Stack {
        let record::Task {
            pid: tid,
            migrations,
            name,
        } = event.task;
        let key = (tid, lane.cpu().filter(|_| tid == 0).unwrap_or(0));
        if let Some(cpu) = lane.cpu() {
            if let Some(previous) = self.running.insert(cpu, key).filter(|&it| it != key) {
                self.switch_out(previous, cpu, event.time, pairer);
            }
            let seen = self.followed.get(&key).and_then(|task| task.in_kernel);
            if seen.is_some_and(|(_, before)| is_another(before, migrations)) {
                self.end(key, true, pairer);
            }
        }
        let thread = self.threads.get(&tid);
        let task = self.followed.entry(key).or_insert_with(|| {
            let (pid, name) = thread.map_or((tid, String::new()), |it| (it.pid, it.name.clone()));
            let mut stack = pairer.new_task(tid, pid, name);
            stack.now = event.time;
            Box::new(Followed {
                stack,
                ..Followed::default()
            })
        });
        if task.name.replace(name) != Some(name) && name[0] as u8 != 0 {
            let bytes = event.task.name_bytes();
            let bytes = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
            pairer.rename(&mut task.stack, String::from_utf8_lossy(bytes).into());
        }

        let (stack, off_since) = (&mut task.stack, task.off_since.take());
        if let Some(cpu) = lane.cpu() {
            let before = task.in_kernel.replace((cpu, migrations));
            let has_gap = |lane: &Lane| lane.has_gap(stack.now, event.time);
            let may_have_lost = before.is_some_and(|(old_cpu, old_migrations)| {
                match migrations.wrapping_sub(old_migrations) {
                    0 | 1 => has_gap(lane) || find(cpus, old_cpu).is_some_and(has_gap),
                    _ => cpus.iter().any(has_gap),
                }
            });
            if may_have_lost || (before.is_none() && lane.lost > 0) {
                pairer.gap(stack, false);
            } else if let Some(since) = off_since {
                stack.slept(lane.latest.saturating_sub(since));
            }
        } else {
            if task
                .in_user
                .replace(migrations)
                .is_some_and(|before| is_another(before, migrations))
            {
                pairer.close_all(stack, Fate::NeverReturned);
            }
            if lane.lost > 0 {
                pairer.gap(stack, true);
            }
        }
        stack.task.cpu = lane.cpu();
        stack
    }

    /// Ends the tasks that are left at the end of the trace.
    pub(super) fn end_all(mut self, cpus: &[Lane], pairer: &mut Pairer<impl Visitor>) {
        let mut left: Vec<_> = self
            .followed
            .iter()
            .map(|(key, task)| (task.stack.task.serial, *key))
            .collect();
        left.sort_unstable();
        for (_, key) in left {
            if let Some(task) = self.followed.get_mut(&key) {
                let lane = task.in_kernel.and_then(|(cpu, _)| find(cpus, cpu));
                if lane.is_some_and(|lane| lane.has_gap(task.stack.now, u64::MAX)) {
                    pairer.close_kernel(&mut task.stack, Fate::Lost);
                }
            }
            self.end(key, false, pairer);
        }
    }

    fn switch_out(&mut self, key: Key, cpu: u32, time: u64, pairer: &mut Pairer<impl Visitor>) {
        let is_crowded = self.followed.len() > MANY_TASKS;
        let Some(task) = self
            .followed
            .get_mut(&key)
            .filter(|task| task.stack.task.cpu == Some(cpu))
        else {
            return;
        };
        task.off_since = Some(time);
        if task.stack.is_dying {
            self.end(key, true, pairer);
        } else if is_crowded {
            task.stack.shrink();
        }
    }

    fn end(&mut self, key: Key, is_gone: bool, pairer: &mut Pairer<impl Visitor>) {
        let Some(task) = self.followed.remove(&key) else {
            return;
        };
        let mut stack = task.stack;
        let ids = [(stack.task.tid, false), (stack.task.pid, true)];
        let ends = ids.iter().filter_map(|id| self.ends.get(id)).flatten();
        // Ids are reused.
        let end = ends.min_by_key(|end| (end.time < stack.now, end.time.abs_diff(stack.now)));
        let is_gone = is_gone || stack.is_exiting();
        let fate = match end {
            Some(&End {
                signal: Some(signal),
                ..
            }) => Fate::Killed(signal),
            None if !is_gone => Fate::Unfinished,
            _ => Fate::NeverReturned,
        };
        if stack.has_user_calls() && fate != Fate::Unfinished {
            pairer.close_kernel(&mut stack, Fate::NeverReturned);
            // The kernel's last event is nearer to the end than the recorder's notice of it.
            if let Some(end) = end.filter(|_| !is_gone) {
                stack.now = stack.now.max(end.time);
            }
        }
        pairer.end_task(stack, fate);
    }
}

/// Whether two counts of migrations are those of different tasks with one id.
fn is_another(before: u32, now: u32) -> bool {
    now.wrapping_sub(before).min(before.wrapping_sub(now)) >= record::Task::ORIGIN_STEP
}

fn find<'a, 'b>(cpus: &'a [Lane<'b>], cpu: u32) -> Option<&'a Lane<'b>> {
    cpus.get(
        cpus.binary_search_by_key(&cpu, |lane| lane.stream.number)
            .ok()?,
    )
}
