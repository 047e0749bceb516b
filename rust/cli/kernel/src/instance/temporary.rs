// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`TemporaryDir`] makes an instance for the life of one command, and removes those of killed ones.
//!
//! A command keeps its instance's `stop_on_close` open, which has three effects:
//!
//! - If the command is killed, the kernel closes the file, and the tracer stops.
//! - `rmmod` fails, whoever has loaded the module.
//! - `rmdir` fails with `EBUSY`. So a new command simply tries to remove every temporary instance,
//!   and the kernel refuses those that are in use. No pid is looked up, so neither the reuse of pids
//!   nor pid namespaces matter.
//!
//! Between its `mkdir` and its `open`, a new instance looks abandoned, and another command can remove
//! it. Its creator then makes another. No lock is taken, so a stopped command holds up no other.
//!
//! An instance of ftrace's is made in the same way. There the file is `free_buffer`, whose closing frees
//! the buffers, and stops the tracer under `options/disable_on_free`.

use crate::tracer_dir::{names_in, TracerDir};
use anyhow::{bail, Result};
use rustix::io::Errno;
use std::{
    fs::{self, File},
    hash::{BuildHasher, RandomState},
    io::ErrorKind,
    process, thread,
    time::{Duration, Instant},
};

const PREFIX: &str = "rftrace-";
const RANDOM_DIGITS: usize = 16;
const STOP_ON_CLOSE: &str = "stop_on_close";
const FREE_BUFFER: &str = "free_buffer";

/// A command removes abandoned instances only once, so each attempt that is lost to the race takes
/// another command that starts at the same moment.
const CREATE_ATTEMPTS: usize = 64;

/// How long removal waits for another program, such as `cat`, to close a file of the instance.
const REMOVE_TIMEOUT: Duration = Duration::from_secs(1);
const REMOVE_INTERVAL: Duration = Duration::from_millis(5);

pub(crate) struct TemporaryDir {
    /// It comes first, since it must be closed before `dir` is dropped. Children do not inherit it:
    /// the standard library opens every file with `O_CLOEXEC`.
    _stop_on_close: File,
    dir: RemoveOnDrop,
}

impl TemporaryDir {
    pub(super) fn create() -> Result<Self> {
        remove_abandoned(&TracerDir::top_level());
        remove_abandoned(&TracerDir::ftrace());
        Self::create_in(&TracerDir::top_level(), STOP_ON_CLOSE)
    }

    /// Makes an instance of the kernel's own tracer.
    pub(crate) fn in_ftrace() -> Result<Self> {
        Self::create_in(&TracerDir::ftrace(), FREE_BUFFER)
    }

    fn create_in(top_level: &TracerDir, stop_on_close: &str) -> Result<Self> {
        for _ in 0..CREATE_ATTEMPTS {
            let dir = RemoveOnDrop(make_dir(top_level)?);
            match File::options().write(true).open(dir.0.path(stop_on_close)) {
                Ok(_stop_on_close) => {
                    return Ok(Self {
                        _stop_on_close,
                        dir,
                    })
                }
                Err(error) if is_removed(&error) => {}
                Err(error) => return Err(dir.0.error(error, "open", stop_on_close)),
            }
        }
        bail!("cannot make an instance: another program keeps removing it")
    }

    pub(crate) fn dir(&self) -> &TracerDir {
        &self.dir.0
    }
}

fn remove_abandoned(top_level: &TracerDir) {
    let names = names_in(&top_level.path("instances")).unwrap_or_default();
    for name in names.iter().filter(|name| is_temporary(name)) {
        // This fails for an instance that is in use, or that another command has just removed.
        let _ = fs::remove_dir(top_level.child(name));
    }
}

fn make_dir(top_level: &TracerDir) -> Result<TracerDir> {
    let dir = top_level.child(&temporary_name());
    match fs::create_dir(&dir) {
        Ok(()) => Ok(dir),
        Err(error) if error.kind() == ErrorKind::StorageFull => bail!(
            "the module has as many instances as it can hold; wait for another command to end, \
             or remove one with rmdir from {}",
            top_level.path("instances").display()
        ),
        Err(error) => Err(top_level.error(error, "make a directory in", "instances")),
    }
}

/// Which error an open gets depends on how far the removal has come.
fn is_removed(error: &std::io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOENT | Errno::NODEV | Errno::NXIO)
    )
}

struct RemoveOnDrop(TracerDir);

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        let start = Instant::now();
        while let Err(error) = fs::remove_dir(&self.0) {
            if is_removed(&error) {
                return;
            }
            if error.kind() != ErrorKind::ResourceBusy || start.elapsed() > REMOVE_TIMEOUT {
                return crate::say(format_args!(
                    "warning: cannot remove {}: {error}; it has stopped, and a later command will remove it",
                    self.0
                ));
            }
            thread::sleep(REMOVE_INTERVAL);
        }
    }
}

/// `rftrace-PID-RANDOM`. The pid is for people; the random digits make the name unique.
fn temporary_name() -> String {
    let random = RandomState::new().hash_one(());
    format!("{PREFIX}{}-{random:0RANDOM_DIGITS$x}", process::id())
}

/// Whether `name` has exactly the form of [`temporary_name`]. Any other instance is a user's own.
pub(crate) fn is_temporary(name: &str) -> bool {
    let parts = name.strip_prefix(PREFIX).and_then(|it| it.split_once('-'));
    parts.is_some_and(|(pid, random)| {
        !pid.is_empty()
            && pid.bytes().all(|byte| byte.is_ascii_digit())
            && random.len() == RANDOM_DIGITS
            && random
                .bytes()
                .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    })
}

#[test]
fn only_generated_names_are_temporary() {
    let (first, second) = (temporary_name(), temporary_name());
    assert!(is_temporary(&first) && is_temporary(&second) && first != second);
    for name in [
        "rftrace",
        "rftrace-1",
        "rftrace-1-2",
        "rftrace-2027-01",
        "rftrace--0123456789abcdef",
        "rftrace-db-0123456789abcdef",
        "rftrace-1-0123456789ABCDEF",
        "rftrace-1-0123456789abcdef.saved",
        "my-rftrace-1-0123456789abcdef",
    ] {
        assert!(!is_temporary(name), "{name}");
    }
}
