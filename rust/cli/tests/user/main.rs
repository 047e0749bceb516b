// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace run` on the programs in `tests/programs`. Needs gcc, clang and rustc.

#![cfg(target_arch = "x86_64")]

/// Makes two tests of each function that takes a [`program::Build`]: one with a few builds, and an
/// ignored one with all the others.
macro_rules! with_each_build {
    ($($test:ident),* $(,)?) => {
        $(mod $test {
            use crate::program::Build;

            #[test]
            fn usual_builds() {
                Build::all().filter(Build::is_usual).for_each(super::$test);
            }

            #[test]
            #[ignore = "for make test-full"]
            fn other_builds() {
                Build::all().filter(|build| !build.is_usual()).for_each(super::$test);
            }
        })*
    };
}

mod behaviour;
mod command;
mod confinement;
mod descendants;
mod filters;
mod late;
mod library_calls;
mod loading;
mod muting;
mod names;
mod program;
mod readers;
mod replacement;
mod stacks;
mod timing;
mod trace;
mod values;
