// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`FailureCounts`] counts what `why` has read, and formats its summary.

use super::super::RunStats;

#[derive(Default)]
pub(super) struct FailureCounts {
    /// System calls and roots of `-g`.
    pub(super) failed: u64,
    /// Those of `failed` that never had a tree, and those whose trees are among the lost ones.
    pub(super) without_tree: u64,
    pub(super) with_lost_tree: u64,
    /// Those of `failed` that are system calls whose error records are missing.
    pub(super) without_record: u64,
    pub(super) failed_probes: u64,
    pub(super) failed_operations: u64,
    /// Trees of system calls that a signal interrupted, and that gave the program no error.
    pub(super) restarted: u64,
    /// The error records that were read, wanted or not.
    pub(super) syscall_records: u64,
    pub(super) operation_records: u64,
}

impl FailureCounts {
    /// `watches_all` is false under `-s` or `-g`, and `has_errno_filter` is true under `-e`.
    pub(super) fn summary(
        &self,
        stats: &RunStats,
        watches_all: bool,
        has_errno_filter: bool,
    ) -> Vec<String> {
        let (what, way) = (
            stats.what,
            if has_errno_filter { " in that way" } else { "" },
        );
        if stats.has_reached_count {
            let is_mixed = self.failed_probes + self.failed_operations > 0;
            let what = if is_mixed { "calls" } else { what };
            return vec![format!(
                "stopped after {} {what} that failed{way}",
                stats.shown
            )];
        }
        let lost_trees = stats
            .matched
            .saturating_sub(stats.trees_read + self.with_lost_tree);
        let lost = |counter, read: u64| stats.module_counter(counter).saturating_sub(read);
        // The module counts all system calls together. For a selection, only the lost trees can be counted.
        let (lost_failures, lost_operations, probes) = if watches_all {
            (
                lost(
                    "failed system calls",
                    self.syscall_records + self.without_record,
                ),
                lost("failed io_uring operations", self.operation_records),
                stats.module_counter("driver probes"),
            )
        } else {
            (lost_trees, 0, 0)
        };
        let failed = self.failed + lost_failures;
        let calls = stats.calls + self.without_tree;
        let calls = calls.saturating_sub(probes + self.restarted).max(failed);

        let mut lines = vec![format!("{failed} of {calls} {what} failed{way}")];
        let operations = self.failed_operations + lost_operations;
        if operations > 0 {
            let plural = if operations == 1 { "" } else { "s" };
            lines.push(format!(
                "{operations} io_uring operation{plural} failed{way}"
            ));
        }
        if self.failed_probes > 0 {
            let failed = self.failed_probes;
            lines.push(format!("{failed} of {probes} drivers' probes failed{way}"));
        }
        if !watches_all && lost_trees > 0 {
            lines.push(format!(
                "warning: that includes {lost_trees} whose trees were lost, and may have been no failures; raise --buffer-size"
            ));
        } else if lost_failures + lost_operations > 0 {
            lines.push(format!(
                "warning: {} of the failures were lost before they could be shown; raise --buffer-size",
                lost_failures + lost_operations
            ));
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stats(calls: u64, matched: u64, trees_read: u64, stats: &str) -> RunStats {
        RunStats {
            what: "system calls",
            calls,
            matched,
            trees_read,
            shown: 0,
            has_reached_count: false,
            capture_stats: stats.into(),
        }
    }

    #[test]
    fn restarts_and_probes_are_no_system_calls_and_refused_ones_are() {
        let failures = FailureCounts {
            failed: 3,
            without_tree: 2,
            syscall_records: 3,
            restarted: 5,
            failed_probes: 1,
            ..FailureCounts::default()
        };
        let stats = stats(17, 7, 7, "failed system calls: 3\ndriver probes: 2");
        assert_eq!(
            failures.summary(&stats, true, false),
            [
                "3 of 12 system calls failed",
                "1 of 2 drivers' probes failed"
            ]
        );
    }

    #[test]
    fn a_failure_whose_record_outlives_its_tree_counts_once() {
        let failures = FailureCounts {
            failed: 301,
            with_lost_tree: 1,
            syscall_records: 301,
            ..FailureCounts::default()
        };
        let stats = stats(5000, 5000, 300, "failed system calls: 5000");
        for watches_all in [true, false] {
            let lines = failures.summary(&stats, watches_all, false);
            assert_eq!(lines[0], "5000 of 5000 system calls failed");
            assert!(lines[1].contains(" 4699 "), "{lines:?}");
        }
    }

    #[test]
    fn lost_failures_are_counted_and_reported() {
        let failures = FailureCounts {
            failed: 1500,
            without_record: 1,
            syscall_records: 1499,
            ..FailureCounts::default()
        };
        let stats = stats(20_010, 20_000, 1500, "failed system calls: 20000");
        for watches_all in [true, false] {
            let lines = failures.summary(&stats, watches_all, false);
            assert_eq!(lines[0], "20000 of 20010 system calls failed");
            assert!(lines[1].contains(" 18500 ") && lines[1].ends_with("--buffer-size"));
        }
    }
}
