// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Program`]: a command that has been found, and is yet to be started.

use crate::{inherited, witness::Witness, Child, Signal, Signals};
use rustix::fs::{access, Access};
use std::{
    env,
    ffi::{OsStr, OsString},
    fmt, io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

const DEFAULT_PATH: &str = "/usr/bin:/bin";

/// A command that will inherit what this process inherited, and not what Rust has changed since.
pub struct Program {
    name: OsString,
    command: Command,
}

impl Program {
    /// Searches `PATH` now, so that a typing error costs nothing, and so that the child's trace
    /// does not begin with the failed tries.
    pub fn find(name: &OsStr, arguments: &[OsString]) -> Result<Self, StartError> {
        let folders = env::var_os("PATH").unwrap_or(DEFAULT_PATH.into());
        let path = search(name, &folders).map_err(|error| StartError::new(name, &error))?;
        let mut command = Command::new(path);
        command.arg0(name).args(arguments);
        inherited::restore_in(&mut command);
        let name = name.into();
        Ok(Self { name, command })
    }

    /// For adding to the environment, or to the steps before `execve`.
    pub fn command(&mut self) -> &mut Command {
        &mut self.command
    }

    /// Starts the command.
    pub fn spawn(&mut self) -> Result<Child, StartError> {
        let process = self.command.spawn();
        let process = process.map_err(|error| StartError::new(&self.name, &error))?;
        Ok(Child::new(process))
    }

    /// Starts the command, and relays to it each signal that would end this process, except
    /// `reserved`. The child's end interrupts a sleep.
    pub fn spawn_with_relay(
        &mut self,
        reserved: Option<Signal>,
    ) -> Result<(Child, Signals), StartError> {
        // The handlers come after the fork, so that the child inherits the user's dispositions.
        // Signals are blocked until then, since it may send one at once.
        let _blocked = inherited::block_signals();
        let witness = Witness::start().map_err(|error| StartError::new(&self.name, &error))?;
        let child = self.spawn()?;
        let signals = Signals::relay(child.id(), reserved, witness);
        Ok((child, signals))
    }
}

fn search(name: &OsStr, folders: &OsStr) -> io::Result<PathBuf> {
    let check = |path: PathBuf| {
        if path.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        access(&path, Access::EXEC_OK)?;
        Ok(path)
    };
    if name.as_encoded_bytes().contains(&b'/') {
        return check(name.into());
    }
    // An empty entry is the working directory. The slash keeps `execvp` from searching again.
    let candidates = env::split_paths(folders).map(|it| Path::new(".").join(it).join(name));
    let files = candidates.filter(|path| path.is_file());
    let found = files.map(check).reduce(Result::or);
    found.unwrap_or(Err(io::Error::new(
        io::ErrorKind::NotFound,
        "no such program",
    )))
}

/// Why the command did not start.
#[derive(Debug)]
pub struct StartError {
    message: String,
    status: u8,
}

impl StartError {
    const NOT_RUNNABLE: u8 = 126;
    const NOT_FOUND: u8 = 127;

    fn new(name: &OsStr, error: &io::Error) -> Self {
        let name = name.to_string_lossy();
        Self {
            message: format!("cannot run {}: {error}", name.escape_debug()),
            status: match error.kind() {
                io::ErrorKind::NotFound => Self::NOT_FOUND,
                _ => Self::NOT_RUNNABLE,
            },
        }
    }

    pub(crate) fn interrupted(signal: Signal) -> Self {
        Self {
            message: "interrupted before tracing began".into(),
            status: 128 + signal.as_raw() as u8,
        }
    }

    /// The status that a shell would give.
    pub fn exit_code(&self) -> ExitCode {
        self.status.into()
    }
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for StartError {}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{fs, os::unix::fs::PermissionsExt};

    #[test]
    fn a_command_is_found_or_refused_as_by_a_shell() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join(name);
        for folder in ["a/folder", "b"] {
            fs::create_dir_all(path(folder)).unwrap();
        }
        for (file, mode) in [("a/text", 0o644), ("a/tool", 0o644), ("b/tool", 0o755)] {
            fs::write(path(file), "").unwrap();
            fs::set_permissions(path(file), fs::Permissions::from_mode(mode)).unwrap();
        }
        let folders = env::join_paths([path("a"), path("b")]).unwrap();
        let find = |name: PathBuf| {
            let name = name.as_os_str();
            search(name, &folders).map_err(|error| StartError::new(name, &error).status)
        };
        assert_eq!(find("tool".into()), Ok(path("b/tool")));
        assert_eq!(find(path("b/tool")), Ok(path("b/tool")));
        for name in ["text".into(), path("a/tool"), path("a/folder")] {
            assert_eq!(find(name), Err(126));
        }
        for name in ["missing".into(), "folder".into(), "".into(), path("tool")] {
            assert_eq!(find(name), Err(127));
        }
    }

    #[test]
    fn a_name_in_a_message_stays_text() {
        let error = Program::find("a\x1b[2J\n".as_ref(), &[]).err().unwrap();
        let expected = r"cannot run a\u{1b}[2J\n: no such program";
        assert_eq!(error.to_string(), expected);
    }
}
