// SPDX-License-Identifier: GPL-2.0-only

//! Replacing the commands: the new ones are registered first, and act from one moment on.

use super::{Control, Session};
use crate::{
    recorder::Reasons,
    storage::{enomem, List},
    tracers::{CommandRunner, Triggers},
};
use core::sync::atomic::Ordering;
use kernel::{prelude::*, sync::Arc};
use rftrace_core::config::pattern::Action;
use rftrace_ffi::ftrace::{Registration, Sites};
use rftrace_format::storage::List as _;

/// Commands whose functions call back. There is at least one.
pub(super) struct Armed {
    commands: Arc<Triggers>,
    _registration: Registration<CommandRunner>,
}

impl Armed {
    pub(super) fn take_snapshots(&self) -> bool {
        has(&self.commands, Action::Snapshot)
    }
}

fn has(commands: &Triggers, action: Action) -> bool {
    commands
        .all()
        .iter()
        .any(|command| command.action == action)
}

impl Session {
    pub(crate) fn commands(&self) -> Result<Triggers> {
        let control = self.control.lock();
        let copy = |armed: &Armed| armed.commands.copy(&self.table()).map_err(enomem);
        control
            .commands
            .as_ref()
            .map_or_else(|| Ok(Triggers::default()), copy)
    }

    /// Registers the commands of the functions that are in memory. The caller holds `control`.
    pub(super) fn arm(&self, commands: &Triggers) -> Result<Option<Armed>> {
        let commands = commands.copy(&self.table()).map_err(enomem)?;
        let sites = commands.all().iter().map(|command| command.site);
        let sites = List::try_collect(sites).map_err(enomem)?;
        if sites.is_empty() {
            return Ok(None);
        }
        if has(&commands, Action::Snapshot) {
            self.keep_snapshot(true)?;
        }
        let commands = Arc::new(commands, GFP_KERNEL)?;
        let runner = CommandRunner {
            recorder: self.recorder.clone(),
            commands: commands.clone(),
            serial: self.recorder.commands.load(Ordering::Relaxed) + 1,
        };
        Ok(Some(Armed {
            commands,
            _registration: Registration::new(&self.symbols, runner, Sites::Only(&sites))?,
        }))
    }

    /// Puts what [`Self::arm`] has just returned in force.
    pub(super) fn activate(&self, control: &mut Control, armed: Option<Armed>) {
        let unwinds = armed
            .as_ref()
            .is_some_and(|armed| has(&armed.commands, Action::StackTrace));
        self.recorder.gate.set(Reasons::STACK_COMMANDS, unwinds);
        self.recorder.commands.fetch_add(1, Ordering::Release);
        control.commands = armed;
    }

    /// Drops the commands of functions that have left memory.
    pub(super) fn refresh_commands(&self, control: &mut Control) -> Result {
        let Some(Armed { commands, .. }) = &control.commands else {
            return Ok(());
        };
        let kept = commands.copy(&self.table()).map_err(enomem)?;
        if kept.all().len() < commands.all().len() {
            let armed = self.arm(&kept)?;
            self.activate(control, armed);
        }
        Ok(())
    }
}
