// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Error`] says what is wrong with an expression, and at which word.

use rftrace_core::config::nearest::nearest_among;
use std::ops::Range;

/// Some bytes of an expression's text.
pub type Span = Range<usize>;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// If no name is near, this many of the possible ones are listed.
const MAX_LISTED: usize = 12;

/// Why an expression is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// The cause, without a full stop.
    pub message: String,
    /// The word at fault. It is empty where a word is missing.
    pub span: Span,
    /// A line that names what may have been meant.
    pub advice: Option<String>,
}

impl Error {
    pub(crate) fn new(span: &Span, message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            span: span.clone(),
            advice: None,
        }
    }

    /// Names those of `names` that are nearest to `word`, unless there is advice already.
    pub(crate) fn nearest<'a>(mut self, word: &str, names: impl Iterator<Item = &'a str>) -> Self {
        self.advice = self.advice.or_else(|| {
            let nearest = nearest_among(word.as_bytes(), names.map(str::as_bytes));
            let nearest = nearest.into_iter().flatten().map(String::from_utf8_lossy);
            let nearest = Vec::from_iter(nearest).join(", ");
            (!nearest.is_empty()).then(|| format!("The nearest names are: {nearest}"))
        });
        self
    }

    /// Lists the first of `names` after `heading`, unless there is advice already.
    pub(crate) fn listing<'a>(
        mut self,
        heading: &str,
        names: impl Iterator<Item = &'a str>,
    ) -> Self {
        let mut names = Vec::from_iter(names.take(MAX_LISTED + 1));
        if let Some(last) = names.get_mut(MAX_LISTED) {
            *last = "...";
        }
        if self.advice.is_none() && !names.is_empty() {
            self.advice = Some(format!("{heading}: {}", names.join(", ")));
        }
        self
    }

    /// The message, `text` with the word marked, and the advice. `escape` makes text safe to print.
    pub fn explain(&self, text: &str, escape: impl Fn(&str) -> String) -> String {
        let width = |span: Span| escape(text.get(span).unwrap_or_default()).chars().count();
        let indent = " ".repeat(width(0..self.span.start));
        let marks = "^".repeat(width(self.span.clone()).max(1));
        let advice = self.advice.iter().map(|it| format!("\n{}", escape(it)));
        format!(
            "{}\n  {}\n  {indent}{marks}{}",
            escape(&self.message),
            escape(text),
            String::from_iter(advice)
        )
    }
}
