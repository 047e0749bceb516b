// SPDX-License-Identifier: GPL-2.0-only

//! `events/`, `set_event` and `available_events`.

use super::{add, catalog, Node, Open};
use crate::{
    failure::Failure,
    instance::{buffers::Cpus, Instance},
    storage::Text,
};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::config::{events::EventSet, input::InputError};
use rftrace_ffi::tracefs::{Builder, Directory};

/// Creates `events/` in `top`, with a directory for each system, and in that one for each event.
pub(super) fn fill<'a>(
    files: &mut Builder<'a, Open>,
    top: Directory<'a>,
    instance: &Arc<Instance>,
) -> Result {
    let available = instance.global.available_events;
    let root = files.directory(top, "events")?;
    add(
        files,
        root,
        [catalog::enable(available)].into_iter(),
        instance,
        Cpus::ALL,
    )?;
    let mut subdirectory = |parent, name, events| {
        let directory = files.directory(parent, name)?;
        add(
            files,
            directory,
            catalog::events(events),
            instance,
            Cpus::ALL,
        )
        .map(|()| directory)
    };
    for (system, events) in available.systems() {
        let directory = subdirectory(root, system, events)?;
        for event in events.iter() {
            subdirectory(directory, event.name(), EventSet::of(event))?;
        }
    }
    Ok(())
}

pub(super) fn show(events: EventSet, text: &mut Text) -> Result {
    events
        .iter()
        .try_for_each(|event| text.line(format_args!("{}:{}", event.system(), event.name())))
}

pub(super) fn show_available(node: &Node, text: &mut Text) -> Result {
    show(node.instance.global.available_events, text)
}

/// trace-cmd finds events by their `filter` files, and writes 0 to clear them.
pub(super) fn show_filter(_: &Node, text: &mut Text) -> Result {
    text.line(format_args!("none"))
}

pub(super) fn store_filter(_: &Node, value: &[u8]) -> Result<(), Failure> {
    match value {
        b"0" => Ok(()),
        _ => Err(InputError::Invalid("rftrace cannot filter events; only 0 is taken").into()),
    }
}
