// SPDX-License-Identifier: GPL-2.0-only

//! Writing to a file that holds a list.
//!
//! Each open changes a draft of its own, which takes effect once, at the last close. So tracing
//! never runs with half a list, and a failed write leaves the old one.

use super::{ListId, Node};
use crate::{
    failure::Failure,
    session::{Filter, FunctionList, PidDraft, PidList, Session, NO_RETURN_VALUES},
    storage::{enomem, List},
    tracers::Triggers,
};
use kernel::prelude::*;
use rftrace_core::config::{
    conditions::{self, Conditions},
    input::{InputError, Words, MAX_WORD_BYTES},
    pattern::Pattern,
};
use rftrace_ffi::{fgraph, sched, tasks, user::UserBuffer};
use rftrace_format::storage::List as _;

/// Each glob or command is matched against every function. Plain names are looked up, and have no limit.
const MAX_GLOBS: usize = 1024;

const CHUNK_BYTES: usize = 256;

enum Draft {
    Functions {
        list: FunctionList,
        filter: Filter,
        /// Only once a word has changed them. Truncating leaves them alone.
        commands: Option<Triggers>,
        globs: usize,
    },
    Tasks(PidDraft),
    Conditions(KBox<conditions::Draft>),
}

impl Draft {
    fn new(list: ListId, session: &Session, is_empty: bool) -> Result<Self> {
        Ok(match list {
            ListId::Functions(list) => Self::Functions {
                list,
                filter: if is_empty {
                    Filter::default()
                } else {
                    session.functions(list)?
                },
                commands: None,
                globs: 0,
            },
            ListId::Tasks(list) => {
                let base = (!is_empty).then(|| session.pids(list)).transpose()?;
                let pids = base
                    .as_ref()
                    .map(PidList::copy)
                    .transpose()
                    .map_err(enomem)?;
                let pids = pids.unwrap_or_default();
                Self::Tasks(PidDraft { list, pids, base })
            }
            ListId::Conditions => {
                let conditions = if is_empty {
                    Conditions::default()
                } else {
                    session.conditions()
                };
                Self::Conditions(KBox::new(conditions::Draft::new(conditions), GFP_KERNEL)?)
            }
        })
    }

    fn apply(&mut self, session: &Session, word: &[u8]) -> Result<(), Failure> {
        match self {
            Self::Functions {
                list,
                filter,
                commands,
                globs,
            } => {
                let pattern = Pattern::parse(word)?;
                *globs += usize::from(pattern.is_costly());
                if *globs > MAX_GLOBS {
                    return Err(InputError::TooMany("globs and commands", MAX_GLOBS).into());
                }
                if pattern.command.is_none() || *list != FunctionList::Traced {
                    return Ok(filter.apply(&pattern, &session.table())?);
                }
                let current = commands.take().map_or_else(|| session.commands(), Ok)?;
                Ok(commands.insert(current).apply(&pattern, &session.table())?)
            }
            Self::Tasks(draft) => Ok(draft.pids.apply(word, tasks::pid_from_caller)?),
            Self::Conditions(draft) => {
                draft.apply(word)?;
                let is_possible = fgraph::HAS_RETURN_VALUES || !draft.so_far().need_values();
                is_possible.then_some(()).ok_or(NO_RETURN_VALUES.into())
            }
        }
    }

    fn commit(self, session: &Session) -> Result<(), Failure> {
        Ok(match self {
            Self::Functions {
                list,
                filter,
                commands,
                ..
            } => session.set_functions(list, filter, commands),
            Self::Tasks(draft) => session.set_pids(&draft),
            Self::Conditions(draft) => session.set_conditions(draft.finish()?),
        }?)
    }
}

pub(super) struct ListWriter {
    /// The error of the write that discarded it, after one has.
    draft: Result<Draft>,
    words: Words<List<u8>>,
    has_changes: bool,
}

impl ListWriter {
    pub(super) fn new(list: ListId, session: &Session, is_truncated: bool) -> Result<Self> {
        Ok(Self {
            draft: Ok(Draft::new(list, session, is_truncated)?),
            words: Words::new(List::try_filled(0, MAX_WORD_BYTES).map_err(enomem)?),
            has_changes: is_truncated,
        })
    }

    pub(super) fn write(&mut self, node: &Node, input: &mut UserBuffer) -> Result {
        let draft = self.draft.as_mut().map_err(|error| *error)?;
        self.has_changes = true;
        let mut chunk = [0; CHUNK_BYTES];
        let mut feed = || -> Result<(), Failure> {
            while input.remaining() > 0 {
                let text = input.take(&mut chunk)?;
                self.words
                    .feed(text, |word| draft.apply(&node.session, word))?;
                sched::pause()?;
            }
            Ok(())
        };
        feed()
            .map_err(|failure| node.refuse(failure, self.words.current()))
            .inspect_err(|error| self.draft = Err(*error))
    }

    /// A close cannot fail, so only `error_log` tells if this does.
    pub(super) fn commit(&mut self, node: &Node) {
        let draft = core::mem::replace(&mut self.draft, Err(EBADF));
        let (Ok(mut draft), true) = (draft, self.has_changes) else {
            return;
        };
        let session = &node.session;
        let result = self.words.finish(|word| draft.apply(session, word));
        match result.and_then(|()| draft.commit(session)) {
            Ok(()) => node.note_change(session.recorder.is_on()),
            Err(failure) => _ = node.refuse(failure, self.words.current()),
        }
    }
}
