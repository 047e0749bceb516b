// SPDX-License-Identifier: GPL-2.0-only

//! `hot_action`: a worker moves hot functions to another tier while tracing goes on.

use super::{sched::ProbeUser, Control, Session};
use crate::{
    buffers::{Cpus, Role},
    functions::Names,
    recorder::{HotCounters, Reasons},
    storage::{enomem, Kernel, List, Text},
    tracers::{Counter, Tracer},
};
use core::{mem, ops::Range};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    config::tiers::{self, Action, Change, HotPolicy, Limits},
    probe::hot_counters::WORDS_PER_CPU,
    read::text,
};
use rftrace_ffi::{
    cpu,
    ftrace::{Registration, Sites},
    memory::VmallocBuf,
    worker::{Job, Worker},
};
use rftrace_format::{address::function_address, storage::List as _};

pub(crate) type History = tiers::History<Kernel>;

const REST_MS: u32 = 100;

/// Leaves room in a marker for the longest name, escaped.
const MARKER_BYTES: usize = 1024;

pub(super) struct State {
    limits: Limits,
    /// Outlasts its action, as long as what was recorded under it may still be read.
    history: Option<Arc<History>>,
    /// Only while there is an action.
    watch: Option<(Arc<HotCounters>, HotPolicy<Kernel>)>,
    counter: Option<Registration<Counter>>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            limits: Limits {
                threshold: 1000,
                shorter_than: 2000,
            },
            history: None,
            watch: None,
            counter: None,
        }
    }
}

impl State {
    pub(super) fn history(&self) -> Option<&Arc<History>> {
        self.history.as_ref()
    }

    /// The history of the action that is in force.
    pub(super) fn current(&self) -> Option<&Arc<History>> {
        self.history.as_ref().filter(|_| self.watch.is_some())
    }

    /// Forgets an action that has ended.
    pub(super) fn drop_past(&mut self) {
        self.history = self.current().cloned();
    }

    /// Notes that code has left memory, so that nothing passes to what comes in its place.
    pub(super) fn retire(&mut self, range: &Range<u64>, now: u64) {
        let has_gone = |function| range.contains(&function_address(function));
        let changes = self.history.iter().flat_map(|history| history.changes());
        changes
            .filter(|change| has_gone(change.hot.function))
            .for_each(|change| change.end(now));
        if let Some((heat, judge)) = &mut self.watch {
            // At worst the newcomer is judged early.
            let _ = judge.forget(heat, has_gone);
        }
    }
}

pub(crate) fn new_heat() -> Result<Arc<HotCounters>> {
    let words = VmallocBuf::zeroed(cpu::id_limit() as usize * WORDS_PER_CPU)?;
    Ok(Arc::new(HotCounters::new(words), GFP_KERNEL)?)
}

impl Session {
    pub(crate) fn hot_action(&self) -> Action {
        let control = self.control.lock();
        let history = control.tiers.current();
        history.map_or(Action::Off, |history| history.action)
    }

    pub(crate) fn hot_limits<R>(&self, use_them: impl FnOnce(&mut Limits) -> R) -> R {
        use_them(&mut self.control.lock().tiers.limits)
    }

    pub(crate) fn set_hot_action(this: &Arc<Self>, action: Action) -> Result {
        let mut worker = this.worker.lock();
        if action == this.hot_action() {
            return Ok(());
        }
        let start = || Worker::start(this.clone());
        let new = (action != Action::Off).then(start).transpose()?;
        this.change_action(&mut this.control.lock(), action)?;
        *worker = new;
        Ok(())
    }

    /// The worker holds the session, so this must come before the session can end.
    pub(crate) fn stop_worker(&self) {
        *self.worker.lock() = None;
    }

    fn change_action(&self, control: &mut Control, action: Action) -> Result {
        let (mut history, mut watch) = (control.tiers.history.clone(), None);
        if action != Action::Off {
            let new = History::new(action, self.recorder.now());
            history = Some(Arc::new(new, GFP_KERNEL)?);
            watch = Some((new_heat()?, HotPolicy::default()));
        }
        if action == Action::Mute {
            self.need_probe(&mut control.sched, ProbeUser::Muting)?;
        }
        let old_history = mem::replace(&mut control.tiers.history, history);
        let old_watch = mem::replace(&mut control.tiers.watch, watch);
        if let Err(error) = self.retarget(control) {
            (control.tiers.history, control.tiers.watch) = (old_history, old_watch);
            if action == Action::Mute {
                self.release_probe(&mut control.sched, ProbeUser::Muting);
            }
            return Err(error);
        }
        if action != Action::Mute {
            self.release_probe(&mut control.sched, ProbeUser::Muting);
        }
        let heat = control.tiers.watch.as_ref().map(|(heat, _)| heat.clone());
        self.recorder.gate.set(Reasons::HEAT, false);
        cpu::while_settled(|settled| self.recorder.heat.replace(heat, settled));
        self.recorder
            .gate
            .set(Reasons::HEAT, action == Action::Mute);

        let Some(old) = old_history else {
            self.share_history(control);
            return Ok(());
        };
        old.end(self.recorder.now());
        if action == Action::Off {
            self.announce(control, Action::Off, &[]);
        } else {
            // Nothing could explain their gaps any longer.
            self.clear(Role::Live, Cpus::ALL);
            if control.tracer == Tracer::CallGraph {
                if let Err(error) = self.restart_profile(control) {
                    self.refuse("call_graph", error.into(), b"");
                }
            }
        }
        Ok(())
    }

    /// Has a growing call graph remember why its figures are partial.
    pub(super) fn share_history(&self, control: &mut Control) {
        if control.tracer == Tracer::CallGraph {
            control.following.tiers = control.tiers.current().cloned();
        }
    }

    /// Brings the count-only tier in step with the lists and the tracer. A failure is logged.
    pub(super) fn attach_counter(&self, control: &mut Control) {
        let sites = control.functions.counted().sites();
        self.count_at(&mut control.tiers.counter, control.tracer, sites);
    }

    /// Runs `work` with the count-only tier off `sites`, whose calls it would slow down and make hot.
    pub(super) fn without_counting<R>(
        &self,
        control: &mut Control,
        sites: [u64; 2],
        work: impl FnOnce(&mut Control) -> R,
    ) -> Result<R> {
        let is_spared = |site: &u64| sites.contains(site);
        let rest = match control.functions.counted().sites() {
            Some(Sites::Only(counted)) if counted.iter().any(is_spared) => {
                let rest = counted.iter().copied().filter(|site| !is_spared(site));
                List::try_collect(rest).map_err(enomem)?
            }
            _ => return Ok(work(control)),
        };
        let rest = (!rest.is_empty()).then_some(Sites::Only(&rest));
        self.count_at(&mut control.tiers.counter, control.tracer, rest);
        let result = work(control);
        self.attach_counter(control);
        Ok(result)
    }

    fn count_at(
        &self,
        counter: &mut Option<Registration<Counter>>,
        tracer: Tracer,
        sites: Option<Sites<'_>>,
    ) {
        let result = match (counter.as_mut(), sites.filter(|_| tracer != Tracer::Nop)) {
            (Some(old), Some(sites)) => old.set_sites(sites),
            (None, Some(sites)) => {
                Registration::new(&self.symbols, Counter(self.recorder.clone()), sites)
                    .map(|new| *counter = Some(new))
            }
            (_, None) => {
                *counter = None;
                Ok(())
            }
        };
        if let Err(error) = result {
            *counter = None;
            self.refuse("hot_action", error.into(), b"promote");
        }
    }

    /// Moves the functions that have become hot, in one batch.
    fn change_tiers(&self) -> Result {
        let control = &mut *self.control.lock();
        let (Some(old), Some((heat, judge))) = (&control.tiers.history, &mut control.tiers.watch)
        else {
            return Ok(());
        };
        let (old, table, mut chosen) = (old.clone(), self.table(), List::default());
        let found = judge.review(heat, old.action, control.tiers.limits);
        for &hot in found.map_err(enomem)?.iter() {
            let can_move = control.functions.can_move(&table, hot.function, old.action);
            if can_move && !old.applies_to(hot.function) {
                chosen.try_push(hot).map_err(enomem)?;
            }
        }
        if chosen.is_empty() || old.is_full() {
            return Ok(());
        }
        let new = old.with(&chosen, self.recorder.now()).map_err(enomem)?;
        let new = Arc::new(new, GFP_KERNEL)?;
        control.tiers.history = Some(new.clone());
        if let Err(error) = self.retarget(control) {
            control.tiers.history = Some(old);
            return Err(error);
        }
        self.share_history(control);
        self.announce(control, new.action, &new.changes()[old.changes().len()..]);
        Ok(())
    }

    /// Tells those who read a pipe, and so see no header.
    fn announce(&self, control: &Control, action: Action, changes: &[Change]) {
        if matches!(control.tracer, Tracer::Nop | Tracer::CallGraph) {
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
            self.refuse("trace_marker", error.into(), b"");
        }
    }
}

impl Job for Session {
    fn work(&self) -> u32 {
        let start = self.recorder.clock().now();
        if let Err(error) = self.change_tiers() {
            self.refuse("hot_action", error.into(), b"");
        }
        // Patching is slow, and holds up every other writer.
        let taken_ms = self.recorder.clock().now().saturating_sub(start) / 1_000_000;
        REST_MS + taken_ms.min(2000) as u32
    }
}
