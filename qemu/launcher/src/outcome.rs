// SPDX-License-Identifier: MIT OR Apache-2.0

//! How a run ended, and the exit status that says so.

use rftrace_init::Verdict;

/// The taint flags that mean damage (`include/linux/panic.h`). Loading a module sets only others.
const HARMFUL_TAINTS: [(u32, &str); 5] = [
    (4, "a machine check"),
    (5, "a bad page or slab"),
    (7, "an oops"),
    (9, "a warning"),
    (14, "a soft lockup"),
];

#[derive(Debug)]
pub enum Outcome {
    Exited(u8),
    KernelReport(String),
    TimedOut,
    /// QEMU ended, and init had given no verdict.
    Lost,
    /// The reader of standard output went away, as `head` does.
    OutputClosed,
    Error(anyhow::Error),
}

impl Outcome {
    pub fn of(verdict: Verdict) -> Self {
        match HARMFUL_TAINTS
            .iter()
            .find(|(bit, _)| verdict.taint & (1 << bit) != 0)
        {
            Some((_, cause)) => Self::KernelReport(format!("it is tainted by {cause}")),
            None => Self::Exited(verdict.status),
        }
    }

    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Exited(status) => *status,
            Self::KernelReport(_) => 123,
            Self::TimedOut => 124,
            Self::Lost | Self::Error(_) => 125,
            Self::OutputClosed => 141, // as if by SIGPIPE
        }
    }

    pub fn complaint(&self) -> Option<String> {
        match self {
            Self::Exited(_) | Self::OutputClosed => None,
            Self::KernelReport(headline) => {
                Some(format!("the guest's kernel reported a problem: {headline}"))
            }
            Self::TimedOut => Some("the guest timed out; --timeout sets the limit".into()),
            Self::Lost => Some("the guest stopped before the command ended".into()),
            Self::Error(error) => Some(format!("{error:#}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exit_status(status: u8, taint: u64) -> u8 {
        Outcome::of(Verdict {
            status,
            taint,
            bytes_sent: 0,
        })
        .exit_status()
    }

    #[test]
    fn an_unsigned_out_of_tree_module_is_no_failure() {
        assert_eq!(exit_status(7, (1 << 12) | (1 << 13)), 7);
    }

    #[test]
    fn a_warning_that_missed_the_console_is_a_failure() {
        assert_eq!(exit_status(0, 1 << 9), 123);
    }
}
