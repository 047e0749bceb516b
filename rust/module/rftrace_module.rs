// SPDX-License-Identifier: GPL-2.0-only

//! rftrace: a function and call-graph tracer with its own directory in tracefs.
//!
//! [`Global`] is what exists once. An [`instance`] is one tracer with its settings and buffers: the
//! top level, or a directory in `instances/`. Its [`tracers`] write events through its [`recorder`],
//! and only those two run in callbacks. [`tracefs`] has its files, and [`clock`] keeps its time.
//! [`crash`] stops and dumps instances when the kernel warns or dies.

#![deny(unsafe_code)]

mod clock;
mod crash;
mod failure;
mod global;
mod instance;
mod parameters;
mod recorder;
mod storage;
mod symbols;
mod tracefs;
mod tracers;

use clock::Timekeeper;
use crash::CrashHandler;
use global::{Global, InstanceGuard};
use kernel::{prelude::*, sync::Arc};
use parameters::Parameters;
use rftrace_ffi::{
    cpu::Hotplug,
    hooks::{fgraph, trampoline},
    modules, suspend,
    symbols::Kallsyms,
    tracefs::Root,
    worker::Worker,
};

module! {
    type: Rftrace,
    name: "rftrace",
    description: "A function and call-graph tracer",
    license: "GPL",
}

/// The fields are dropped in this order, so that no file can restart an instance that has stopped.
struct Rftrace {
    _files: Root<tracefs::InstanceFactory>,
    _top_level: InstanceGuard,
    _crashes: rftrace_ffi::crash::Hooks<CrashHandler>,
    _modules: modules::Notifier<Global>,
    _cpus: Hotplug<Global>,
    _timekeeper: Worker<Timekeeper>,
    _suspend: suspend::Notifier<Timekeeper>,
    global: Arc<Global>,
}

impl kernel::Module for Rftrace {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let parameters = Parameters::read()?;
        let global = Global::new(Kallsyms::bind()?)?;
        trampoline::init(&global.symbols, parameters.allows_trampolines);
        fgraph::test_features_if_alone(&global.symbols);
        let suspend = suspend::Notifier::register(global.timekeeper.clone())?;
        let timekeeper = Worker::start(global.timekeeper.clone())?;
        let cpus = Hotplug::register(global.clone())?;
        // In this order no module is missed.
        let modules = modules::Notifier::register(global.clone())?;
        modules::for_each_live(&global.symbols, |module| global.add_loaded_module(module))?;
        let crashes = rftrace_ffi::crash::Hooks::register(global.crash_handler.clone())?;

        let size_kb = parameters.buffer_size_kb;
        let top_level = InstanceGuard::new(&global, None, size_kb).inspect_err(|_| {
            pr_err!("not enough free memory for buffer_size_kb={size_kb}\n");
        })?;
        let files = tracefs::create(&global, &top_level)?;
        parameters.start(&top_level)?;
        Ok(Self {
            _files: files,
            _top_level: top_level,
            _crashes: crashes,
            _modules: modules,
            _cpus: cpus,
            _timekeeper: timekeeper,
            _suspend: suspend,
            global,
        })
    }
}

impl Drop for Rftrace {
    fn drop(&mut self) {
        self.global.begin_unload();
    }
}
