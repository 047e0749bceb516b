// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Screen`] puts the terminal on its alternate screen with unbuffered keys, and restores it on drop.

use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};
use std::io::{self, stdin, stdout, IsTerminal, Write};

/// Switches to the alternate screen, and turns off the cursor and line wrapping.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[K";
const CLEAR_REST: &str = "\x1b[J";

pub(super) struct Screen {
    before: Termios,
}

impl Screen {
    /// Returns `None` unless standard input and output are a terminal, and not a dumb one.
    pub(super) fn open() -> io::Result<Option<Self>> {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        if is_dumb || !stdin().is_terminal() || !stdout().is_terminal() {
            return Ok(None);
        }
        let before = termios::tcgetattr(stdin())?;
        let mut keys = before.clone();
        keys.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        // Reads never wait. Ctrl-Z is off, since it would leave the shell on this screen.
        for code in [
            SpecialCodeIndex::VMIN,
            SpecialCodeIndex::VTIME,
            SpecialCodeIndex::VSUSP,
        ] {
            keys.special_codes[code] = 0;
        }
        termios::tcsetattr(stdin(), OptionalActions::Now, &keys)?;
        let screen = Self { before };
        send(ENTER)?;
        Ok(Some(screen))
    }

    /// Rows and columns. A serial line reports zero for both.
    pub(super) fn size(&self) -> (usize, usize) {
        match termios::tcgetwinsize(stdout()) {
            Ok(size) if size.ws_row > 0 && size.ws_col > 0 => {
                (size.ws_row.into(), size.ws_col.into())
            }
            _ => (24, 80),
        }
    }

    /// A key that was pressed, if any was.
    pub(super) fn key(&self) -> Option<u8> {
        let mut key = [0];
        (rustix::io::read(stdin(), &mut key) == Ok(1)).then_some(key[0])
    }

    /// Replaces what is shown with as much of `lines` as fits.
    pub(super) fn draw(&self, lines: &[String]) -> io::Result<()> {
        let (rows, columns) = self.size();
        let fitted = lines
            .iter()
            .take(rows)
            .map(|line| line.chars().take(columns).collect::<String>());
        let text = fitted.collect::<Vec<_>>().join(&format!("\n{CLEAR_LINE}"));
        send(&format!("{HOME}{CLEAR_LINE}{text}{CLEAR_REST}"))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // These fail only when the terminal has gone.
        let _ = send(LEAVE);
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.before);
    }
}

fn send(text: &str) -> io::Result<()> {
    let mut out = stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}
