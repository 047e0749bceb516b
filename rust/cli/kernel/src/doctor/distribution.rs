// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Distribution`] has all advice that differs between distributions.

use super::machine::Machine;
use etc_os_release::OsRelease;

/// A distribution, with those that derive from it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Distribution {
    Debian,
    Ubuntu,
    /// Ubuntu 24.04, whose default Rust and bindgen are too old.
    UbuntuNoble,
    Fedora,
    Rhel,
    Suse,
    Arch,
    Unknown,
}

use Distribution::*;

impl Distribution {
    /// Takes the text of os-release. `ID_LIKE` lists the closest relative first.
    pub(super) fn parse(os_release: &str) -> Self {
        let fields = OsRelease::from_iter(os_release.lines().map(str::trim));
        let field = |name: &str| fields.get_value(name).unwrap_or_default();
        let mut ids = [field("ID")]
            .into_iter()
            .chain(field("ID_LIKE").split_whitespace());
        let known = ids.find_map(|id| match id {
            "debian" => Some(Debian),
            "ubuntu" if field("UBUNTU_CODENAME") == "noble" => Some(UbuntuNoble),
            "ubuntu" => Some(Ubuntu),
            "fedora" => Some(Fedora),
            // Oracle Linux names only Fedora as its relative.
            "rhel" | "centos" | "ol" => Some(Rhel),
            "suse" | "opensuse" | "sles" => Some(Suse),
            "arch" => Some(Arch),
            _ => None,
        });
        known.unwrap_or(Unknown)
    }

    /// Where to get a kernel that is new enough and has the options.
    pub(super) fn suitable_kernel(self) -> &'static str {
        match self {
            Debian => "Boot the default kernel of Debian 13, or a later one.",
            UbuntuNoble => "Boot the HWE kernel: apt-get install linux-generic-hwe-24.04",
            Ubuntu => "Boot the generic kernel of Ubuntu 25.04 or later, or 24.04's HWE kernel.",
            Fedora => "Boot Fedora's current kernel: dnf upgrade kernel",
            Rhel => "Boot the kernel of RHEL 10 or a relative, or Oracle's UEK 8.",
            Suse => "Boot kernel-default of SLES 16, Leap 16 or Tumbleweed.",
            Arch => "Boot one of Arch's own kernels: pacman -Syu linux",
            Unknown => "Boot Linux 6.12 or later, with ftrace's graph tracer and kprobes.",
        }
    }

    /// The step that installs the running kernel's headers.
    pub(super) fn install_headers(self, machine: &Machine) -> String {
        let (release, modules) = (&machine.release, machine.modules_dir());
        let command = match self {
            Debian | Ubuntu | UbuntuNoble => format!("apt-get install linux-headers-{release}"),
            Rhel if release.contains("uek") => format!("dnf install kernel-uek-devel-{release}"),
            // Unlike a package's name, this also finds those of the debug, rt and 64k kernels.
            Fedora | Rhel => format!("dnf install 'kernel-devel-uname-r = {release}'"),
            Suse => {
                let flavor = release.rsplit('-').next().unwrap_or_default();
                format!("zypper install kernel-{flavor}-devel, in the running kernel's version")
            }
            Arch => match &*machine.read(&format!("{modules}/pkgbase")) {
                // An upgrade removes the running kernel's files, and its headers cannot be had.
                "" => "pacman -Syu linux-headers, and reboot".into(),
                package => format!("pacman -S {package}-headers"),
            },
            Unknown => format!("they belong in {modules}/build"),
        };
        format!("Install the kernel's headers: {command}")
    }

    /// The package with the debug information of the running kernel and its modules.
    pub(super) fn debug_package(self, machine: &Machine) -> Option<String> {
        let (release, version) = (&machine.release, machine.read("/proc/version"));
        // A container or a guest may have other files than its kernel's distribution.
        let is_debians = version.contains("debian-kernel@");
        Some(match self {
            _ if is_debians => format!("linux-image-{release}-dbg"),
            // `make bindeb-pkg` names its package likewise.
            Debian => format!("linux-image-{release}-dbg"),
            Ubuntu | UbuntuNoble => format!("linux-image-{release}-dbgsym"),
            Rhel if release.contains("uek") => format!("kernel-uek-debuginfo-{release}"),
            Fedora | Rhel => match release.split_once('+') {
                Some((version, flavor)) => format!("kernel-{flavor}-debuginfo-{version}"),
                None => format!("kernel-debuginfo-{release}"),
            },
            Suse => format!("kernel-{}-debuginfo", release.rsplit('-').next()?),
            Arch | Unknown => return None,
        })
    }

    /// The step that installs DKMS and the compilers.
    pub(super) fn install_tools(self) -> Vec<String> {
        let command = match self {
            Debian | Ubuntu => "apt-get install dkms gcc make rustc rust-src bindgen",
            UbuntuNoble => "apt-get install dkms gcc make rustc-1.85 rust-1.85-src bindgen-0.71",
            Fedora | Rhel => "dnf install dkms gcc make rust rust-src bindgen-cli",
            Suse => "zypper install dkms gcc make rust rust-src rust-bindgen clang",
            Arch => "pacman -S --needed dkms gcc make rust rust-src rust-bindgen",
            Unknown => "DKMS, make, the kernel's C compiler, Rust 1.85 or later, rust-src, bindgen",
        };
        let mut lines = vec![format!("It is built with: {command}")];
        if self == Rhel {
            lines.push("  Enable the EPEL and CRB repositories first.".into());
        }
        lines
    }

    /// The step that installs the module's source, and has DKMS build it.
    pub(super) fn install_rftrace(self) -> &'static str {
        match self {
            Debian | Ubuntu | UbuntuNoble => "make deb && apt-get install ./build/rftrace_*.deb",
            Fedora | Rhel => "make rpm && dnf install build/rftrace-*.rpm",
            Suse => "make rpm && zypper install --allow-unsigned-rpm build/rftrace-*.rpm",
            Arch | Unknown => concat!(
                "make install && dkms install /usr/local/src/rftrace-",
                env!("CARGO_PKG_VERSION")
            ),
        }
    }

    /// The certificate of the key with which DKMS signs, unless it is configured otherwise.
    pub(super) fn dkms_certificate(self) -> &'static str {
        match self {
            Ubuntu | UbuntuNoble => "/var/lib/shim-signed/mok/MOK.der",
            _ => "/var/lib/dkms/mok.pub",
        }
    }
}
