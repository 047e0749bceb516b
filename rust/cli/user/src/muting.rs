// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Muter`] finds the hot, tiny functions in the recorded pages, and has the runtime stop tracing
//! them. The program itself counts nothing.

use crate::{
    clock::Clock,
    events::for_each_event,
    filter::Filter,
    shared::SessionMemory,
    stream_writer::{StreamWriter, SPACE},
    symbolizer::{Symbolizer, ID_STEP},
};
use anyhow::Result;
use clap::value_parser;
use rftrace_analysis::show::{escaped, listed, parse_duration};
use rftrace_file::{Muted, Note};
use rftrace_format::{
    page::Page,
    record::{Body, Call},
};
use rftrace_kernel::say;
use rftrace_session::{CodeAddress, RUNTIME_SITE};
use std::{collections::HashMap, mem, sync::atomic::Ordering::*};

/// A call this long starts its function's count afresh. It does not rule muting out, as it does in
/// the kernel, because to a program being preempted looks the same.
const SLOW_CALL_NS: u64 = 50_000;
const MAX_NAMES_SHOWN: usize = 8;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Hot functions")]
pub struct MuteOptions {
    /// Stop tracing each function that proves hot and tiny
    #[arg(long)]
    mute: bool,

    /// The calls that make a function hot
    #[arg(long, value_name = "CALLS", default_value = "10000", requires = "mute", value_parser = value_parser!(u64).range(1..))]
    hot_threshold: u64,

    /// The mean duration below which it is tiny
    #[arg(long, value_name = "TIME", default_value = "1us", requires = "mute", value_parser = parse_duration)]
    hot_shorter_than: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Counted,
    /// It has proved hot and tiny, and is yet to be muted.
    Hot,
    Muted,
    /// The options ask for it by name.
    Exempt,
}

/// A function's latest calls in a row that were not slow.
#[derive(Default)]
struct Streak {
    state: State,
    calls: u64,
    total_ns: u64,
}

impl Streak {
    /// Says whether this call has made the function hot.
    fn add(&mut self, duration: u64, limits: &MuteOptions) -> bool {
        if self.state != State::Counted {
            return false;
        }
        if duration > SLOW_CALL_NS.max(limits.hot_shorter_than) {
            *self = Self::default();
            return false;
        }
        self.calls += 1;
        self.total_ns = self.total_ns.saturating_add(duration);
        if self.calls == limits.hot_threshold {
            if self.total_ns / self.calls < limits.hot_shorter_than {
                self.state = State::Hot;
            } else {
                *self = Self::default();
            }
        }
        self.state == State::Hot
    }
}

struct Function {
    address: CodeAddress,
    streak: Streak,
    /// Those of its sites that have been seen, and are not muted.
    sites: Vec<usize>,
}

/// The calls that a ring's present task has begun, with their times.
#[derive(Default)]
struct TaskCalls {
    task: u32,
    calls: Vec<(Call, u64)>,
}

pub struct Muter<'a> {
    memory: &'a SessionMemory,
    limits: &'a MuteOptions,
    functions: Vec<Function>,
    by_address: HashMap<u64, usize>,
    by_site: Vec<Option<usize>>,
    by_ring: HashMap<u32, TaskCalls>,
    /// The functions that are hot, or muted but called from a new site.
    pending: Vec<usize>,
    muted_names: Vec<String>,
}

impl<'a> Muter<'a> {
    /// None unless muting is asked for.
    pub fn new(memory: &'a SessionMemory, limits: &'a MuteOptions) -> Option<Self> {
        limits.mute.then(|| Self {
            memory,
            limits,
            functions: Vec::new(),
            by_address: HashMap::new(),
            by_site: Vec::new(),
            by_ring: HashMap::new(),
            pending: Vec::new(),
            muted_names: Vec::new(),
        })
    }

    pub fn observe(&mut self, ring: u32, pages: &[Page]) -> Result<()> {
        let mut open = self.by_ring.remove(&ring).unwrap_or_default();
        for page in pages {
            for_each_event(page, |event, _| {
                if mem::replace(&mut open.task, event.task.pid) != event.task.pid {
                    open.calls.clear();
                }
                if let Body::Entry(call) = event.body {
                    open.calls.push((call, event.time));
                } else if let Body::MissedReturn(_) = event.body {
                    open.calls.pop();
                } else if let Some((call, _)) = event.body.as_return() {
                    // A call that began earlier, or changed coroutine, is not known to be short.
                    let entry = open.calls.pop().filter(|&(entry, _)| entry == call);
                    let start = entry.map(|(_, start)| start);
                    self.count(
                        call,
                        start.map_or(u64::MAX, |it| event.time.saturating_sub(it)),
                    );
                }
            })?;
        }
        self.by_ring.insert(ring, open);
        Ok(())
    }

    pub fn end(&mut self, ring: u32) {
        self.by_ring.remove(&ring);
    }

    fn count(&mut self, call: Call, duration: u64) {
        let site = (u64::from(call.function.bits()) / ID_STEP) as usize;
        let known = self.by_site.get(site).copied().flatten();
        if let Some(index) = known.or_else(|| self.add_site(site)) {
            if self.functions[index].streak.add(duration, self.limits) {
                self.pending.push(index);
            }
        }
    }

    /// Returns the index of the site's function.
    fn add_site(&mut self, site: usize) -> Option<usize> {
        let entry = self.memory.sites().get(site);
        let entry = entry.filter(|_| site > RUNTIME_SITE as usize)?;
        let address = CodeAddress(entry.function.load(Acquire));
        let index = *self.by_address.entry(address.0).or_insert_with(|| {
            let (streak, sites) = Default::default();
            self.functions.push(Function {
                address,
                streak,
                sites,
            });
            self.functions.len() - 1
        });
        self.functions[index].sites.push(site);
        if self.functions[index].streak.state == State::Muted {
            self.pending.push(index);
        }
        self.by_site.resize(self.by_site.len().max(site + 1), None);
        self.by_site[site] = Some(index);
        Some(index)
    }

    /// Mutes the hot functions. The note goes first, so that a file that is cut short lacks no call
    /// without saying so.
    pub fn mute(
        &mut self,
        symbolizer: &Symbolizer,
        filter: &Filter,
        clock: &Clock,
        streams: &mut StreamWriter,
    ) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let (mut functions, mut sites) = (Vec::new(), Vec::new());
        for index in self.pending.drain(..) {
            let function = &mut self.functions[index];
            if function.streak.state == State::Hot {
                let (object, name) = symbolizer.function_names(function.address);
                if filter.forbids_muting(&name) {
                    function.streak.state = State::Exempt;
                    continue;
                }
                function.streak.state = State::Muted;
                self.muted_names.push(name.clone());
                functions.push(Muted {
                    space: SPACE,
                    object,
                    name,
                    since: clock.now(),
                    until: None,
                });
            }
            sites.append(&mut function.sites);
        }
        if !functions.is_empty() {
            streams.note(&Note::Muted { functions })?;
        }
        for site in sites {
            self.memory.sites()[site].is_muted.store(1, Relaxed);
        }
        self.memory.session().mute_generation.fetch_add(1, Release);
        Ok(())
    }

    pub fn report(&self) {
        let names = self.muted_names.iter().map(|name| escaped(name));
        match names.len() {
            0 => say(format_args!("no function was hot and tiny enough to mute")),
            _ => say(format_args!("muted {}", listed(names, MAX_NAMES_SHOWN))),
        }
    }
}

#[test]
fn only_a_streak_of_short_calls_makes_a_function_hot() {
    let limits = MuteOptions {
        mute: true,
        hot_threshold: 100,
        hot_shorter_than: 1000,
    };
    let hot_after = |runs: &[(usize, u64)]| {
        let mut streak = Streak::default();
        let mut durations = runs.iter().flat_map(|&(calls, each)| vec![each; calls]);
        durations
            .position(|it| streak.add(it, &limits))
            .map(|index| index + 1)
    };
    assert_eq!(hot_after(&[(500, 999)]), Some(100));
    assert_eq!(hot_after(&[(500, 1000)]), None);
    assert_eq!(hot_after(&[(100, 1000), (500, 10)]), Some(200));
    assert_eq!(hot_after(&[(50, 10), (1, 50_000), (500, 10)]), Some(100));
    assert_eq!(hot_after(&[(50, 10), (1, 50_001), (500, 10)]), Some(151));
}
