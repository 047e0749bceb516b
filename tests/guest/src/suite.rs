// SPDX-License-Identifier: MIT OR Apache-2.0

//! How a test says where it runs: on which kernels, and in which boot.

use anyhow::Result;

pub const KERNELS: &[&str] = &["stock", "debug", "lts"];

/// A way to start the guest. Each costs seconds on every kernel, so most tests share one.
#[derive(Clone, Copy)]
pub struct Boot {
    pub name: &'static str,
    /// For `qemu/run`.
    pub options: &'static str,
    /// Its tests count as ignored, and have no time limit of their own.
    pub stress: bool,
}

pub const SHARED: Boot = Boot {
    name: "shared",
    options: "--cpus 2 --timeout 3600",
    stress: false,
};
pub const LATE_CPUS: Boot = Boot {
    name: "late-cpus",
    options: "--cpus 8 --append maxcpus=1 --timeout 240",
    stress: false,
};
pub const UNSTABLE_TSC: Boot = Boot {
    name: "unstable-tsc",
    options: "--cpus 2 --append tsc=unstable --timeout 240",
    stress: false,
};
/// Nanoseconds count instructions there, so durations repeat.
pub const COUNTED: Boot = Boot {
    name: "counted",
    options: "--cpus 1 --icount --timeout 2400",
    stress: false,
};
pub const STRESS: Boot = Boot {
    name: "stress",
    options: "--cpus 2 --timeout 14400",
    stress: true,
};
pub const STRESS_PARALLEL: Boot = Boot {
    name: "stress-parallel",
    options: "--cpus 2 --accel tcg-parallel --append maxcpus=1 --timeout 3600",
    stress: true,
};
pub const BOOTS: [Boot; 6] = [
    SHARED,
    LATE_CPUS,
    UNSTABLE_TSC,
    COUNTED,
    STRESS,
    STRESS_PARALLEL,
];

#[derive(Clone, Copy)]
pub struct Test {
    pub name: &'static str,
    pub body: fn() -> Result<()>,
    pub kernels: &'static [&'static str],
    pub is_slow: bool,
    pub is_slow_on_debug: bool,
    pub boot: Boot,
    pub starts_loaded: bool,
}

impl Test {
    pub fn new(path: &'static str, body: fn() -> Result<()>) -> Self {
        Self {
            name: path.split_once("cases::").map_or(path, |(_, name)| name),
            body,
            kernels: KERNELS,
            is_slow: false,
            is_slow_on_debug: false,
            boot: SHARED,
            starts_loaded: true,
        }
    }

    pub fn only_on(self, kernels: &'static [&'static str]) -> Self {
        assert!(kernels.iter().all(|kernel| KERNELS.contains(kernel)));
        Self { kernels, ..self }
    }

    /// It is left to `make test-full`.
    pub fn slow(self) -> Self {
        Self {
            is_slow: true,
            ..self
        }
    }

    /// On the debug kernel it is left to `make test-full`.
    pub fn slow_on_debug(self) -> Self {
        Self {
            is_slow_on_debug: true,
            ..self
        }
    }

    pub fn in_boot(self, boot: Boot) -> Self {
        Self { boot, ..self }
    }

    /// The test starts without rftrace, and loads it itself.
    pub fn unloaded(self) -> Self {
        Self {
            starts_loaded: false,
            ..self
        }
    }
}

/// Defines a file's table of tests: functions, each followed by any of [`Test`]'s methods.
macro_rules! tests {
    ($($body:ident $(.$method:ident($($argument:expr)?))*),* $(,)?) => {
        pub fn tests() -> Vec<crate::suite::Test> {
            vec![$(
                crate::suite::Test::new(concat!(module_path!(), "::", stringify!($body)), $body)
                    $(.$method($($argument)?))*
            ),*]
        }
    };
}
