// SPDX-License-Identifier: MIT OR Apache-2.0

//! The functions that were not traced all the time, whose figures are only lower bounds.

use crate::{
    names::{label, Identity},
    show::Time,
};
use rftrace_file::{Muted, Space};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::fmt;

/// When a function was muted. The names of the serialised fields are an interface.
#[derive(Serialize, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MutedSpan {
    pub(crate) since_ns: u64,
    until_ns: Option<u64>,
}

impl fmt::Display for MutedSpan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |time| Time(time).to_string().trim_start().to_owned();
        match (self.since_ns, self.until_ns) {
            (0, None) => write!(f, "muted throughout"),
            (0, Some(until)) => write!(f, "muted until {}", time(until)),
            (since, None) => write!(f, "muted from {}", time(since)),
            (since, Some(until)) => write!(f, "muted from {} to {}", time(since), time(until)),
        }
    }
}

/// A muted function. The names of the serialised fields are an interface.
#[derive(Serialize, Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MutedFunction {
    #[serde(flatten)]
    pub(crate) span: MutedSpan,
    name: String,
    object: Option<String>,
    user: bool,
}

impl fmt::Display for MutedFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let object = self.object.as_deref().unwrap_or_default();
        write!(f, "{} {}", label(&self.name, object, self.user), self.span)
    }
}

/// All of a trace's. Where a function has several spans, as in several processes, one covers them.
#[derive(Default)]
pub(crate) struct MutedFunctions(FxHashMap<(String, String, bool), MutedSpan>);

impl MutedFunctions {
    pub(crate) fn add(&mut self, muted: Muted) {
        let new = MutedSpan {
            since_ns: muted.since,
            until_ns: muted.until,
        };
        let key = (muted.name, muted.object, muted.space != Space::KERNEL);
        let span = self.0.entry(key).or_insert(new);
        span.since_ns = span.since_ns.min(new.since_ns);
        span.until_ns = span.until_ns.zip(new.until_ns).map(|(a, b)| a.max(b));
    }

    pub(crate) fn of(&self, it: &Identity) -> Option<MutedSpan> {
        let key = (it.name.clone(), it.object.clone(), it.is_user);
        self.0.get(&key).copied()
    }

    /// The earliest first.
    pub(crate) fn list(&self) -> Vec<MutedFunction> {
        let muting =
            |((name, object, user), span): (&(String, String, bool), &MutedSpan)| MutedFunction {
                span: *span,
                name: name.clone(),
                object: Some(object.clone()).filter(|object| !object.is_empty()),
                user: *user,
            };
        let mut list: Vec<_> = self.0.iter().map(muting).collect();
        list.sort();
        list
    }
}

/// A comment line for each, to end a text with.
pub(crate) fn footer(prefix: &str, list: &[MutedFunction]) -> String {
    list.iter()
        .fold(String::new(), |text, it| text + &format!("{prefix}{it}\n"))
}
