// SPDX-License-Identifier: GPL-2.0-only

//! rftrace: a function and call-graph tracer with its own directory in tracefs.
//!
//! All state hangs off one [`Session`]. The [`tracers`] write events through its [`recorder`] into
//! its [`buffers`], and the [`files`] read them and change the settings.

#![deny(unsafe_code)]

mod buffers;
mod clock;
mod error_log;
mod error_probe;
mod failure;
mod files;
mod functions;
mod parameters;
mod recorder;
mod sched_probe;
mod session;
mod storage;
mod tracers;

use kernel::{prelude::*, sync::Arc};
use parameters::Parameters;
use rftrace_ffi::{cpu::Hotplug, modules, symbols::Kallsyms, tracefs::Tree};
use session::Session;

module! {
    type: Rftrace,
    name: "rftrace",
    description: "A function and call-graph tracer",
    license: "GPL",
}

/// Each of these holds the session, which ends when the last has gone.
struct Rftrace {
    _files: Tree<files::Open>,
    _worker: Dismissal,
    _modules: modules::Notifier<Session>,
    _cpus: Hotplug<Session>,
}

/// Stops the session's worker, once no file can start another.
struct Dismissal(Arc<Session>);

impl Drop for Dismissal {
    fn drop(&mut self) {
        self.0.stop_worker();
    }
}

impl kernel::Module for Rftrace {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let parameters = Parameters::read()?;
        let symbols = Kallsyms::bind()?;
        let session = Session::new(symbols, parameters.buffer_size_kb)?;
        let session = Arc::new(session, GFP_KERNEL)?;

        let cpus = Hotplug::register(session.clone())?;
        // In this order no module is missed.
        let modules = modules::Notifier::register(session.clone())?;
        modules::for_each_live(|module| session.add_loaded_module(module))?;

        let worker = Dismissal(session.clone());
        let files = files::create(&symbols, &session)?;
        parameters.start(&session)?;
        Ok(Self {
            _files: files,
            _worker: worker,
            _modules: modules,
            _cpus: cpus,
        })
    }
}
