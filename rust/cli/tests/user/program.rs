// SPDX-License-Identifier: MIT OR Apache-2.0

//! Building the test programs, and running them with and without the tracer.

use crate::trace::Trace;
use std::{
    collections::BTreeMap,
    fs,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    sync::{Arc, Mutex, OnceLock},
};
use tempfile::TempDir;

const INSTRUMENT_FUNCTIONS: &str = "-finstrument-functions";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Build {
    pub compiler: &'static str,
    pub hook: &'static str,
    pub level: &'static str,
}

impl Build {
    pub const UNOPTIMISED: Self = Self::new("gcc", "-pg", "-O0");
    pub const OPTIMISED: Self = Self::new("gcc", "-pg", "-O2");
    pub const INSTRUMENT_FUNCTIONS: Self = Self::new("clang", INSTRUMENT_FUNCTIONS, "-O2");

    const fn new(compiler: &'static str, hook: &'static str, level: &'static str) -> Self {
        Self {
            compiler,
            hook,
            level,
        }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        ["gcc", "clang"].into_iter().flat_map(|compiler| {
            let hooks = ["-pg", "-pg -mfentry", INSTRUMENT_FUNCTIONS].into_iter();
            hooks.flat_map(move |hook| ["-O0", "-O2"].map(|level| Self::new(compiler, hook, level)))
        })
    }

    pub fn is_usual(&self) -> bool {
        let fentry = Self::new("gcc", "-pg -mfentry", "-O2");
        [
            Self::UNOPTIMISED,
            Self::OPTIMISED,
            Self::INSTRUMENT_FUNCTIONS,
            fentry,
        ]
        .contains(self)
    }

    /// Whether functions report their own returns, so that they need no stubs.
    pub fn has_exit_hooks(&self) -> bool {
        self.hook == INSTRUMENT_FUNCTIONS
    }

    pub fn compile(self, source: &str) -> PathBuf {
        self.compile_with(source, &[])
    }

    pub fn compile_with(self, source: &str, extra: &[&str]) -> PathBuf {
        let compiler = match (self.compiler, source.ends_with(".cc")) {
            ("gcc", true) => "g++",
            (_, true) => "clang++",
            (compiler, false) => compiler,
        };
        let mut flags = vec!["-g", "-pthread", self.level];
        flags.extend(self.hook.split(' ').chain(extra.iter().copied()));
        compile(compiler, source, &flags)
    }

    /// Runs a scenario, checks that it behaves as it does untraced, and returns its trace.
    pub fn trace(self, source: &str, scenario: &str) -> Trace {
        println!("{self:?}");
        trace_alike(&self.compile(source), &[], scenario)
    }
}

fn scratch() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
}

/// Builds each program once in a run of the tests.
pub fn compile(compiler: &str, source: &str, flags: &[&str]) -> PathBuf {
    static BUILT: Mutex<BTreeMap<String, Arc<OnceLock<PathBuf>>>> = Mutex::new(BTreeMap::new());
    let key = format!("{source} {compiler} {}", flags.join(" "));
    let key = key.replace(|it: char| !it.is_alphanumeric(), "_");
    let key = &key[..key.len().min(200)];
    let cell = Arc::clone(BUILT.lock().unwrap().entry(key.into()).or_default());
    let build = || {
        let source = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../../tests/programs")
            .join(source);
        let folder = scratch().join("programs").join(key);
        fs::create_dir_all(&folder).unwrap();
        let program = folder.join(source.file_stem().unwrap());
        let mut command = Command::new(compiler);
        // It lets a stable rustc take -Z flags.
        command.env("RUSTC_BOOTSTRAP", "1");
        succeed(command.arg(&source).args(flags).arg("-o").arg(&program));
        program
    };
    cell.get_or_init(build).clone()
}

/// Returns the command's output.
pub fn succeed(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}",
        text(&output.stderr)
    );
    text(&output.stdout)
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

/// An empty folder to run in.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new_in(scratch()).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.0).stdin(Stdio::null());
        command.env("XDG_CACHE_HOME", scratch().join("cache"));
        command
    }

    pub fn rftrace(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_rftrace"));
        command.args(arguments);
        command
    }

    pub fn tracer(&self, options: &[&str], program: impl AsRef<Path>) -> Command {
        let mut command = self.rftrace(&["run"]);
        command.args(options).arg("--").arg(program.as_ref());
        command
    }

    pub fn run(&self, options: &[&str], program: impl AsRef<Path>, arguments: &[&str]) -> Output {
        self.tracer(options, program)
            .args(arguments)
            .output()
            .unwrap()
    }

    pub fn trace(&self) -> Trace {
        Trace::read(&self.path("rftrace.data"))
    }

    /// A reader's output.
    pub fn read(&self, arguments: &[&str]) -> String {
        succeed(&mut self.rftrace(arguments))
    }

    /// Each function's row of the report, by its name.
    pub fn report(&self, options: &[&str]) -> serde_json::Value {
        let report = self.read(&[&["report", "--json"], options].concat());
        let report: serde_json::Value = serde_json::from_str(&report).unwrap();
        let rows = report["functions"].as_array().unwrap().iter();
        rows.map(|row| (row["name"].as_str().unwrap(), row.clone()))
            .collect()
    }
}

/// The library that a static program links.
pub fn static_runtime() -> String {
    Folder::new().read(&["runtime"]).trim().into()
}

/// [`run_alike`], for a run that must lose no call.
pub fn trace_alike(program: &Path, options: &[&str], scenario: &str) -> Trace {
    let (folder, messages) = run_alike(program, options, scenario);
    assert!(
        !messages.contains("not traced") && !messages.contains("was missed"),
        "{messages}"
    );
    folder.trace()
}

/// Traces a program, and checks that its output and status are those of a run without the tracer.
/// Gives the tracer's messages too.
pub fn run_alike(program: &Path, options: &[&str], scenario: &str) -> (Folder, String) {
    let (elsewhere, folder) = (Folder::new(), Folder::new());
    let untraced = elsewhere.command(program).arg(scenario).output().unwrap();
    let signalled = untraced.status.signal().map(|signal| 128 + signal);
    let status = untraced.status.code().or(signalled);
    assert!(!matches!(status, Some(2 | 98 | 99)), "{untraced:?}");

    let traced = folder.run(options, program, &[scenario]);
    let messages = text(&traced.stderr);
    assert_eq!(text(&traced.stdout), text(&untraced.stdout), "{messages}");
    assert_eq!(traced.status.code(), status, "{messages}");
    assert!(!folder.path("gmon.out").exists());
    (folder, messages)
}
