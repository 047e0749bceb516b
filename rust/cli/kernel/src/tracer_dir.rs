// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`TracerDir`] reads and writes the files of one tracer: the top level, or an instance. Its errors
//! say what the module refused, and why.

use anyhow::{anyhow, bail, ensure, Context, Result};
use std::{
    fmt, fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

pub(crate) const TRACEFS: &str = "/sys/kernel/tracing";
pub(crate) const TOP_LEVEL: &str = "/sys/kernel/tracing/rftrace";

/// The directory of one tracer. It holds nothing open, and changes nothing by itself.
#[derive(Clone)]
pub(crate) struct TracerDir(PathBuf);

impl TracerDir {
    pub(crate) fn top_level() -> Self {
        Self(TOP_LEVEL.into())
    }

    /// The top level of the kernel's own tracer, which is only ever read.
    pub(crate) fn ftrace() -> Self {
        Self(TRACEFS.into())
    }

    /// The directory of the instance `name`, which need not exist.
    pub(crate) fn instance(name: &str) -> Self {
        Self::top_level().child(name)
    }

    /// The directory of this top level's instance `name`.
    pub(crate) fn child(&self, name: &str) -> Self {
        Self(self.path("instances").join(name))
    }

    /// The tracer that `--instance` names, which must exist. No name, or `/`, is the top level.
    /// This does not load the module, since a new one would have nothing to show.
    pub(crate) fn find(name: Option<&str>) -> Result<Self> {
        crate::module::require_loaded()?;
        let Some(name) = name.filter(|&name| name != "/") else {
            return Ok(Self::top_level());
        };
        let names = instance_names()?;
        let known = match &*names {
            [] => "none".into(),
            names => format!("{names:?}"),
        };
        ensure!(
            names.iter().any(|known| known == name),
            "there is no instance {name:?}; {TOP_LEVEL}/instances has {known}"
        );
        Ok(Self::instance(name))
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.0.join(file)
    }

    /// A file's text, without trailing white space.
    pub(crate) fn read(&self, file: &str) -> Result<String> {
        let bytes = fs::read(self.path(file)).map_err(|error| self.error(error, "read", file))?;
        // The lossy conversion goes byte by byte, and `function_table` has megabytes.
        let mut text = String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into());
        text.truncate(text.trim_end().len());
        Ok(text)
    }

    /// Replaces a file's content with `value` and a newline.
    pub(crate) fn write(&self, file: &str, value: &str) -> Result<()> {
        let log_before = self.read("error_log")?;
        let written = fs::write(self.path(file), format!("{value}\n"));
        // A list takes effect when it is closed, and only the log shows a failure of that.
        let log = self.read("error_log")?;
        if let Some(reason) = last_error(&log, file).filter(|_| log != log_before) {
            bail!("{reason}");
        }
        written.map_err(|error| self.error(error, "write", file))
    }

    /// Adds a word to a list.
    pub(crate) fn append(&self, file: &str, word: &str) -> Result<()> {
        let list = fs::File::options().append(true).open(self.path(file));
        let written = list.and_then(|mut list| list.write_all(format!("{word}\n").as_bytes()));
        written.map_err(|error| self.error(error, "write", file))
    }

    pub(crate) fn open_for_writing(&self, file: &str) -> Result<fs::File> {
        let opened = fs::File::options().write(true).open(self.path(file));
        opened.map_err(|error| self.error(error, "open", file))
    }

    /// Empties a file, as the shell's `: >` does.
    pub(crate) fn truncate(&self, file: &str) -> Result<()> {
        fs::write(self.path(file), "").map_err(|error| self.error(error, "truncate", file))
    }

    /// The message for a failure to `verb` one of the files.
    pub(crate) fn error(&self, error: io::Error, verb: &str, file: &str) -> anyhow::Error {
        let advice = match error.kind() {
            ErrorKind::NotFound if !self.0.exists() => "; the tracer has been removed",
            ErrorKind::NotFound if !self.0.starts_with(TOP_LEVEL) => "",
            ErrorKind::NotFound => "; the loaded module is older than this command, so reload it",
            ErrorKind::PermissionDenied => "; 'rftrace doctor' says what forbids it",
            _ => "",
        };
        anyhow!("cannot {verb} {self}/{file}: {error}{advice}")
    }

    /// Every possible CPU, in order.
    pub(crate) fn cpus(&self) -> Result<Vec<u16>> {
        let names = names_in(&self.path("per_cpu")).context("cannot list the CPUs")?;
        let mut cpus: Vec<_> = names
            .iter()
            .filter_map(|name| name.strip_prefix("cpu")?.parse().ok())
            .collect();
        cpus.sort_unstable();
        Ok(cpus)
    }
}

impl AsRef<Path> for TracerDir {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

impl fmt::Display for TracerDir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&rftrace_analysis::show::escaped(&self.0.to_string_lossy()))
    }
}

/// The names of all instances, in order.
pub(crate) fn instance_names() -> Result<Vec<String>> {
    let top_level = TracerDir::top_level();
    names_in(&top_level.path("instances"))
        .map_err(|error| top_level.error(error, "list", "instances"))
}

/// The sorted names in a directory, without those that are not UTF-8.
pub(crate) fn names_in(directory: &Path) -> io::Result<Vec<String>> {
    let mut names: Vec<_> = fs::read_dir(directory)?
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .collect();
    names.sort_unstable();
    Ok(names)
}

/// The number after `name:`, in lines such as those of `stats`.
pub(crate) fn field(text: &str, name: &str) -> Option<u64> {
    let mut values = text
        .lines()
        .filter_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    values.next()?.trim().parse().ok()
}

/// The last entry of `error_log` as a sentence, if it is about `file`.
fn last_error(log: &str, file: &str) -> Option<String> {
    let mut lines = log[log.rfind("\n[").map_or(0, |at| at + 1)..].lines();
    let (subject, reason) = lines.next()?.split_once("] ")?.1.split_once(": error: ")?;
    if file.rsplit('/').next() != Some(subject) {
        return None;
    }
    let mut detail = |label| lines.next()?.trim_start().strip_prefix(label);
    let word = detail("Command: ").unwrap_or_default();
    let nearest = detail("Nearest: ").map(|names| format!("\nThe nearest names are: {names}"));
    Some(format!(
        "{subject} refused '{word}': {reason}{}",
        nearest.unwrap_or_default()
    ))
}
