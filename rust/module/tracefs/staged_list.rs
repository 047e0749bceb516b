// SPDX-License-Identifier: GPL-2.0-only

//! Writing to a file that holds a list.
//!
//! Each open changes a copy of its own, which takes effect once, at the last close. So tracing
//! never runs with half a list, and a failed write leaves the old one.

use super::Node;
use crate::{
    failure::Failure,
    instance::{Filter, Instance, PidList, StagedPids},
    recorder::Programs,
    storage::{enomem, List},
    tracers::Triggers,
};
use kernel::prelude::*;
use rftrace_core::config::{
    conditions::{Conditions, StagedConditions},
    events::EventSet,
    input::{InputError, WordSplitter, MAX_WORD_BYTES},
    pattern::Pattern,
    programs,
    settings::{FunctionList, List as ListFile},
};
use rftrace_ffi::{
    hooks::{fetch, fgraph},
    sched, tasks,
    user::UserBuffer,
};
use rftrace_format::storage::List as _;

/// Each glob or trigger is matched against every function. Plain names are looked up, and have no limit.
const MAX_GLOBS: usize = 1024;

const CHUNK_BYTES: usize = 256;

enum StagedList {
    Functions {
        list: FunctionList,
        filter: Filter,
        /// Only once a word has changed them. Truncating leaves them alone.
        triggers: Option<Triggers>,
        globs: usize,
    },
    Tasks(StagedPids),
    Conditions(KBox<StagedConditions>),
    Events(EventSet),
    Programs(Programs),
}

impl StagedList {
    fn new(list: ListFile, instance: &Instance, is_empty: bool) -> Result<Self> {
        Ok(match list {
            ListFile::Functions(list) => Self::Functions {
                list,
                filter: if is_empty {
                    Filter::default()
                } else {
                    instance.functions(list)?
                },
                triggers: None,
                globs: 0,
            },
            ListFile::Tasks(list) => {
                let base = (!is_empty).then(|| instance.pids(list)).transpose()?;
                let pids = base
                    .as_ref()
                    .map(PidList::copy)
                    .transpose()
                    .map_err(enomem)?;
                let pids = pids.unwrap_or_default();
                Self::Tasks(StagedPids { list, pids, base })
            }
            ListFile::Programs => {
                let old = instance.programs().filter(|_| !is_empty);
                let copy = old.map(|old| old.copy()).transpose().map_err(enomem)?;
                Self::Programs(copy.unwrap_or_default())
            }
            ListFile::Events if is_empty => Self::Events(EventSet::default()),
            ListFile::Events => Self::Events(instance.config().events),
            ListFile::Conditions => {
                let conditions = if is_empty {
                    Conditions::default()
                } else {
                    instance.conditions()
                };
                Self::Conditions(KBox::new(StagedConditions::new(conditions), GFP_KERNEL)?)
            }
        })
    }

    fn apply(&mut self, instance: &Instance, word: &[u8]) -> Result<(), Failure> {
        match self {
            Self::Functions {
                list,
                filter,
                triggers,
                globs,
            } => {
                let pattern = Pattern::parse(word)?;
                *globs += usize::from(pattern.is_costly());
                if *globs > MAX_GLOBS {
                    return Err(InputError::TooMany("globs and commands", MAX_GLOBS).into());
                }
                if pattern.command.is_none() || *list != FunctionList::Filter {
                    return Ok(filter.apply(&pattern, &instance.table())?);
                }
                let current = triggers.take().map_or_else(|| instance.triggers(), Ok)?;
                Ok(triggers
                    .insert(current)
                    .apply(&pattern, &instance.table())?)
            }
            Self::Tasks(staged) => Ok(staged.pids.apply(word, tasks::pid_from_caller)?),
            Self::Programs(programs) => {
                fetch::check_lockdown()?;
                Ok(programs.apply(word)?)
            }
            Self::Events(events) => Ok(events.apply(word, instance.global.available_events)?),
            Self::Conditions(staged) => {
                staged.apply(word)?;
                if !staged.so_far().need_values() {
                    return Ok(());
                }
                if fgraph::features().require_return_values().is_err() {
                    fgraph::test_features(&instance.global.symbols);
                }
                Ok(fgraph::features().require_return_values()?)
            }
        }
    }

    fn commit(self, instance: &Instance) -> Result<(), Failure> {
        match self {
            Self::Functions {
                list,
                filter,
                triggers,
                ..
            } => instance.set_functions(list, filter, triggers),
            Self::Tasks(staged) => instance.set_pids(&staged),
            Self::Programs(programs) => instance.set_programs(programs),
            Self::Events(events) => instance.set_events(|_| events),
            Self::Conditions(staged) => instance.set_conditions(staged.finish()?),
        }
    }
}

pub(super) struct ListWriter {
    /// The error of the write that discarded it, after one has.
    staged: Result<StagedList>,
    words: WordSplitter<List<u8>>,
    has_changes: bool,
}

impl ListWriter {
    pub(super) fn new(list: ListFile, instance: &Instance, is_truncated: bool) -> Result<Self> {
        let word_bytes = match list {
            ListFile::Programs => programs::MAX_WORD_BYTES,
            _ => MAX_WORD_BYTES,
        };
        Ok(Self {
            staged: Ok(StagedList::new(list, instance, is_truncated)?),
            words: WordSplitter::new(List::try_filled(0, word_bytes).map_err(enomem)?),
            has_changes: is_truncated,
        })
    }

    pub(super) fn write(&mut self, node: &Node, input: &mut UserBuffer) -> Result {
        let staged = self.staged.as_mut().map_err(|error| *error)?;
        self.has_changes = true;
        let mut chunk = [0; CHUNK_BYTES];
        let mut feed = || -> Result<(), Failure> {
            while input.remaining() > 0 {
                let text = input.take(&mut chunk)?;
                self.words
                    .feed(text, |word| staged.apply(&node.instance, word))?;
                sched::cond_resched()?;
            }
            Ok(())
        };
        feed()
            .map_err(|failure| node.log_error(failure, self.words.current()))
            .inspect_err(|error| self.staged = Err(*error))
    }

    /// A close cannot fail, so only `error_log` tells if this does.
    pub(super) fn commit(&mut self, node: &Node) {
        let staged = core::mem::replace(&mut self.staged, Err(EBADF));
        let (Ok(mut staged), true) = (staged, self.has_changes) else {
            return;
        };
        let instance = &node.instance;
        let result = self.words.finish(|word| staged.apply(instance, word));
        match result.and_then(|()| staged.commit(instance)) {
            Ok(()) => node.note_change(instance.recorder.is_on()),
            Err(failure) => _ = node.log_error(failure, self.words.current()),
        }
    }
}
