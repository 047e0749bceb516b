// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Terminal`] decides on colour, and sends text through a pager.

use anyhow::{Context, Result};
use std::{
    env,
    io::{self, IsTerminal, Write},
    process::{Child, Command, Stdio},
};

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default)]
enum When {
    #[default]
    Auto,
    Always,
    Never,
}

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Terminal")]
pub(crate) struct Terminal {
    /// When to use colour; auto means on a terminal, unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value = "auto", alias = "colour")]
    color: When,
    /// Do not send the output to $PAGER or less
    #[arg(long)]
    no_pager: bool,
}

impl Terminal {
    pub(crate) fn has_colour(&self) -> bool {
        match self.color {
            When::Auto => wants_colour(),
            When::Always => true,
            When::Never => false,
        }
    }

    /// Runs `write` on `out` if that is given, else on a pager, else on standard output.
    pub(crate) fn page<T>(
        &self,
        out: Option<&mut dyn Write>,
        write: impl FnOnce(&mut dyn Write) -> Result<T>,
    ) -> Result<T> {
        if let Some(out) = out {
            return write(out);
        }
        let Some(mut pager) = self.start_pager() else {
            return write(&mut io::stdout().lock());
        };
        let result = write(&mut pager.stdin.take().context("the pager takes no input")?);
        pager.wait()?;
        result
    }

    fn start_pager(&self) -> Option<Child> {
        if self.no_pager || !is_capable_terminal() {
            return None;
        }
        let pager = env::var("PAGER").unwrap_or_else(|_| "less".into());
        let mut words = pager.split_whitespace();
        let mut command = Command::new(words.next()?);
        // Pass colours, chop long lines, and leave at once if all fits on the screen.
        command.env("LESS", env::var_os("LESS").unwrap_or_else(|| "FRSX".into()));
        command.args(words).stdin(Stdio::piped()).spawn().ok()
    }
}

/// Whether standard output should have colour, if no option says.
pub fn wants_colour() -> bool {
    is_capable_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

fn is_capable_terminal() -> bool {
    io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb")
}
