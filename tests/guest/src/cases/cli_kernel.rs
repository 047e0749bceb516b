// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `rftrace` command, where it traces the kernel.

mod answers;
mod record;
mod session;
pub mod shell;
mod slow;
mod tiers;
mod why;

pub fn tests() -> Vec<crate::suite::Test> {
    [
        answers::tests(),
        record::tests(),
        session::tests(),
        slow::tests(),
        tiers::tests(),
        why::tests(),
    ]
    .concat()
}
