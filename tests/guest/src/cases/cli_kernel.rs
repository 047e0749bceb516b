// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `rftrace` command, where it traces the kernel.

mod callers;
mod comm;
mod disk;
mod events;
pub mod instances;
mod lifecycle;
mod lines;
mod record;
pub mod shell;
mod slow;
mod tiers;
mod top;
mod values;
mod waits;
mod why;

pub fn tests() -> Vec<crate::suite::Test> {
    [
        callers::tests(),
        comm::tests(),
        disk::tests(),
        events::tests(),
        instances::tests(),
        lifecycle::tests(),
        lines::tests(),
        record::tests(),
        slow::tests(),
        tiers::tests(),
        top::tests(),
        values::tests(),
        waits::tests(),
        why::tests(),
    ]
    .concat()
}
