// SPDX-License-Identifier: GPL-2.0-only

//! `hot_action`: a worker moves hot functions to another tier while tracing goes on.

use super::{
    buffers::{Cpus, Role},
    Control, Instance,
};
use crate::{
    failure::Failure,
    recorder::HotCounters,
    storage::{enomem, Kernel, List, Text},
    symbols::Names,
    tracers::Counter,
};
use core::ops::Range;
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    config::{
        muting::LastBatch,
        plan::{Cause, Effects},
        selection::Selection,
        settings::Tracer,
        tiers::{self, Change, HotAction, HotPolicy, Limits},
    },
    probe::hot_counters::WORDS_PER_CPU,
    read::text,
};
use rftrace_ffi::{
    hooks::ftrace::{Registration, Sites},
    memory::VmallocBuf,
    worker::{Job, Worker},
};
use rftrace_format::{address::lies_in, storage::List as _};

pub(crate) type History = tiers::History<Kernel>;

const REST_MS: u32 = 100;
/// Leaves room in a marker for the longest name, escaped.
const MARKER_BYTES: usize = 1024;

#[derive(Default)]
pub(super) struct State {
    /// The history of an action that has ended, for as long as what was recorded under it may be read.
    past: Option<Arc<History>>,
    policy: HotPolicy<Kernel>,
    last_batch: LastBatch,
    /// The count-only tier of `promote`.
    counter: Option<Registration<Counter>>,
    /// It takes `control`, so it must be dropped without that.
    pub(super) worker: Option<Worker<Instance>>,
}

impl State {
    pub(super) fn start_worker(&mut self, instance: &Arc<Instance>) -> Result {
        if self.worker.is_none() {
            self.worker = Some(Worker::start(instance.clone())?);
        }
        Ok(())
    }
}

pub(super) fn new_counters() -> Result<HotCounters> {
    VmallocBuf::per_cpu::<WORDS_PER_CPU>().map(HotCounters::new)
}

impl Control {
    /// The history of the action in force, or else of the last.
    pub(super) fn tier_history(&self) -> Option<&Arc<History>> {
        self.settings.tiers.as_ref().or(self.tiers.past.as_ref())
    }

    /// Notes that code has left memory, so that its tiers do not pass to what comes in its place.
    pub(super) fn retire_tiers(&mut self, range: &Range<u64>, now: u64) {
        let has_gone = |function| lies_in(function, range);
        let changes = self
            .tier_history()
            .into_iter()
            .flat_map(|history| history.changes());
        changes
            .filter(|change| has_gone(change.hot.function))
            .for_each(|change| change.end(now));
        if let Some(counters) = &self.resources.hot_counters {
            // At worst the next function at that address is judged early.
            let _ = self.tiers.policy.forget(counters, has_gone);
        }
    }
}

impl Instance {
    pub(super) fn new_tier_history(&self, action: HotAction) -> Result<Option<Arc<History>>> {
        let new = || Arc::new(History::new(action, self.recorder.now()), GFP_KERNEL);
        Ok((action != HotAction::Off).then(new).transpose()?)
    }

    /// Brings the tiers in step with a selection that has replaced `old`.
    pub(super) fn commit_selection(&self, control: &mut Control, old: &Selection<Kernel>) {
        let (table, now) = (self.table(), self.recorder.now());
        let lists = control.settings.function_lists(&table);
        if let Some(tiers) = control
            .settings
            .tiers
            .as_ref()
            .filter(|it| it.action == HotAction::Mute)
        {
            // A function that a list now names is traced again.
            let is_pinned =
                |change: &&Change| !lists.can_change_tier(change.hot.function, tiers.action);
            tiers
                .changes()
                .iter()
                .filter(is_pinned)
                .for_each(|change| change.end(now));
        }
        if *control.selection.counted != *old.counted {
            self.count_at(&mut control.tiers.counter, &control.selection.counted);
        }
    }

    /// Ends the `old` history if the action has changed, and tells readers of the one in force.
    pub(super) fn commit_tiers(
        &self,
        control: &mut Control,
        old: Option<Arc<History>>,
        effects: Effects,
    ) {
        let (tracer, current) = (control.tracer(), control.settings.tiers.clone());
        if tracer == Tracer::CallGraph && current.is_some() {
            control.call_graph.tiers = current.clone();
        }
        if effects.switches_tracer && tracer != Tracer::Nop {
            control.tiers.past = None;
        }
        if !effects.switches_hot_action {
            return;
        }

        control.tiers.policy = HotPolicy::default();
        control.tiers.last_batch = LastBatch::default();
        let Some(old) = old.or(control.tiers.past.take()) else {
            return;
        };
        old.end(self.recorder.now());
        if current.is_none() {
            control.tiers.past = Some(old);
            return self.announce(tracer, HotAction::Off, &[]);
        }
        // With the old history gone, nothing could explain the gaps in what has been recorded.
        self.clear(Role::Live, Cpus::ALL);
        if tracer == Tracer::CallGraph {
            self.reset_call_graph_or_log(control);
        }
    }

    /// Runs `work` with the count-only tier off `sites`, whose calls it would slow down.
    pub(super) fn without_counting<R>(
        &self,
        control: &mut Control,
        sites: [u64; 2],
        work: impl FnOnce(&mut Control) -> R,
    ) -> Result<R> {
        let counted = &control.selection.counted;
        if !counted.iter().any(|site| sites.contains(site)) {
            return Ok(work(control));
        }
        let rest = counted.iter().copied().filter(|site| !sites.contains(site));
        self.count_at(
            &mut control.tiers.counter,
            &List::try_collect(rest).map_err(enomem)?,
        );
        let result = work(control);
        self.count_at(&mut control.tiers.counter, &control.selection.counted);
        Ok(result)
    }

    /// Moves the count-only tier to `sites`. A failure is logged.
    fn count_at(&self, counter: &mut Option<Registration<Counter>>, sites: &[u64]) {
        let result = match counter {
            _ if sites.is_empty() => return *counter = None,
            Some(old) => old.set_sites(Sites::Only(sites)),
            None => Registration::new(
                &self.global.symbols,
                Counter(self.recorder.clone()),
                Sites::Only(sites),
            )
            .map(|new| *counter = Some(new)),
        };
        if let Err(error) = result {
            *counter = None;
            self.log_error("hot_action", error.into(), b"promote");
        }
    }

    /// Moves the functions that have become hot, in one batch.
    fn change_tiers(&self) -> Result<(), Failure> {
        let control = &mut *self.control.lock();
        let (Some(old), Some(counters)) = (
            control.settings.tiers.clone(),
            &control.resources.hot_counters,
        ) else {
            return Ok(());
        };
        let (table, start) = (self.table(), self.recorder.local_time());
        let limits = Limits {
            threshold: control.settings.config.hot_threshold,
            shorter_than: control.settings.config.hot_shorter_than_ns,
            least_waste: control.tiers.last_batch.least_waste(start),
        };
        let lists = control.settings.function_lists(&table);
        let may_take =
            |function| !old.applies_to(function) && lists.can_change_tier(function, old.action);
        let chosen = (control.tiers.policy).review(counters, old.action, limits, may_take)?;
        if chosen.is_empty() || old.is_full() {
            return Ok(());
        }

        let new = Arc::new(old.with(&chosen, self.recorder.now())?, GFP_KERNEL)?;
        let mut change = control.new_change(Cause::Functions);
        change.settings.tiers = Some(new.clone());
        self.apply(control, change)?;
        let ended = self.recorder.local_time();
        control.tiers.last_batch = LastBatch {
            ended,
            took: ended.saturating_sub(start),
        };
        self.announce(
            control.tracer(),
            new.action,
            &new.changes()[old.changes().len()..],
        );
        Ok(())
    }

    /// Writes markers for those who read a pipe, and so see no header.
    fn announce(&self, tracer: Tracer, action: HotAction, changes: &[Change]) {
        if matches!(tracer, Tracer::Nop | Tracer::CallGraph) {
            return;
        }
        let write = || {
            let (mut names, mut rest) = (Names::new(self.table())?, changes.iter().peekable());
            loop {
                let mut line = Text::default();
                line.print(|out| {
                    out.bytes(b"rftrace: ");
                    out.bytes(action.participle().as_bytes());
                    out.bytes(if changes.is_empty() {
                        b" the filter"
                    } else {
                        b""
                    });
                })?;
                while let Some(change) = rest.next_if(|_| line.len() < MARKER_BYTES) {
                    line.print(|out| {
                        out.byte(b' ');
                        text::tiers::name(out, change, &mut names);
                    })?;
                }
                let mut record = List::try_filled(0, line.len() / 8 + 3).map_err(enomem)?;
                self.recorder.mark(&line, &mut record);
                if rest.peek().is_none() {
                    return Ok::<_, Error>(());
                }
            }
        };
        if let Err(error) = write() {
            self.log_error("trace_marker", error.into(), b"");
        }
    }
}

impl Job for Instance {
    fn work(&self) -> u32 {
        let start = self.recorder.local_time();
        if let Err(failure) = self.change_tiers() {
            self.log_error("hot_action", failure, b"");
        }
        // Patching is slow, and holds up every other writer.
        let taken_ms = self.recorder.local_time().saturating_sub(start) / 1_000_000;
        REST_MS + taken_ms.min(2000) as u32
    }
}
