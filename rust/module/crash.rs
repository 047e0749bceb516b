// SPDX-License-Identifier: GPL-2.0-only

//! [`CrashHandler`]: heeding `traceoff_on_warning` and `ftrace_dump_on_oops`.
//!
//! It runs in any context and under any lock, rftrace's own among them. So it reaches the instances
//! through RCU, and uses only their [`CrashState`]s.

mod dump;

use crate::{recorder::Recorder, storage::List, symbols::SymbolTable};
use core::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{config::dump::Scope, probe::flags::TraceFlags};
use rftrace_ffi::{
    context::PreemptDisabled,
    crash::{Crash, DumpCell, Dumping, Handler, Settings, DUMP_SETTING_BYTES},
    hooks::fgraph::Slot,
    rcu::Rcu,
    symbols::Kallsyms,
};
use rftrace_format::{record::PREFIX_WORDS, storage::List as _};

/// ftrace leaves the same words.
const WARNING_MARKER: &[u8] = b"Disabling tracing due to warning";

/// What has stopped an instance.
#[derive(Clone, Copy)]
enum Stop {
    Warning = 1,
    Crash = 2,
}

/// The part of an instance that needs no lock.
pub(crate) struct CrashState {
    recorder: Arc<Recorder>,
    /// `None` for the top level.
    name: Option<List<u8>>,
    /// The same as the one that readers get.
    pub(crate) table: DumpCell<SymbolTable>,
    /// Whether `stop_on_close` has been opened, as in the instance of an `rftrace` command.
    is_temporary: AtomicBool,
    /// A [`Stop`] that `changes` has yet to count, or 0.
    stop: AtomicU8,
    /// Whether it has been dumped and has not recorded since. A panic often follows an oops.
    is_dumped: AtomicBool,
}

impl CrashState {
    pub(crate) fn new(
        recorder: &Arc<Recorder>,
        name: Option<&[u8]>,
        table: &Arc<SymbolTable>,
    ) -> Result<Arc<Self>> {
        let name = name.map(|name| List::try_collect(name.iter().copied()));
        let this = Self {
            recorder: recorder.clone(),
            name: name.transpose().or(Err(ENOMEM))?,
            table: DumpCell::new(table.clone()),
            is_temporary: AtomicBool::new(false),
            stop: AtomicU8::new(0),
            is_dumped: AtomicBool::new(false),
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    pub(crate) fn mark_temporary(&self) {
        self.is_temporary.store(true, Ordering::Relaxed);
    }

    pub(crate) fn note_recording(&self) {
        self.is_dumped.store(false, Ordering::Relaxed);
    }

    /// What `changes` calls the stop that has happened since the last call, if there was one.
    pub(crate) fn take_stop(&self) -> Option<&'static str> {
        match self.stop.swap(0, Ordering::Relaxed) {
            0 => None,
            stop if stop == Stop::Warning as u8 => Some("traceoff_on_warning"),
            _ => Some("oops"),
        }
    }

    fn stop(&self, stop: Stop) {
        if self.recorder.is_on() {
            self.stop.store(stop as u8, Ordering::Relaxed);
            self.recorder.flags.set(TraceFlags::OFF, true);
            self.note_recording();
        }
    }

    /// Nobody can know a temporary instance's name in advance, so it also goes with the top level.
    fn scope(&self, setting: &[u8]) -> Option<Scope> {
        let named = (self.name.as_ref()).and_then(|name| Scope::of_instance(setting, name));
        let is_like_top = self.name.is_none() || self.is_temporary.load(Ordering::Relaxed);
        named.or(Scope::of_top_level(setting).filter(|_| is_like_top))
    }
}

pub(crate) struct CrashHandler {
    settings: Settings,
    instances: [Rcu<CrashState>; Slot::COUNT],
}

impl CrashHandler {
    pub(crate) fn new(symbols: &Kallsyms) -> Result<Arc<Self>> {
        let this = Self {
            settings: Settings::find(symbols),
            instances: Default::default(),
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    /// Sets the instance in `slot`, and waits until no handler uses the old one.
    pub(crate) fn set_instance(&self, slot: Slot, state: Option<&Arc<CrashState>>) {
        self.instances[slot.number()].replace(state);
    }

    fn instances<'a>(&'a self, cpu: PreemptDisabled<'a>) -> impl Iterator<Item = &'a CrashState> {
        self.instances.iter().filter_map(move |it| it.get(cpu))
    }

    /// As in ftrace, the top level stops even if it is not dumped.
    fn stop_for_dump(&self, cpu: PreemptDisabled<'_>, setting: &[u8]) {
        let must_stop = |it: &&CrashState| it.name.is_none() || it.scope(setting).is_some();
        (self.instances(cpu).filter(must_stop)).for_each(|instance| instance.stop(Stop::Crash));
    }
}

impl Handler for CrashHandler {
    #[inline(never)]
    fn warning(&self, cpu: PreemptDisabled<'_>) {
        if self.settings.stops_at_warning() {
            let mut record = [0; PREFIX_WORDS + WARNING_MARKER.len().div_ceil(8)];
            for instance in self.instances(cpu) {
                instance.recorder.mark(WARNING_MARKER, &mut record);
                instance.stop(Stop::Warning);
            }
        }
    }

    #[inline(never)]
    fn dying(&self, cpu: PreemptDisabled<'_>) {
        let mut buffer = [0; DUMP_SETTING_BYTES];
        self.stop_for_dump(cpu, self.settings.dump_on_oops(&mut buffer));
    }

    #[inline(never)]
    fn crashed(&self, cpu: PreemptDisabled<'_>, crash: Crash) {
        let mut buffer = [0; DUMP_SETTING_BYTES];
        let setting = self.settings.dump_on_oops(&mut buffer);
        self.stop_for_dump(cpu, setting);
        let Some(dumping) = Dumping::try_begin(cpu) else {
            return;
        };
        for instance in self.instances(cpu) {
            let is_new = |_: &Scope| !instance.is_dumped.swap(true, Ordering::Relaxed);
            if let Some(scope) = instance.scope(setting).filter(is_new) {
                dump::print(instance, scope, crash, &dumping);
            }
        }
    }
}
