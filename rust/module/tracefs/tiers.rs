// SPDX-License-Identifier: GPL-2.0-only

//! `hot_functions`, and what headers say of `hot_action`.

use super::Node;
use crate::{instance::History, storage::Text, symbols::Names};
use kernel::prelude::*;
use rftrace_core::read::text::tiers;

pub(super) fn show_functions(node: &Node, text: &mut Text) -> Result {
    text.line(format_args!("{}", tiers::TITLES))?;
    let Some(history) = node.instance.lock_config().tiers().cloned() else {
        return Ok(());
    };
    let mut names = Names::new(node.instance.table())?;
    let mut changes = history.changes().iter();
    changes.try_for_each(|change| {
        text.print(|out| tiers::line(out, history.action, change, &mut names))
    })
}

/// Prints the lines of a header.
pub(super) fn notice(history: &History, names: &mut Names, text: &mut Text) -> Result {
    text.print(|out| tiers::summary(out, history))?;
    for batch in history.changes().chunk_by(|a, b| a.since == b.since) {
        text.print(|out| tiers::batch(out, history.action, batch, names))?;
    }
    text.line(format_args!("#"))
}
