// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Filters`] choose which calls a reader sees, and a [`Selection`] applies them to one trace.

use crate::{
    calls::{Placement, Task, Visibility},
    demangled,
    names::Names,
    show::{parse_duration, scaled},
};
use rftrace_core::config::pattern::Pattern;
use rftrace_format::{glob, name};
use std::{fmt, str::FromStr};

/// A point in a trace, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub enum TimeBound {
    /// By the trace's clock.
    Clock(u64),
    /// From the trace's start.
    AfterStart(u64),
}

impl FromStr for TimeBound {
    type Err = String;

    /// Takes seconds on the trace's clock, such as `81.25`, or a duration, such as `20ms`.
    fn from_str(text: &str) -> Result<Self, String> {
        match scaled(text, 1_000_000_000) {
            Some(time) => Ok(Self::Clock(time)),
            None => parse_duration(text).map(Self::AfterStart),
        }
    }
}

/// Which calls a reader sees. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct Filters {
    /// Only these functions and what they call. Each is a list of patterns, with commas between.
    pub function: Vec<String>,
    /// These functions, and what they call, count as their callers' own time.
    pub hide: Vec<String>,
    /// Only these threads or processes, by id or by glob.
    pub task: Vec<String>,
    /// Only so many levels of calls.
    pub depth: Option<u32>,
    /// Only calls that begin from then on.
    pub since: Option<TimeBound>,
    /// Only calls that begin before then.
    pub until: Option<TimeBound>,
}

/// A word of [`Filters`] that matches nothing in a trace.
#[derive(PartialEq)]
pub(crate) enum Unmatched {
    Task(String),
    Function(String),
    Hidden(String),
}

impl Unmatched {
    /// A `--hide` that matches nothing is only a warning, since the output is still what was asked
    /// for.
    pub(crate) fn is_error(&self) -> bool {
        !matches!(self, Self::Hidden(_))
    }
}

impl fmt::Display for Unmatched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (noun, word) = match self {
            Self::Task(word) => ("task", word),
            Self::Function(word) | Self::Hidden(word) => ("function", word),
        };
        let advice = match self {
            // A task's name can have commas.
            Self::Task(_) if word.contains(',') => "; to give several, repeat the option",
            Self::Task(_) => "",
            Self::Function(_) => "; `rftrace report` lists them",
            Self::Hidden(_) => ", so it hides nothing",
        };
        write!(f, "no {noun} in the trace matches {word:?}{advice}")
    }
}

#[derive(Clone, Copy)]
struct FilterMatch {
    is_root: bool,
    is_hidden: bool,
}

/// [`Filters`] at work on one trace.
pub(crate) struct Selection {
    filters: Filters,
    pub(crate) is_everything: bool,
    /// The time of the trace's first event, or of the beginning of a call if that is earlier.
    pub(crate) start: u64,
    /// When the last selected call ends, if a pass has found that out.
    pub(crate) last_return: u64,
    filter_matches: Vec<FilterMatch>,
    /// For each word of `--task`, whether it has matched.
    found_tasks: Vec<bool>,
    /// The ids among those words that a task has in the recorder's pid namespace.
    local_ids: Vec<u32>,
}

impl Selection {
    pub(crate) fn new(filters: &Filters) -> Self {
        let split = |lists: &[String]| {
            let patterns = lists.iter().flat_map(|list| patterns(list));
            patterns.map(String::from).collect()
        };
        let Filters {
            function,
            hide,
            task,
            depth,
            since,
            until,
        } = filters;
        Self {
            is_everything: [function, hide, task].iter().all(|list| list.is_empty())
                && depth.is_none()
                && since.or(*until).is_none(),
            filters: Filters {
                function: split(function),
                hide: split(hide),
                ..filters.clone()
            },
            start: 0,
            last_return: 0,
            filter_matches: Vec::new(),
            found_tasks: vec![false; task.len()],
            local_ids: Vec::new(),
        }
    }

    /// Whether stacks start at chosen functions, whatever called those.
    pub(crate) fn has_roots(&self) -> bool {
        !self.filters.function.is_empty()
    }

    pub(crate) fn chooses_tasks(&self) -> bool {
        !self.filters.task.is_empty()
    }

    pub(crate) fn chooses_times(&self) -> bool {
        self.filters.since.or(self.filters.until).is_some()
    }

    /// Makes each id in `--task` that one of `tasks` has in the recorder's pid namespace mean only
    /// that task, and not one with the same id in the initial namespace.
    pub(crate) fn prefer_local_ids(&mut self, tasks: &[Task]) {
        let local = || tasks.iter().filter(|task| task.global_ids.is_some());
        let ids = self.filters.task.iter().filter_map(|it| it.parse().ok());
        self.local_ids = ids
            .filter(|id| local().any(|task| [task.tid, task.pid].contains(id)))
            .collect();
    }

    /// Whether `task` is chosen while it is called `name`.
    pub(crate) fn has_task(&mut self, task: &Task, name: &str) -> bool {
        let shown = (task.tid, task.pid);
        let is_it = |word: &String| match word.parse::<u32>() {
            Ok(id) if self.local_ids.contains(&id) => {
                task.global_ids.is_some() && (id == shown.0 || id == shown.1)
            }
            Ok(id) => <[u32; 2]>::from(task.global_ids.unwrap_or(shown)).contains(&id),
            Err(_) => glob::matches(word.as_bytes(), name.as_bytes()),
        };
        let mut is_chosen = self.filters.task.is_empty();
        for (word, is_found) in self.filters.task.iter().zip(&mut self.found_tasks) {
            if is_it(word) {
                (is_chosen, *is_found) = (true, true);
            }
        }
        is_chosen
    }

    pub(crate) fn has_time(&self, time: u64) -> bool {
        let Filters { since, until, .. } = self.filters;
        since.is_none_or(|since| time >= self.on_clock(since))
            && until.is_none_or(|until| time < self.on_clock(until))
    }

    /// When a timeline begins, and the first time after it. It lasts as long as its calls do.
    pub(crate) fn timeline(&self) -> (u64, u64) {
        let Filters { since, until, .. } = self.filters;
        let start = since.map_or(0, |since| self.on_clock(since));
        let end = until.map_or(u64::MAX, |until| self.on_clock(until));
        (
            start.max(self.start),
            end.max(self.last_return.saturating_add(1)),
        )
    }

    fn on_clock(&self, bound: TimeBound) -> u64 {
        match bound {
            TimeBound::Clock(time) => time,
            TimeBound::AfterStart(delay) => self.start.saturating_add(delay),
        }
    }

    /// Places an event inside `parent`. It is a call if it has a `function`. `is_wanted` says
    /// whether its task and its time are chosen.
    pub(crate) fn classify(
        &mut self,
        names: &Names,
        function: Option<u32>,
        parent: Option<Placement>,
        is_wanted: bool,
    ) -> Placement {
        if let Some(hidden) = parent.filter(|parent| parent.visibility == Visibility::Hidden) {
            return hidden;
        }
        let filter_match = function.map(|function| self.filter_match(names, function));
        let is_root = filter_match.map_or(self.filters.function.is_empty(), |it| it.is_root);
        let shown_parent = parent.filter(|parent| parent.visibility == Visibility::Shown);
        let level = shown_parent.map_or(0, |parent| parent.level + 1);

        let is_inside =
            is_root || parent.is_some_and(|parent| parent.visibility != Visibility::Outside);
        let is_too_deep = self.filters.depth.is_some_and(|depth| level >= depth);
        let visibility = match (is_inside, is_wanted) {
            _ if is_too_deep || filter_match.is_some_and(|it| it.is_hidden) => Visibility::Hidden,
            (true, true) => Visibility::Shown,
            // A call that is shown keeps all its time, so a callee that is not wanted adds to its
            // self time.
            (true, false) if shown_parent.is_some() => Visibility::Hidden,
            (true, false) => Visibility::Deselected,
            (false, _) => Visibility::Outside,
        };
        Placement { visibility, level }
    }

    /// The words that have matched nothing, once the whole trace is read.
    pub(crate) fn unmatched(&self, names: &Names) -> Vec<Unmatched> {
        let is_absent =
            |word: &&String| !(0..names.functions.len() as u32).any(|it| matches(word, names, it));
        let tasks = self.filters.task.iter().zip(&self.found_tasks);
        let tasks = tasks.filter(|(_, &is_found)| !is_found);
        let functions = self.filters.function.iter().filter(is_absent).cloned();
        let hidden = self.filters.hide.iter().filter(is_absent).cloned();
        tasks
            .map(|(word, _)| Unmatched::Task(word.clone()))
            .chain(functions.map(Unmatched::Function))
            .chain(hidden.map(Unmatched::Hidden))
            .collect()
    }

    fn filter_match(&mut self, names: &Names, function: u32) -> FilterMatch {
        for new in self.filter_matches.len() as u32..=function {
            let any = |list: &[String]| list.iter().any(|pattern| matches(pattern, names, new));
            self.filter_matches.push(FilterMatch {
                is_root: self.filters.function.is_empty() || any(&self.filters.function),
                is_hidden: any(&self.filters.hide),
            });
        }
        self.filter_matches[function as usize]
    }
}

/// Splits a list at its commas, as the recorders do. Those of a C++ name, which stand inside
/// brackets, before a space or after `operator`, stay.
pub(crate) fn patterns(list: &str) -> Vec<&str> {
    let (mut patterns, mut start, mut brackets) = (Vec::new(), 0, 0_usize);
    for (index, c) in list.char_indices() {
        match c {
            '(' | '<' | '[' => brackets += 1,
            ')' | '>' | ']' => brackets = brackets.saturating_sub(1),
            ',' if list[index..].starts_with(", ") || list[..index].ends_with("operator") => {}
            ',' if brackets == 0 => {
                patterns.push(&list[start..index]);
                start = index + 1;
            }
            _ => {}
        }
    }
    patterns.push(&list[start..]);
    patterns
}

/// Whether `pattern` is a function's label, or means it as it would to a recorder.
pub(crate) fn matches(pattern: &str, names: &Names, function: u32) -> bool {
    let function = names.function(function);
    let identity = &function.identity;
    let is_in_module = |it: Pattern| {
        it.module.is_some()
            && !(it.removes || identity.is_user)
            && it.admits_module(identity.object.as_bytes())
            && name::fit(it.name, identity.name.as_bytes()).is_some()
    };
    pattern == &*function.label
        || (if identity.is_user {
            demangled::matches
        } else {
            name::matches
        })(pattern, &identity.name)
        || Pattern::parse(pattern.as_bytes()).is_ok_and(is_in_module)
}
