// SPDX-License-Identifier: MIT OR Apache-2.0

//! Watches the kernel's console for reports of trouble.

use std::collections::VecDeque;

/// How many earlier lines are shown with a report.
const CONTEXT_LINES: usize = 20;
/// How many frames a report's summary names. Those of the reporting itself can be half of them.
const SUMMARY_FRAMES: usize = 32;

/// How the first lines of the kernel's reports begin.
const OPENINGS: [&str; 16] = [
    "------------[ cut here ]",
    "------------[ ftrace bug ]",
    "WARNING:",
    "BUG:", // KASAN, bad faults, sleeping in atomic context
    "BUG ", // slab debugging
    "kernel BUG at",
    "Oops",
    "Unable to handle kernel", // arm64's bad faults
    "Internal error:",         // and its oopses
    "Kernel panic",
    "UBSAN:",
    "INFO: task ",
    "INFO: trying to register non-static key",
    "rust_kernel: panicked",
    "Initramfs unpacking failed",
    "unchecked MSR access error",
];

/// What marks a report whose first line begins with a varying name.
const PHRASES: [&str; 5] = [
    "BUG: soft lockup",
    "hard LOCKUP",
    "detected stall",
    "detected expedited stall",
    "invoked oom-killer",
];

/// A defect of 7.3 that shows with any graph tracer. `return_to_handler` has given up its whole frame
/// before its last call, so the unwinder complains, once, if it is run by an interrupt just there.
const KERNEL_DEFECT: &str = "WARNING: stack going in the wrong direction? at return_to_handler+";

/// The console, which stays hidden until something goes wrong.
#[derive(Default)]
pub struct Console {
    hidden: VecDeque<String>,
    shown: bool,
    first_report: Option<String>,
    /// The first functions in the stack traces since then.
    frames: Vec<String>,
}

impl Console {
    pub fn push(&mut self, line: String) {
        if self.first_report.is_none() && opens_report(message(&line)) {
            self.first_report = Some(message(&line).into());
            self.show();
        }
        // These rules open a report without saying what it is about; the next line does.
        if self
            .first_report
            .as_ref()
            .is_some_and(|line| line.starts_with("---"))
        {
            self.first_report = Some(message(&line).into());
        }
        if self.first_report.is_some() && self.frames.len() < SUMMARY_FRAMES {
            self.frames.extend(function_in(message(&line)));
        }
        if self.shown {
            return print(&line);
        }
        if self.hidden.len() == CONTEXT_LINES {
            self.hidden.pop_front();
        }
        self.hidden.push_back(line);
    }

    /// Prints the latest lines, and all that follow.
    pub fn show(&mut self) {
        self.shown = true;
        self.hidden.drain(..).for_each(|line| print(&line));
    }

    /// The headline of the first report.
    pub fn first_report(&self) -> Option<&str> {
        self.first_report.as_deref()
    }

    /// That headline and where it happened, in one line for the end of a long log.
    pub fn summary(&self) -> Option<String> {
        let headline = self.first_report()?;
        Some(match self.frames.join(" <- ") {
            stack if stack.is_empty() => headline.into(),
            stack => format!("{headline} (in {stack})"),
        })
    }
}

fn print(line: &str) {
    use std::io::IsTerminal;
    // Under an interactive shell the terminal is raw, and a newline alone does not return.
    let ending = if std::io::stderr().is_terminal() {
        "\r"
    } else {
        ""
    };
    eprintln!("{line}{ending}");
}

/// A line without the time and caller in brackets before it.
fn message(mut line: &str) -> &str {
    while let Some((_, rest)) = line.strip_prefix('[').and_then(|line| line.split_once(']')) {
        line = rest;
    }
    line.trim()
}

/// The function in a line of a stack trace, unless the unwinder has only guessed at it.
fn function_in(message: &str) -> Option<String> {
    let (name, _) = message.trim_start_matches("RIP: 0010:").split_once("+0x")?;
    (!name.contains(' ')).then(|| format!("{:#}", rustc_demangle::demangle(name)))
}

fn opens_report(message: &str) -> bool {
    if message.starts_with(KERNEL_DEFECT) {
        return false;
    }
    OPENINGS.iter().any(|opening| message.starts_with(opening))
        || PHRASES.iter().any(|phrase| message.contains(phrase))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_report(lines: &[&str]) -> Option<String> {
        let mut console = Console::default();
        lines.iter().for_each(|&line| console.push(line.into()));
        console.first_report
    }

    #[test]
    fn every_kind_of_report_is_noticed() {
        for line in [
            "[    3.1] WARNING: possible circular locking dependency detected",
            "[    3.1][    T7] BUG: KASAN: slab-use-after-free in f+0x1/0x2",
            "BUG: sleeping function called from invalid context at mm/slub.c:1",
            "[    3.1] BUG kmalloc-64 (Tainted: G O): Poison overwritten",
            "[    3.1] WARNING: stack going in the wrong direction? at rftrace_true_caller+0x4/0x50",
            "[    3.1] Oops: int3: 0000 [#1] SMP NOPTI",
            "[    3.1] Unable to handle kernel NULL pointer dereference at virtual address 0000000000000000",
            "[    3.1] Internal error: Oops - FPAC: 0000000072000000 [#1] SMP",
            "[    3.1] Kernel panic - not syncing: Attempted to kill init!",
            "[   30.0] watchdog: BUG: soft lockup - CPU#0 stuck for 26s! [sh:70]",
            "[   30.0] rcu: INFO: rcu_preempt self-detected stall on CPU",
            "[   30.0] INFO: rcu_tasks detected stalls on tasks:",
            "[  240.0] INFO: task rmmod:80 blocked for more than 120 seconds.",
            "[    3.1] sh invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0",
        ] {
            assert!(first_report(&[line]).is_some(), "{line}");
        }
    }

    #[test]
    fn notices_are_not_reports() {
        let notices = [
            "[    3.1] rftrace: loading out-of-tree module taints kernel.",
            "[    3.1] rftrace: module verification failed: signature and/or required key missing - tainting kernel",
            "[    0.2] RETBleed: WARNING: Spectre v2 mitigation leaves CPU vulnerable",
            "[    3.1] WARNING: stack going in the wrong direction? at return_to_handler+0x46/0x50",
            "[    3.1] hrtimer: interrupt took 4000000 ns",
            "[    3.1] INFO: NMI handler (perf_event_nmi_handler) took too long to run: 2.0 msecs",
            "[    3.1] FAULT_INJECTION: forcing a failure.",
        ];
        assert_eq!(first_report(&notices), None);
    }

    #[test]
    fn the_summary_has_the_reliable_frames_after_the_headline() {
        let mut console = Console::default();
        for line in [
            "[    2.0]  earlier+0x1/0x2",
            "[   30.0] rcu: INFO: rcu_preempt detected stalls on CPUs/tasks:",
            "[   30.1] RIP: 0010:spin+0x3f/0x3e0",
            "[   30.1] Call Trace:",
            "[   30.1]  ? stale+0x105/0x270",
            "[   30.1]  _RNvCs4OCXpcXnIKj_14rftrace_module4read+0x15e/0x360 [rftrace]",
            "[   30.1]  vfs_read+0x91/0x200",
        ] {
            console.push(line.into());
        }
        let stack = "CPUs/tasks: (in spin <- rftrace_module::read <- vfs_read)";
        assert!(console.summary().unwrap().ends_with(stack));
    }

    #[test]
    fn the_headline_says_what_happened_first() {
        let lines = [
            "[    3.1] ------------[ cut here ]------------",
            "[    3.1] WARNING: CPU: 0 PID: 1 at a.c:1",
            "[    3.2] Kernel panic - not syncing",
        ];
        assert_eq!(
            first_report(&lines).unwrap(),
            "WARNING: CPU: 0 PID: 1 at a.c:1"
        );
    }
}
