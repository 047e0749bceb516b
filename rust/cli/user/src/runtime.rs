// SPDX-License-Identifier: MIT OR Apache-2.0

//! The runtime's libraries, which the command embeds and unpacks into the user's cache.

use anyhow::{Context, Result};
use rftrace_session::environment::{Locator, VARIABLE};
use rustix::fs::{memfd_create, statvfs, MemfdFlags, StatVfsMountFlags};
use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    io::Write,
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    process::{self, Command},
};

const SHARED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/librftrace.so"));
const STATIC: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/librftrace.a"));
const OSR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/librftrace_osr.a"));
const OSR_HEADER: &[u8] = include_bytes!("../../../osr/rftrace_osr.h");

pub fn static_library() -> Result<PathBuf> {
    unpack("librftrace.a", STATIC)
}

/// The folder with the header and the library for on-stack replacement.
pub fn osr_folder() -> Result<PathBuf> {
    let folder = folder_for(&[OSR, OSR_HEADER].concat())?;
    write(&folder, "librftrace_osr.a", OSR)?;
    write(&folder, "rftrace_osr.h", OSR_HEADER)?;
    Ok(folder)
}

/// The shared library, at a path that the loader can use while this lives.
pub struct Preload {
    path: PathBuf,
    _memory: Option<File>,
}

impl Preload {
    /// The cache is better than memory, since other namespaces can reach it too.
    pub fn new() -> Result<Self> {
        if let Some(path) = unpack("librftrace.so", SHARED).ok().filter(is_loadable) {
            return Ok(Self {
                path,
                _memory: None,
            });
        }
        let memory = memfd_create("librftrace.so", MemfdFlags::CLOEXEC);
        let mut memory = File::from(memory.context("cannot unpack the runtime")?);
        (memory.write_all(SHARED)).context("cannot unpack the runtime")?;
        Ok(Self {
            path: path_for_children(&memory),
            _memory: Some(memory),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// Gives `command` the variables that start the runtime. What the user has in them stays first, as a
/// sanitizer demands.
pub fn add_variables(command: &mut Command, locator: Locator) {
    for (name, items) in locator.additions() {
        let own = env::var_os(name).map(|it| [it.as_bytes(), b":"].concat());
        command.env(
            name,
            OsStr::from_bytes(&[&own.unwrap_or_default(), items].concat()),
        );
    }
    command.env(VARIABLE, OsStr::from_bytes(&locator.fields().join(&b':')));
}

/// A path to an open file, so that the program need not inherit a descriptor.
pub fn path_for_children(file: &impl AsRawFd) -> PathBuf {
    // /proc may count processes in another namespace than `getpid` does.
    let own = fs::read_link("/proc/self").unwrap_or_else(|_| process::id().to_string().into());
    format!("/proc/{}/fd/{}", own.display(), file.as_raw_fd()).into()
}

fn is_loadable(path: &PathBuf) -> bool {
    let bytes = path.as_os_str().as_bytes();
    !bytes.iter().any(|byte| b" :$".contains(byte))
        && statvfs(path).is_ok_and(|system| !system.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

fn unpack(name: &str, contents: &[u8]) -> Result<PathBuf> {
    write(&folder_for(contents)?, name, contents)
}

fn folder_for(contents: &[u8]) -> Result<PathBuf> {
    let absolute = |name| Some(PathBuf::from(env::var_os(name)?)).filter(|it| it.is_absolute());
    let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    let cache =
        cache.context("there is no cache to unpack the runtime into; set XDG_CACHE_HOME")?;
    Ok(cache.join(format!("rftrace/runtime/{:08x}", crc32fast::hash(contents))))
}

fn write(folder: &Path, name: &str, contents: &[u8]) -> Result<PathBuf> {
    let path = folder.join(name);
    if fs::read(&path).ok().as_deref() != Some(contents) {
        let temporary = folder.join(format!("{name}.{}", process::id()));
        let written = fs::create_dir_all(folder)
            .and_then(|()| fs::write(&temporary, contents))
            .and_then(|()| fs::rename(&temporary, &path));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(path)
}
