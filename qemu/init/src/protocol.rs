// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the launcher and the guest's init agree on.
//!
//! Each stream has its own virtio port, and none shares the kernel's console. When the command has
//! ended, init sends a [`Verdict`] and waits for one byte in answer before it stops the machine,
//! which would discard whatever QEMU had not yet passed on.

use std::fmt;

/// Holds the shell command. Without this file, the guest runs an interactive shell.
pub const COMMAND_FILE: &str = "/etc/command";
/// The command's working directory.
pub const DATA_DIR: &str = "/data";
/// The folder that goes back to the host.
pub const OUT_DIR: &str = "/data/out";

/// The port for the command's standard output.
pub const STDOUT_PORT: &str = "stdout";
/// The port for the command's standard error.
pub const STDERR_PORT: &str = "stderr";
/// The port for a tar archive of [`OUT_DIR`].
pub const OUT_PORT: &str = "out";
/// The port for the [`Verdict`] and its answer.
pub const VERDICT_PORT: &str = "verdict";

/// How the command ended. Travels as one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// The exit status, or 128 plus the number of a fatal signal.
    pub status: u8,
    /// The kernel's taint flags, which show a warning even if the console was silenced.
    pub taint: u64,
    /// The bytes sent through the other three ports together.
    pub bytes_sent: u64,
}

impl Verdict {
    /// Reads what `Display` wrote.
    pub fn parse(line: &str) -> Option<Self> {
        let [status, taint, bytes_sent] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self {
            status: status.parse().ok()?,
            taint: taint.parse().ok()?,
            bytes_sent: bytes_sent.parse().ok()?,
        })
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.status, self.taint, self.bytes_sent)
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict;

    #[test]
    fn a_verdict_survives_the_trip() {
        let verdict = Verdict {
            status: 137,
            taint: 0x3000,
            bytes_sent: 1 << 40,
        };
        assert_eq!(Verdict::parse(&verdict.to_string()), Some(verdict));
    }

    #[test]
    fn a_damaged_verdict_is_no_verdict() {
        for line in ["", "0 0", "0 0 0 0", "256 0 0", "0 x 0"] {
            assert_eq!(Verdict::parse(line), None, "{line:?}");
        }
    }
}
