// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the hot, tiny functions in the pages that go by, and has the runtime mute them. The
//! program's own path does no counting.

use crate::{
    clock::Clock,
    filter::Filter,
    names::{Names, ID_STEP},
    output::{decode, SPACE, WRITING},
};
use anyhow::{Context, Result};
use clap::value_parser;
use rftrace_file::{Muted, Note, Writer};
use rftrace_format::{
    page::Page,
    record::{Body, Call},
};
use rftrace_kernel::say;
use rftrace_read::show::{escaped, parse_duration};
use rftrace_session::{Place, Session, OWN_WORK};
use std::{collections::HashMap, io::Write, mem, sync::atomic::Ordering::*};

/// A call this long starts its function's count afresh. It does not rule muting out, as it does in
/// the kernel, because to a program being preempted looks the same.
const SLOW_CALL_NS: u64 = 50_000;
const MOST_NAMES_TOLD: usize = 8;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Hot functions")]
pub struct Muting {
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
enum Tier {
    #[default]
    Counted,
    /// It has proved hot and tiny.
    Due,
    Muted,
    Exempt,
}

/// A function's latest run of calls.
#[derive(Default)]
struct Tally {
    tier: Tier,
    calls: u64,
    total_ns: u64,
}

impl Tally {
    /// Says whether this call has made the function due.
    fn add(&mut self, duration: u64, limits: &Muting) -> bool {
        if self.tier != Tier::Counted {
            return false;
        }
        if duration > SLOW_CALL_NS.max(limits.hot_shorter_than) {
            *self = Self::default();
            return false;
        }
        self.calls += 1;
        self.total_ns = self.total_ns.saturating_add(duration);
        if self.calls == limits.hot_threshold {
            match self.total_ns / self.calls < limits.hot_shorter_than {
                true => self.tier = Tier::Due,
                false => *self = Self::default(),
            }
        }
        self.tier == Tier::Due
    }
}

struct Function {
    place: Place,
    tally: Tally,
    /// Those of its sites that have been seen, and are not muted.
    sites: Vec<usize>,
}

/// The calls that a ring's present task has begun, with their times.
#[derive(Default)]
struct Open {
    task: u32,
    calls: Vec<(Call, u64)>,
}

pub struct Heat<'a> {
    session: &'a Session,
    limits: &'a Muting,
    functions: Vec<Function>,
    by_place: HashMap<u64, usize>,
    by_site: Vec<Option<usize>>,
    by_ring: HashMap<u32, Open>,
    /// The functions that are due, or muted but called from a new site.
    pending: Vec<usize>,
    muted_names: Vec<String>,
}

impl<'a> Heat<'a> {
    /// None unless muting is asked for.
    pub fn new(session: &'a Session, limits: &'a Muting) -> Option<Self> {
        limits.mute.then(|| Self {
            session,
            limits,
            functions: Vec::new(),
            by_place: HashMap::new(),
            by_site: Vec::new(),
            by_ring: HashMap::new(),
            pending: Vec::new(),
            muted_names: Vec::new(),
        })
    }

    pub fn observe(&mut self, ring: u32, pages: &[Page]) -> Result<()> {
        let mut open = self.by_ring.remove(&ring).unwrap_or_default();
        for page in pages {
            decode(page, |event, _| {
                if mem::replace(&mut open.task, event.task.pid) != event.task.pid {
                    open.calls.clear();
                }
                if let Body::Entry(call) = event.body {
                    open.calls.push((call, event.time));
                } else if let Some((call, _)) = event.body.as_return() {
                    // A call that began earlier, or changed context, is not known to be short.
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
        if let Some(index) = known.or_else(|| self.learn(site)) {
            if self.functions[index].tally.add(duration, self.limits) {
                self.pending.push(index);
            }
        }
    }

    /// The index of a new site's function.
    fn learn(&mut self, site: usize) -> Option<usize> {
        let shared = self.session.sites.get(site);
        let shared = shared.filter(|_| site > OWN_WORK as usize)?;
        let place = Place(shared.function.load(Acquire));
        let index = *self.by_place.entry(place.0).or_insert_with(|| {
            let (tally, sites) = Default::default();
            self.functions.push(Function {
                place,
                tally,
                sites,
            });
            self.functions.len() - 1
        });
        self.functions[index].sites.push(site);
        if self.functions[index].tally.tier == Tier::Muted {
            self.pending.push(index);
        }
        self.by_site.resize(self.by_site.len().max(site + 1), None);
        self.by_site[site] = Some(index);
        Some(index)
    }

    /// Mutes what is due. The note goes first, so that a file that is cut short lacks no call
    /// without saying so.
    pub fn mute(
        &mut self,
        names: &Names,
        filter: &Filter,
        clock: &Clock,
        writer: &mut Writer<impl Write>,
    ) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let (mut functions, mut sites) = (Vec::new(), Vec::new());
        for index in self.pending.drain(..) {
            let function = &mut self.functions[index];
            if function.tally.tier == Tier::Due {
                let (object, name) = names.of_function(function.place);
                if filter.insists_on(&name) {
                    function.tally.tier = Tier::Exempt;
                    continue;
                }
                function.tally.tier = Tier::Muted;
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
            writer.note(&Note::Muted { functions }).context(WRITING)?;
        }
        for site in sites {
            self.session.sites[site].is_muted.store(1, Relaxed);
        }
        self.session.mutings.fetch_add(1, Release);
        Ok(())
    }

    pub fn tell(&self) {
        let told = self.muted_names.iter().take(MOST_NAMES_TOLD);
        let told = told
            .map(|name| escaped(name))
            .collect::<Vec<_>>()
            .join(", ");
        match self.muted_names.len() {
            0 => say(format_args!("no function was hot and tiny enough to mute")),
            1..=MOST_NAMES_TOLD => say(format_args!("muted {told}")),
            all => say(format_args!(
                "muted {told} and {} more",
                all - MOST_NAMES_TOLD
            )),
        }
    }
}

#[test]
fn only_an_unbroken_run_of_short_calls_makes_a_function_due() {
    let limits = Muting {
        mute: true,
        hot_threshold: 100,
        hot_shorter_than: 1000,
    };
    let due_after = |runs: &[(usize, u64)]| {
        let mut tally = Tally::default();
        let mut durations = runs.iter().flat_map(|&(calls, each)| vec![each; calls]);
        durations
            .position(|it| tally.add(it, &limits))
            .map(|index| index + 1)
    };
    assert_eq!(due_after(&[(500, 999)]), Some(100));
    assert_eq!(due_after(&[(500, 1000)]), None);
    assert_eq!(due_after(&[(100, 1000), (500, 10)]), Some(200));
    assert_eq!(due_after(&[(50, 10), (1, 50_000), (500, 10)]), Some(100));
    assert_eq!(due_after(&[(50, 10), (1, 50_001), (500, 10)]), Some(151));
}
