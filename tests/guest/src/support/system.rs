// SPDX-License-Identifier: MIT OR Apache-2.0

//! The guest kernel's own knobs and records.

use super::{errno_of, pipe, undo, Errno};
use anyhow::{ensure, Context, Result};
use rftrace_testkit::{module, tracefs::Tracefs};
use rustix::fs::{Mode, OFlags};
use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Once;

/// A value in /proc or /sys, which gets its old one back on drop.
pub struct Knob {
    path: String,
    old: String,
}

impl Knob {
    pub fn set(path: &str, value: &str) -> Result<Self> {
        let old = fs::read_to_string(path).with_context(|| format!("reading {path}"))?;
        fs::write(path, value).with_context(|| format!("writing {value} to {path}"))?;
        let path = path.into();
        Ok(Self { path, old })
    }

    pub fn cpu_online(cpu: usize, online: bool) -> Result<Self> {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/online");
        Self::set(&path, if online { "1" } else { "0" })
    }
}

impl Drop for Knob {
    fn drop(&mut self) {
        undo(fs::write(&self.path, &self.old).with_context(|| format!("restoring {}", self.path)));
    }
}

/// The kernel's log.
pub struct KernelLog(File);

impl KernelLog {
    pub fn since_boot() -> Result<Self> {
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_NONBLOCK);
        Ok(Self(options.open("/dev/kmsg")?))
    }

    /// From now on.
    pub fn follow() -> Result<Self> {
        let mut log = Self::since_boot()?;
        log.0.seek(SeekFrom::End(0))?;
        Ok(log)
    }

    pub fn news(&self) -> Result<String> {
        pipe::drain(&self.0)
    }
}

/// Keeps other tasks, such as the kernel's self-tests just after boot, out of the calling thread's
/// durations. Its children are ordinary.
pub fn outrank_others() -> Result<()> {
    let (policy, priority) = (libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK, 1);
    // SAFETY: The kernel only reads its `struct sched_param`, which is that one integer.
    let result =
        unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, policy, &raw const priority) };
    anyhow::ensure!(result == 0, "{}", std::io::Error::last_os_error());
    Ok(())
}

/// Makes RCU's grace periods end sooner for the rest of the boot. No test depends on it.
pub fn shorten_grace_periods() {
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        let expedited = fs::write("/sys/kernel/rcu_expedited", "1").context("expediting RCU");
        if let Err(error) = expedited.and(module::load("fast_rcu.ko", "")) {
            eprintln!("the tests will take longer: {error:#}");
        }
    });
}

/// Only the debug kernel has it.
pub const KMEMLEAK: &str = "/sys/kernel/debug/kmemleak";

/// A field of /proc/meminfo.
pub fn memory_kb(field: &str) -> Result<u64> {
    let info = fs::read_to_string("/proc/meminfo")?;
    let line = info.lines().find_map(|line| line.strip_prefix(field));
    let value = line.with_context(|| format!("no {field} in meminfo"))?;
    Ok(value.trim_matches([':', ' ', 'k', 'B']).parse()?)
}

/// The path of every file and folder in a tracer's directory, itself included.
pub fn paths_of(tracefs: Tracefs) -> Result<Vec<PathBuf>> {
    let mut paths = vec![tracefs.path("")];
    let mut visited = 0;
    while let Some(path) = paths.get(visited) {
        if path.is_dir() {
            for entry in fs::read_dir(path)? {
                paths.push(entry?.path());
            }
        }
        visited += 1;
    }
    paths.sort();
    Ok(paths)
}

/// The name of every file in a tracer's directory, such as `per_cpu/cpu0/stats`.
pub fn files_of(tracefs: Tracefs) -> Result<Vec<String>> {
    let files = paths_of(tracefs)?.into_iter().filter(|path| path.is_file());
    files
        .map(|path| Ok(path.strip_prefix(tracefs.path(""))?.display().to_string()))
        .collect()
}

/// What an open may give once its file has been removed.
pub const GONE: [Errno; 3] = [Errno::NODEV, Errno::NXIO, Errno::NOENT];

/// `O_PATH` descriptors of a tracer's files and folders. They keep the inodes, and open nothing.
pub struct PathDescriptors {
    _held: Vec<OwnedFd>,
    /// The ways to reopen the files through them.
    paths: Vec<String>,
}

impl PathDescriptors {
    pub fn hold(tracefs: Tracefs) -> Result<Self> {
        let (mut held, mut paths) = (Vec::new(), Vec::new());
        let files = files_of(tracefs)?;
        let folders = [("", "/trace"), ("per_cpu/cpu0", "/trace")];
        for (name, below) in files.iter().map(|name| (&name[..], "")).chain(folders) {
            let descriptor = rustix::fs::open(tracefs.path(name), OFlags::PATH, Mode::empty())?;
            let path = format!("/proc/self/fd/{}{below}", descriptor.as_raw_fd());
            File::open(&path).with_context(|| format!("reopening {name}{below}"))?;
            held.push(descriptor);
            paths.push(path);
        }
        Ok(Self { _held: held, paths })
    }

    #[track_caller]
    pub fn assert_dead(&self) {
        for path in &self.paths {
            let errno = errno_of(File::open(path));
            assert!(errno.is_some_and(|it| GONE.contains(&it)), "{errno:?}");
        }
    }
}

/// ext4 on `/mnt`, from `scripts/disk`, until dropped.
pub struct Disk(());

impl Disk {
    pub fn mount() -> Result<Self> {
        let output = std::process::Command::new("disk/mount-disk").output()?;
        ensure!(output.status.success(), "{output:?}");
        Ok(Self(()))
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let unmounted = rustix::mount::unmount("/mnt", rustix::mount::UnmountFlags::empty());
        undo(unmounted.context("/mnt"));
    }
}
