// SPDX-License-Identifier: GPL-2.0-only

//! Writing to a file that holds a list.
//!
//! Each open changes a draft of its own, which takes effect once, at the last close. So tracing
//! never runs with half a list, and a failed write leaves the old one.

use super::Node;
use crate::{
    failure::Failure,
    session::{Filter, PidList, Session},
    storage::{enomem, List},
};
use kernel::prelude::*;
use rftrace_core::{
    filter::Pattern,
    input::{Refusal, Words, MAX_WORD_BYTES},
    storage::List as _,
};
use rftrace_ffi::{sched, user::UserBuffer};

/// Each glob is matched against every function. Plain names are looked up, and have no limit.
const MAX_GLOBS: usize = 1024;

const CHUNK_BYTES: usize = 256;

pub(super) enum Draft {
    Functions { filter: Filter, globs: usize },
    Pids(PidList),
}

impl Draft {
    pub(super) fn functions(session: &Session, is_empty: bool) -> Result<Self> {
        let filter = match is_empty {
            true => Filter::default(),
            false => session.filter()?,
        };
        Ok(Self::Functions { filter, globs: 0 })
    }

    pub(super) fn pids(session: &Session, is_empty: bool) -> Result<Self> {
        Ok(Self::Pids(match is_empty {
            true => PidList::default(),
            false => session.pids()?,
        }))
    }

    fn apply(&mut self, session: &Session, word: &[u8]) -> Result<(), Failure> {
        match self {
            Self::Functions { filter, globs } => {
                let pattern = Pattern::parse(word)?;
                *globs += usize::from(pattern.is_glob());
                if *globs > MAX_GLOBS {
                    return Err(Refusal::TooMany("globs", MAX_GLOBS).into());
                }
                Ok(filter.apply(&pattern, &session.table())?)
            }
            Self::Pids(pids) => Ok(pids.apply(word)?),
        }
    }

    fn commit(self, session: &Session) -> Result {
        match self {
            Self::Functions { filter, .. } => session.set_filter(filter)?,
            Self::Pids(pids) => session.set_pids(pids),
        }
        Ok(())
    }
}

pub(super) struct ListWriter {
    /// The error of the write that discarded it, after one has.
    draft: Result<Draft>,
    words: Words<List<u8>>,
    has_changes: bool,
}

impl ListWriter {
    pub(super) fn new(draft: Draft, is_truncated: bool) -> Result<Self> {
        Ok(Self {
            draft: Ok(draft),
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
        if let Err(failure) = result.and_then(|()| Ok(draft.commit(session)?)) {
            node.refuse(failure, self.words.current());
        }
    }
}
