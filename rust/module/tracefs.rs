// SPDX-License-Identifier: GPL-2.0-only

//! An instance's directory in tracefs: making the files that [`catalog`] declares.

mod call_graph;
mod catalog;
mod events;
mod lines;
mod lists;
mod marker;
mod notices;
mod open;
mod pipe;
mod raw;
mod seq_reader;
mod settings;
mod staged_list;
mod tiers;
mod trace;
mod value;

use crate::{
    failure::Failure,
    global::{Global, InstanceGuard},
    instance::{buffers::Cpus, Instance},
};
use catalog::{Declaration, Kind};
use core::fmt::Write;
use kernel::{prelude::*, sync::Arc};
use open::Open;
use rftrace_core::{config::settings::DEFAULT_BUFFER_KB, read::text::Output};
use rftrace_ffi::{
    cpu,
    tracefs::{Builder, Directory, Instances, Root},
};

const READ_ONLY: u16 = 0o440;
const WRITE_ONLY: u16 = 0o220;
const READ_WRITE: u16 = 0o640;

/// A file in a directory.
#[derive(Clone)]
pub(crate) struct Node {
    name: &'static str,
    kind: Kind,
    instance: Arc<Instance>,
    cpus: Cpus,
}

impl Node {
    fn mode(&self) -> u16 {
        match self.kind {
            Kind::Text(_) | Kind::RawCallGraph | Kind::Pipe | Kind::RawPipe | Kind::RawTrace => {
                READ_ONLY
            }
            Kind::CallGraph(_) if self.cpus.0.is_some() => READ_ONLY,
            Kind::Marker | Kind::StopOnClose => WRITE_ONLY,
            _ => READ_WRITE,
        }
    }

    /// Counts a change of this file in `changes`, if the instance `was_recording`.
    fn note_change(&self, was_recording: bool) {
        let is_harmless = self.name == "capture_running"
            || (self.name == "tracing_on" && self.instance.recorder.is_on());
        if was_recording && !is_harmless {
            self.instance.count_change(self.name);
        }
    }

    fn log_error(&self, failure: impl Into<Failure>, text: &[u8]) -> Error {
        self.instance.log_error(self.name, failure.into(), text)
    }
}

/// Creates `rftrace/` in tracefs.
pub(crate) fn create(
    global: &Arc<Global>,
    top_level: &Arc<Instance>,
) -> Result<Root<InstanceFactory>> {
    let factory = InstanceFactory(global.clone());
    Root::new(&global.symbols, factory, |files, top| {
        fill(files, top, top_level)
    })
}

/// Serves `mkdir` in `instances/`.
pub(crate) struct InstanceFactory(Arc<Global>);

impl Instances for InstanceFactory {
    type File = Open;
    type Instance = InstanceGuard;

    fn create<'a>(
        &self,
        name: &[u8],
        files: &mut Builder<'a, Open>,
        directory: Directory<'a>,
    ) -> Result<InstanceGuard> {
        let instance = InstanceGuard::new(&self.0, Some(name), DEFAULT_BUFFER_KB)?;
        fill(files, directory, &instance)?;
        Ok(instance)
    }
}

/// Creates all of an instance's files in `top`.
fn fill<'a>(files: &mut Builder<'a, Open>, top: Directory<'a>, instance: &Arc<Instance>) -> Result {
    add(files, top, catalog::top(), instance, Cpus::ALL)?;
    let options = files.directory(top, "options")?;
    add(files, options, catalog::options(), instance, Cpus::ALL)?;

    events::fill(files, top, instance)?;
    let per_cpu = files.directory(top, "per_cpu")?;
    cpu::possible().try_for_each(|cpu| {
        let mut buffer = [0; 16];
        let mut name = Output::new(&mut buffer);
        write!(name, "cpu{cpu}")?;
        let directory = files.directory(per_cpu, name.into_written())?;
        add(
            files,
            directory,
            catalog::per_cpu(),
            instance,
            Cpus(Some(cpu)),
        )
    })
}

fn add<'a>(
    files: &mut Builder<'a, Open>,
    directory: Directory<'a>,
    mut declarations: impl Iterator<Item = Declaration>,
    instance: &Arc<Instance>,
    cpus: Cpus,
) -> Result {
    declarations.try_for_each(|Declaration { name, kind, .. }| {
        let instance = instance.clone();
        let node = Node {
            name,
            kind,
            instance,
            cpus,
        };
        files.file(directory, name, node.mode(), node)
    })
}
