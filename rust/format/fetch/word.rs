// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Word`] is a word of `set_fetch`. White space parts them, and a function gets the last program
//! before it:
//!
//! ```text
//! =010001000200000000000000 vfs_read vfs_write ext4_sync_file:mod:ext4
//! ```

use core::fmt;

const MODULE: &str = ":mod:";

/// A program, or a function that runs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word<'a> {
    /// A program's code.
    Program(&'a [u8]),
    /// The functions with exactly this name. A word with their module goes before one without.
    Function {
        /// The symbol.
        name: &'a str,
        /// Only those of this module, or of the kernel itself if it is empty.
        module: Option<&'a str>,
    },
}

impl Word<'_> {
    /// The digits in a program's word.
    pub fn digits(word: &[u8]) -> Option<&[u8]> {
        word.strip_prefix(b"=")
    }

    /// The name and the module in a function's word.
    pub fn function(word: &[u8]) -> (&[u8], Option<&[u8]>) {
        let at = (word.windows(MODULE.len())).position(|it| it == MODULE.as_bytes());
        match at.and_then(|at| word.split_at_checked(at)) {
            Some((name, rest)) => (name, rest.get(MODULE.len()..)),
            None => (word, None),
        }
    }
}

impl fmt::Display for Word<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Program(code) => {
                f.write_str("=")?;
                code.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
            }
            Self::Function { name, module: None } => f.write_str(name),
            Self::Function {
                name,
                module: Some(module),
            } => write!(f, "{name}{MODULE}{module}"),
        }
    }
}

/// The byte of each pair of `digits`, if it is one.
pub fn hex_bytes(digits: &[u8]) -> impl Iterator<Item = Option<u8>> + '_ {
    let digit = |&byte: &u8| char::from(byte).to_digit(16);
    (digits.chunks(2))
        .map(move |pair| Some(((digit(pair.first()?)? << 4) | digit(pair.get(1)?)?) as u8))
}
