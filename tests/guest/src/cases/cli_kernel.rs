// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `rftrace` command, where it traces the kernel.

mod callers;
mod comm;
pub mod instances;
mod lifecycle;
mod record;
pub mod shell;
mod slow;
mod tiers;
mod top;
mod waits;
mod why;

pub fn tests() -> Vec<crate::suite::Test> {
    [
        callers::tests(),
        comm::tests(),
        instances::tests(),
        lifecycle::tests(),
        record::tests(),
        slow::tests(),
        tiers::tests(),
        top::tests(),
        waits::tests(),
        why::tests(),
    ]
    .concat()
}
