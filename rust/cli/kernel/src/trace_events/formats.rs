// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which events the words of `--event` mean, and their formats.

use crate::{btf::Types, tracer_dir::TracerDir};
use anyhow::{bail, ensure, Context, Result};
use rftrace_analysis::show::escaped;
use rftrace_events::{Constants, Format};
use rftrace_file::EventFormat;
use rftrace_format::glob;
use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
};

const SUGGESTIONS: usize = 3;

/// One word of `--event`. The path of an event's directory, `GROUP/NAME`, is understood too.
pub(crate) fn pattern(text: &str) -> Result<String> {
    let text = text.trim();
    ensure!(!text.is_empty(), "it names no event");
    ensure!(
        !text.contains(char::is_whitespace),
        "put commas between names, not spaces"
    );
    Ok(text.replace('/', ":"))
}

/// The lines of `available_events` that match any of `patterns`, each of which must match one.
pub(super) fn select(patterns: &[String], available: &str) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for pattern in patterns {
        let found = Vec::from_iter(available.lines().filter(|name| matches(pattern, name)));
        if found.is_empty() {
            bail!(
                "the kernel has no event '{}'; a module's events exist only while it is loaded\n\
                 The nearest names are: {}",
                escaped(pattern),
                nearest(pattern, available).join(" ")
            );
        }
        names.extend(found.into_iter().map(String::from));
    }
    Ok(names)
}

/// As in `set_event`, a word without a colon is a name or a group, and an empty part is any.
fn matches(pattern: &str, event: &str) -> bool {
    let fits =
        |it: &str, text: &str| it.is_empty() || glob::matches(it.as_bytes(), text.as_bytes());
    match (pattern.split_once(':'), event.split_once(':')) {
        (Some(parts), Some((group, name))) => fits(parts.0, group) && fits(parts.1, name),
        (None, Some((group, name))) => fits(pattern, group) || fits(pattern, name),
        (_, None) => false,
    }
}

/// The name counts for more than the group, which is harder to guess.
fn nearest<'a>(pattern: &str, available: &'a str) -> Vec<&'a str> {
    let (wanted_group, wanted_name) = pattern.split_once(':').unwrap_or(("", pattern));
    let distance = |pattern: &str, text: &str| {
        let literal = pattern.trim_end_matches('*');
        let start = text.get(..literal.len()).filter(|_| literal != pattern);
        strsim::osa_distance(literal, start.unwrap_or(text))
    };
    let mut events = Vec::from_iter(available.lines());
    events.sort_by_cached_key(|&event| {
        let (group, name) = event.split_once(':').unwrap_or_default();
        let of_group = distance(wanted_group, group);
        (
            distance(wanted_name, name) + of_group.min(2),
            of_group,
            event,
        )
    });
    events.truncate(SUGGESTIONS);
    events
}

/// The formats of the events with these `names`: by id, and as notes.
pub(super) fn read(
    dir: &TracerDir,
    names: &BTreeSet<String>,
) -> Result<(BTreeMap<u16, Format>, Vec<EventFormat>)> {
    let (mut formats, mut notes) = (BTreeMap::new(), Vec::new());
    let (types, mut values) = (LazyCell::new(Types::load), BTreeMap::new());
    for (group, name) in names.iter().filter_map(|name| name.split_once(':')) {
        let text = dir.read(&format!("events/{group}/{name}/format"))? + "\n";
        let parse = |constants: &Constants| {
            Format::parse(group, &text, constants)
                .with_context(|| format!("cannot understand the format of {group}:{name}"))
        };
        // The kernel leaves most enumerators in a format as names.
        let unresolved = parse(&Constants::new())?;
        let constants = (unresolved.unknown_names().iter()).filter_map(|name| {
            let value = values.entry(name.clone());
            Some((
                name.clone(),
                (*value.or_insert_with(|| types.enumerator(name)))?,
            ))
        });
        let constants = Constants::from_iter(constants);
        let format = parse(&constants)?;
        formats.insert(format.id, format);
        notes.push(EventFormat {
            group: group.into(),
            text,
            constants,
        });
    }
    Ok((formats, notes))
}

#[cfg(test)]
mod tests {
    use super::*;

    const AVAILABLE: &str = "skb:kfree_skb\nskb:consume_skb\nkmem:kfree\nblock:block_rq_issue\n\
        block:block_rq_complete\nblock:block_plug\nsched:sched_switch";

    fn selected(word: &str) -> Result<String> {
        let names = select(&[pattern(word)?], AVAILABLE)?;
        Ok(Vec::from_iter(names).join(" "))
    }

    #[test]
    fn a_word_is_an_event_a_group_or_a_glob() {
        for word in ["skb:kfree_skb", " skb/kfree_skb", "kfree_skb", "*:kfree_*"] {
            assert_eq!(selected(word).unwrap(), "skb:kfree_skb");
        }
        for word in ["skb", "skb:", "skb:*", "*_skb"] {
            assert_eq!(selected(word).unwrap(), "skb:consume_skb skb:kfree_skb");
        }
    }

    #[test]
    fn an_unknown_event_is_answered_with_the_nearest() {
        for (word, first) in [
            ("net:kfree_skb", "skb:kfree_skb"),
            ("sched_swtich", "sched:sched_switch"),
            ("blok:*", "block:block_plug"),
            ("block:block_req_*", "block:block_rq_complete"),
        ] {
            let message = selected(word).unwrap_err().to_string();
            assert!(message.contains(&format!("are: {first} ")), "{message}");
        }
    }
}
