// SPDX-License-Identifier: MIT OR Apache-2.0

//! A [`Test`], and the [`Boot`] that it needs. `tests/matrix` says on which kernels it runs.

use anyhow::Result;

/// A way to start the guest. Each costs seconds on every kernel, so most tests share one.
#[derive(Clone, Copy, PartialEq)]
pub struct Boot {
    pub name: &'static str,
    /// For `qemu/run`.
    pub options: &'static str,
}

impl Boot {
    const fn new(name: &'static str, options: &'static str) -> Self {
        Self { name, options }
    }
}

pub const SHARED: Boot = Boot::new("shared", "--cpus 2 --timeout 3600");
pub const LATE_CPUS: Boot = Boot::new("late-cpus", "--cpus 8 --append maxcpus=1 --timeout 600");
pub const UNSTABLE_TSC: Boot = Boot::new(
    "unstable-tsc",
    "--cpus 2 --append tsc=unstable --timeout 240",
);
pub const TWO_NODES: Boot = Boot::new(
    "two-nodes",
    "--cpus 2 --nodes 2 --append maxcpus=1 --timeout 600",
);
/// Apart from [`TWO_NODES`], which QEMU runs 300 times more slowly after a suspend to RAM.
pub const SUSPEND: Boot = Boot::new("suspend", "--cpus 1 --timeout 600");
/// QEMU wakes at once from each suspend to RAM but a boot's first, which [`SUSPEND`] keeps for the
/// test that needs time to pass.
pub const BRIEF_SUSPENDS: Boot = Boot::new("brief-suspends", "--cpus 1 --timeout 600");
/// Like a Raspberry Pi 3, whose counter is as slow.
pub const ARMV8_0: Boot = Boot::new(
    "armv8.0",
    "--cpus 2 --cpu-model cortex-a53,cntfrq=19200000 --append nokaslr --timeout 900",
);
pub const EL2: Boot = Boot::new("el2", "--cpus 2 --el2 --timeout 900");
pub const NO_PSEUDO_NMI: Boot = Boot::new(
    "no-pseudo-nmi",
    "--cpus 2 --append irqchip.gicv3_pseudo_nmi=0 --timeout 900",
);
/// Nanoseconds count instructions there, so durations repeat. KASLR would put arm64's modules behind
/// veneers, whose three instructions a call no calibration in the kernel's own code can see.
pub const COUNTED: Boot = Boot::new(
    "counted",
    "--cpus 1 --icount --append nokaslr --timeout 2400",
);
/// Only on Intel's CPUs does the kernel track the depth of calls.
pub const CALL_DEPTH: Boot = Boot::new(
    "call-depth",
    "--cpus 2 --cpu-model qemu64,vendor=GenuineIntel --append spectre_v2=retpoline \
     --append retbleed=stuff,force --timeout 900",
);
/// Against indirect target selection, the kernel moves some returns and indirect branches into thunks.
pub const ITS: Boot = Boot::new(
    "its",
    "--cpus 2 --cpu-model qemu64,vendor=GenuineIntel --append indirect_target_selection=force \
     --timeout 900",
);
pub const STRESS: Boot = Boot::new("stress", "--cpus 2 --timeout 14400");
/// QEMU's parallel CPUs can crash when kernel text is patched, with or without rftrace. So the
/// second CPU may be online only while none is.
pub const PARALLEL: Boot = Boot::new(
    "parallel",
    "--cpus 2 --accel tcg-parallel --append maxcpus=1 --timeout 3600",
);

/// In the order of starting.
pub const BOOTS: [Boot; 14] = [
    SHARED,
    COUNTED,
    LATE_CPUS,
    TWO_NODES,
    SUSPEND,
    BRIEF_SUSPENDS,
    UNSTABLE_TSC,
    ARMV8_0,
    EL2,
    NO_PSEUDO_NMI,
    CALL_DEPTH,
    ITS,
    STRESS,
    PARALLEL,
];

#[derive(Clone, Copy)]
pub struct Test {
    pub name: &'static str,
    pub body: fn() -> Result<()>,
    pub boot: Boot,
    pub starts_loaded: bool,
}

impl Test {
    pub fn new(path: &'static str, body: fn() -> Result<()>) -> Self {
        Self {
            name: path.split_once("cases::").map_or(path, |(_, name)| name),
            body,
            boot: SHARED,
            starts_loaded: true,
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
