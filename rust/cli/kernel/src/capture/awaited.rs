// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Awaited`] roots: words of `-g` that match nothing yet, since their module is not loaded.

use crate::{say, tracer_dir::TracerDir};
use anyhow::{bail, Result};
use rftrace_core::config::input::InputError;

const LIST: &str = "set_graph_function";
const ANY_MODULE: &str = ":mod:*";

/// Each word that waits, with the module's reason for refusing it as it stood.
pub(super) struct Awaited(Vec<(String, String)>);

impl Awaited {
    /// Has those of `words` that match nothing wait for a module. It changes the list of roots.
    pub(super) fn find(dir: &TracerDir, words: &mut [String]) -> Result<Self> {
        let mut awaited = Vec::new();
        let is_plain = |word: &&mut String| !word.starts_with('!') && !word.contains(":mod:");
        for word in words.iter_mut().filter(is_plain) {
            let Err(refusal) = dir.write(LIST, word) else {
                continue;
            };
            let refusal = refusal.to_string();
            if !refusal.contains(&InputError::NoMatch.to_string()) {
                bail!(refusal);
            }
            let waiting = format!("{word}{ANY_MODULE}");
            let nearest = refusal.find('\n').map_or("", |end| &refusal[end..]);
            say(format_args!(
                "no function matches '{word}' yet; waiting for a module that has one{nearest}"
            ));
            *word = waiting.clone();
            awaited.push((waiting, refusal));
        }
        Ok(Self(awaited))
    }

    /// Fails if a word still waits, which is most likely a mistake in it.
    pub(super) fn check(&self, dir: &TracerDir) -> Result<()> {
        for (word, refusal) in &self.0 {
            if dir.read(LIST)?.lines().any(|line| line == word) {
                bail!("{refusal}");
            }
        }
        Ok(())
    }
}
