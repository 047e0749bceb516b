// SPDX-License-Identifier: MIT OR Apache-2.0

//! `instances/`: independent tracers that run at once.

mod counts;
mod directory;
mod independence;
pub mod model;
mod races;
mod stop_on_close;

pub use counts::change_at_random;
pub use races::{race_rmdir_with_opens, race_with_unloads};

pub fn tests() -> Vec<crate::suite::Test> {
    [
        directory::tests(),
        counts::tests(),
        independence::tests(),
        stop_on_close::tests(),
        races::tests(),
    ]
    .concat()
}
