// SPDX-License-Identifier: MIT OR Apache-2.0

//! The file systems and programs that a command expects to find.

use anyhow::{ensure, Context, Result};
use rustix::mount::{mount, MountFlags};
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

const MOUNTS: [(&str, &str); 9] = [
    ("proc", "/proc"),
    ("sysfs", "/sys"),
    ("devtmpfs", "/dev"),
    ("devpts", "/dev/pts"),
    ("tracefs", "/sys/kernel/tracing"),
    ("debugfs", "/sys/kernel/debug"),
    ("securityfs", "/sys/kernel/security"),
    ("cgroup2", "/sys/fs/cgroup"),
    ("tmpfs", "/tmp"),
];

const LINKS: [(&str, &str); 4] = [
    ("/proc/self/fd", "/dev/fd"),
    ("/proc/self/fd/0", "/dev/stdin"),
    ("/proc/self/fd/1", "/dev/stdout"),
    ("/proc/self/fd/2", "/dev/stderr"),
];

pub fn prepare() -> Result<()> {
    for (kind, path) in MOUNTS {
        fs::create_dir_all(path).with_context(|| format!("making {path}"))?;
        mount(kind, path, kind, MountFlags::empty(), None)
            .with_context(|| format!("mounting {path}"))?;
    }
    for (target, link) in LINKS {
        symlink(target, link).with_context(|| format!("making {link}"))?;
    }
    fs::write(
        "/etc/passwd",
        "root:x:0:0::/data:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n",
    )?;
    fs::write("/etc/group", "root:x:0:\nnogroup:x:65534:\n")?;

    let install = Command::new("/bin/busybox")
        .args(["--install", "-s", "/bin"])
        .status()?;
    ensure!(install.success(), "busybox could not install its programs");
    Ok(())
}

pub fn taint() -> Result<u64> {
    let flags =
        fs::read_to_string("/proc/sys/kernel/tainted").context("reading the taint flags")?;
    Ok(flags.trim().parse()?)
}
