// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Request`] is the word of `--show` or `--if`: `FUNCTION[:mod:MODULE]:EXPRESSION`.

use crate::error::{Error, Span};
use std::str::FromStr;

const MODULE: &str = "mod:";

/// An expression, and the functions at whose entry it is wanted.
#[derive(Clone, Debug)]
pub struct Request {
    text: String,
    function: Span,
    module: Option<Span>,
    /// Where the expression begins.
    pub(crate) start: usize,
}

impl FromStr for Request {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let word_from = |start: usize| {
            let end = start + text[start..].find(':')?;
            let word = text[start..end].trim_end();
            let is_name = !word.is_empty() && !word.contains(|c| " \t\n\"=<>(".contains(c));
            is_name.then_some((start..start + word.len(), end + 1))
        };
        let advice = "a function and a colon come first, as in vfs_write:count";
        let (function, mut start) = word_from(0).ok_or(advice)?;
        let mut module = None;
        if text[start..].starts_with(MODULE) {
            let advice = "a colon follows the module, as in ext4_sync_file:mod:ext4:datasync";
            let (name, end) = word_from(start + MODULE.len()).ok_or(advice)?;
            (module, start) = (Some(name), end);
        }
        Ok(Self {
            text: text.into(),
            function,
            module,
            start,
        })
    }
}

impl Request {
    /// All of it. The spans of its errors refer to this.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The name or the glob.
    pub fn function(&self) -> &str {
        &self.text[self.function.clone()]
    }

    /// The name or the glob after `:mod:`.
    pub fn module(&self) -> Option<&str> {
        self.module.clone().map(|span| &self.text[span])
    }

    /// An error about the function, which names the nearest of `names`.
    pub fn refuse_function<'a>(
        &self,
        message: &str,
        names: impl Iterator<Item = &'a str>,
    ) -> Error {
        Error::new(&(0..self.start - 1), message).nearest(self.function(), names)
    }

    pub(crate) fn expression_span(&self) -> Span {
        self.text.len() - self.text[self.start..].trim_start().len()..self.text.len()
    }
}
