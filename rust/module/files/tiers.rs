// SPDX-License-Identifier: GPL-2.0-only

//! The files of `hot_action`, and what headers say of it.

use super::Node;
use crate::{
    failure::Failure,
    functions::Names,
    session::{History, Session},
    storage::Text,
};
use kernel::prelude::*;
use rftrace_core::{
    config::{input::number, tiers::Action},
    read::text::tiers,
};

pub(super) fn show_action(node: &Node, text: &mut Text) -> Result {
    text.line(format_args!("{}", node.session.hot_action().name()))
}

pub(super) fn store_action(node: &Node, value: &[u8]) -> Result<(), Failure> {
    Ok(Session::set_hot_action(
        &node.session,
        Action::parse(value)?,
    )?)
}

pub(super) fn show_threshold(node: &Node, text: &mut Text) -> Result {
    let calls = node.session.hot_limits(|limits| limits.threshold);
    text.line(format_args!("{calls}"))
}

pub(super) fn store_threshold(node: &Node, value: &[u8]) -> Result<(), Failure> {
    let calls = number(value, 1..=u64::MAX)?;
    node.session.hot_limits(|limits| limits.threshold = calls);
    Ok(())
}

pub(super) fn show_shorter_than(node: &Node, text: &mut Text) -> Result {
    let nanoseconds = node.session.hot_limits(|limits| limits.shorter_than);
    text.line(format_args!("{nanoseconds}"))
}

pub(super) fn store_shorter_than(node: &Node, value: &[u8]) -> Result<(), Failure> {
    let nanoseconds = number(value, 0..=u64::MAX)?;
    node.session
        .hot_limits(|limits| limits.shorter_than = nanoseconds);
    Ok(())
}

pub(super) fn show_functions(node: &Node, text: &mut Text) -> Result {
    text.line(format_args!("{}", tiers::TITLES))?;
    let Some(history) = node.session.steadily(|steady| steady.tiers().cloned()) else {
        return Ok(());
    };
    let mut names = Names::new(node.session.table())?;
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
