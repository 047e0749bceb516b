// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`PendingRoots`] are the words of `-g` that match nothing yet, since their module is not loaded.

use crate::{say, tracer_dir::TracerDir};
use anyhow::{bail, Result};
use rftrace_core::config::input::InputError;

const LIST: &str = "set_graph_function";
const ANY_MODULE: &str = ":mod:*";

pub(super) struct PendingRoots(Vec<PendingRoot>);

struct PendingRoot {
    /// The word with [`ANY_MODULE`] appended, as the list shows it until a module matches.
    word: String,
    /// The module's error for the word as the user gave it.
    error: String,
}

impl PendingRoots {
    /// Rewrites each of `words` that matches nothing, so that it waits for a module. It tries the
    /// words on `set_graph_function`, which the caller must then write again.
    pub(super) fn find(dir: &TracerDir, words: &mut [String]) -> Result<Self> {
        let mut pending = Vec::new();
        let is_plain = |word: &&mut String| !word.starts_with('!') && !word.contains(":mod:");
        for word in words.iter_mut().filter(is_plain) {
            let Err(error) = dir.write(LIST, word) else {
                continue;
            };
            let error = error.to_string();
            if !error.contains(&InputError::NoMatch.to_string()) {
                bail!(error);
            }
            let waiting = format!("{word}{ANY_MODULE}");
            let nearest = error.find('\n').map_or("", |end| &error[end..]);
            say(format_args!(
                "no function matches '{word}' yet; waiting for a module that has one{nearest}"
            ));
            *word = waiting.clone();
            pending.push(PendingRoot {
                word: waiting,
                error,
            });
        }
        Ok(Self(pending))
    }

    /// Fails if a word still waits, since it is then most likely misspelt.
    pub(super) fn check(&self, dir: &TracerDir) -> Result<()> {
        for PendingRoot { word, error } in &self.0 {
            if dir.read(LIST)?.lines().any(|line| line == word) {
                bail!("{error}");
            }
        }
        Ok(())
    }
}
