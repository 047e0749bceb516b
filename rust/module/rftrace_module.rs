// SPDX-License-Identifier: GPL-2.0-only

//! rftrace: a function and call-graph tracer with its own directory in tracefs.
//!
//! [`Global`] is what exists once. An [`instance`] is one tracer with its settings and buffers: the
//! top level, or a directory in `instances/`. Its [`tracers`] write events through its [`recorder`],
//! and only those two and the [`clock`] run in callbacks. [`tracefs`] has its files.

#![deny(unsafe_code)]

mod clock;
mod failure;
mod global;
mod instance;
mod parameters;
mod recorder;
mod storage;
mod symbols;
mod tracefs;
mod tracers;

use global::{Global, InstanceGuard};
use kernel::{prelude::*, sync::Arc};
use parameters::Parameters;
use rftrace_ffi::{cpu::Hotplug, modules, symbols::Kallsyms, tracefs::Root};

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
    _modules: modules::Notifier<Global>,
    _cpus: Hotplug<Global>,
    global: Arc<Global>,
}

impl kernel::Module for Rftrace {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let parameters = Parameters::read()?;
        let global = Global::new(Kallsyms::bind()?)?;
        let cpus = Hotplug::register(global.clone())?;
        // In this order no module is missed.
        let modules = modules::Notifier::register(global.clone())?;
        modules::for_each_live(|module| global.add_loaded_module(module))?;

        let size_kb = parameters.buffer_size_kb;
        let top_level = InstanceGuard::new(&global, size_kb).inspect_err(|_| {
            pr_err!("not enough free memory for buffer_size_kb={size_kb}\n");
        })?;
        let files = tracefs::create(&global, &top_level)?;
        parameters.start(&top_level)?;
        Ok(Self {
            _files: files,
            _top_level: top_level,
            _modules: modules,
            _cpus: cpus,
            global,
        })
    }
}

impl Drop for Rftrace {
    fn drop(&mut self) {
        self.global.begin_unload();
    }
}
