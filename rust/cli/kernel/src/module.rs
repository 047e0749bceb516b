// SPDX-License-Identifier: MIT OR Apache-2.0

//! Loads the module when it is not there yet. Nothing here unloads it, since others may be using it.

use crate::{
    doctor,
    tracer_dir::{TOP_LEVEL, TRACEFS},
};
use anyhow::{anyhow, bail, ensure, Context, Result};
use rftrace_analysis::show::escaped;
use rustix::{
    io::Errno,
    mount::{mount, MountFlags},
};
use std::{
    env,
    ffi::CString,
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

pub(crate) const FTRACE_ENABLED: &str = "/proc/sys/kernel/ftrace_enabled";

const IDLE_PARAMETERS: &str = "tracer=nop";

/// How long to wait for another process that is loading or unloading the module.
const LOAD_TIMEOUT: Duration = Duration::from_secs(60);
const LOAD_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Whether the module is loaded. If another process is loading or unloading it, only some of its
/// files may exist, so this waits for the outcome.
fn is_loaded() -> Result<bool> {
    let start = Instant::now();
    while let Ok(state) = fs::read_to_string("/sys/module/rftrace/initstate") {
        let state = state.trim_end();
        if state == "live" {
            return Ok(true);
        }
        ensure!(
            start.elapsed() < LOAD_TIMEOUT,
            "the rftrace module has been '{state}' for a minute; 'dmesg' may say why"
        );
        thread::sleep(LOAD_POLL_INTERVAL);
    }
    Ok(false)
}

/// The file that the user has named in place of an installed module.
pub(crate) fn chosen_file() -> Option<PathBuf> {
    let file = env::var_os("RFTRACE_KO").filter(|file| !file.is_empty());
    file.map(PathBuf::from)
}

/// Like [`ensure_loaded`], for commands that only look at a tracer that is running.
pub(crate) fn require_loaded() -> Result<()> {
    ensure!(
        is_loaded()?,
        "the rftrace module is not loaded, so no tracer is running"
    );
    ensure_loaded()
}

/// Mounts tracefs and loads the module, idle, as far as that is needed.
pub(crate) fn ensure_loaded() -> Result<()> {
    let probe = || fs::metadata(format!("{TOP_LEVEL}/README")).map(drop);
    match probe().map_err(|error| error.kind()) {
        // The files appear before the module's init has ended.
        Ok(()) => return is_loaded().map(drop),
        Err(_) if !rustix::process::geteuid().is_root() => {
            bail!("tracing the kernel takes root; try again with sudo")
        }
        Err(ErrorKind::NotFound) => {}
        Err(kind) => bail!("cannot reach {TOP_LEVEL}: {kind}; 'rftrace doctor' says more"),
    }
    if !is_loaded()? {
        let loading = chosen_file().map_or_else(load_installed, |file| load_file(&file));
        // A failure does not matter if another command has loaded it meanwhile.
        if !is_loaded()? {
            loading.map_err(explain)?;
        }
    }
    if !Path::new(TRACEFS).join("README").exists() {
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        match mount("tracefs", TRACEFS, "tracefs", flags, None) {
            // EBUSY means that another command has just mounted it.
            Ok(()) | Err(Errno::BUSY) => {}
            Err(errno) => bail!("cannot mount tracefs on {TRACEFS}: {errno}"),
        }
    }
    probe().with_context(|| format!("the module is loaded, but {TOP_LEVEL} is out of reach"))
}

/// Adds to a failure to load the module what `doctor` knows about its cause.
fn explain(error: anyhow::Error) -> anyhow::Error {
    let mut advice = doctor::obstacles_to_loading();
    if advice.is_empty() {
        advice = "'dmesg' says why.".into();
    }
    // A module in the current folder is only suggested: anyone may have put it there.
    if chosen_file().is_none() && Path::new("rftrace.ko").exists() {
        advice += "\nTo use the one in this folder: insmod rftrace.ko tracer=nop";
    }
    anyhow!("cannot load the rftrace module: {error:#}\n{advice}")
}

fn load_file(path: &Path) -> Result<()> {
    let name = || escaped(&path.to_string_lossy()).to_string();
    let file = File::open(path).with_context(name)?;
    // Only `modprobe` gives a module its parameters from the kernel's command line.
    let command_line = fs::read_to_string("/proc/cmdline").unwrap_or_default();
    let words = command_line.split_whitespace();
    let hook = words
        .filter_map(|word| word.strip_prefix("rftrace.hook="))
        .next_back();
    let hook = hook.map(|hook| format!(" hook={hook}")).unwrap_or_default();
    let parameters = CString::new(format!("{IDLE_PARAMETERS}{hook}"))?;
    rustix::system::finit_module(file, &parameters, 0).with_context(name)
}

/// `modprobe` lives outside some users' `PATH`.
pub(crate) fn find_modprobe() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let usual = ["/sbin", "/usr/sbin"].map(PathBuf::from);
    let folders = usual.into_iter().chain(env::split_paths(&path));
    folders.map(|it| it.join("modprobe")).find(|it| it.exists())
}

/// The error is what `modprobe` printed.
fn load_installed() -> Result<()> {
    let output = Command::new(find_modprobe().context("there is no modprobe")?)
        .args(["rftrace", IDLE_PARAMETERS])
        .stdin(Stdio::null())
        .output()
        .context("cannot run modprobe")?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    Ok(())
}
