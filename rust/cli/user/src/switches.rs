// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Switches`] reads perf's records of the program's context switches, names and `exec`s. They need no
//! privilege at `perf_event_paranoid=2`, but tell of no wakeups.

use crate::clock::Clock;
use perf_event::{events::Software, Builder, SampleFlag, Sampler};
use std::{collections::HashMap, io};

/// A user may lock 516 kB for each CPU without a limit of their own, and other runs may have some.
const BUFFER_BYTES: [usize; 2] = [512 << 10, 32 << 10];

const RECORD_LOST: u32 = 2;
const RECORD_COMM: u32 = 3;
const RECORD_SWITCH: u32 = 14;
const MISC_EXEC_OR_OUT: u16 = 1 << 13;
const MISC_PREEMPTED: u16 = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Switch {
    Blocks,
    IsPreempted,
    Resumes,
}

pub struct Switches {
    buffers: Vec<Sampler>,
    /// By thread, each with its time. Those from different CPUs are not in order.
    pub by_thread: HashMap<u32, Vec<(u64, Switch)>>,
    /// The latest name that each thread was given, with its time.
    pub names: HashMap<u32, (u64, String)>,
    /// How often a program with each name was executed.
    pub execs: HashMap<Vec<u8>, u64>,
    pub lost: u64,
    /// Set when a poll finds many records.
    pub is_busy: bool,
}

impl Switches {
    /// Watches the processes that this thread starts, from their first `exec` on.
    pub fn open() -> io::Result<Self> {
        let mut builder = Builder::new(Software::DUMMY);
        builder
            .inherit(true)
            .enable_on_exec(true)
            .context_switch(true)
            .comm(true)
            .comm_exec(true);
        builder
            .sample(SampleFlag::TID | SampleFlag::TIME)
            .sample_id_all(true);
        builder.clockid(perf_event::Clock::MONOTONIC);
        let mut open_all = |bytes| {
            let buffers =
                (0..possible_cpus()).map(|cpu| builder.one_cpu(cpu).build()?.sampled(bytes));
            let is_offline = |it: &io::Result<_>| {
                it.as_ref()
                    .is_err_and(|it| it.raw_os_error() == Some(libc::ENODEV))
            };
            buffers
                .filter(|it| !is_offline(it))
                .collect::<io::Result<_>>()
        };
        Ok(Self {
            buffers: open_all(BUFFER_BYTES[0]).or_else(|_| open_all(BUFFER_BYTES[1]))?,
            by_thread: HashMap::new(),
            names: HashMap::new(),
            execs: HashMap::new(),
            lost: 0,
            is_busy: false,
        })
    }

    /// Takes the records so far.
    pub fn poll(&mut self, clock: &Clock) {
        let (mut drift, mut count) = (None, 0);
        for buffer in &mut self.buffers {
            while let Some(record) = buffer.next_record() {
                count += 1;
                // Each ends with the running task's ids and the time.
                let bytes = record.to_contiguous();
                let Some((body, &[_, _, _, _, a, b, c, d, ref time @ ..])) =
                    bytes.split_last_chunk::<16>()
                else {
                    continue;
                };
                let time = u64::from_ne_bytes(*time)
                    .wrapping_add(*drift.get_or_insert_with(|| clock.drift()));
                let word = |at: usize| {
                    body.get(at..)
                        .and_then(<[u8]>::first_chunk)
                        .map_or(0, |it| u32::from_ne_bytes(*it))
                };
                let has = |flag| record.misc() & flag != 0;
                match record.ty() {
                    RECORD_SWITCH => {
                        let switch = match (has(MISC_EXEC_OR_OUT), has(MISC_PREEMPTED)) {
                            (false, _) => Switch::Resumes,
                            (true, false) => Switch::Blocks,
                            (true, true) => Switch::IsPreempted,
                        };
                        self.by_thread
                            .entry(u32::from_ne_bytes([a, b, c, d]))
                            .or_default()
                            .push((time, switch));
                    }
                    RECORD_COMM => {
                        let name = body
                            .get(8..)
                            .unwrap_or_default()
                            .split(|&byte| byte == 0)
                            .next()
                            .unwrap_or_default();
                        if has(MISC_EXEC_OR_OUT) {
                            *self.execs.entry(name.into()).or_default() += 1;
                        } else {
                            let latest = self.names.entry(word(4)).or_default();
                            *latest = std::mem::take(latest)
                                .max((time, String::from_utf8_lossy(name).into()));
                        }
                    }
                    RECORD_LOST => self.lost += u64::from(word(8)),
                    _ => {}
                }
            }
        }
        self.is_busy |= count > 1000;
    }
}

#[allow(unsafe_code)]
pub fn possible_cpus() -> usize {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }.max(1) as usize
}
