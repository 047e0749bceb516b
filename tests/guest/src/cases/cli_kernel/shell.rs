// SPDX-License-Identifier: MIT OR Apache-2.0

//! Running command lines as a user would, in a folder of their own.

use crate::support::{background::Process, *};
use rftrace_testkit::tracefs::Tracefs;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const FOLDER: &str = "/tmp/cli_kernel";

pub struct Shell;

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Shell {
    pub fn new() -> Result<Self> {
        fs::create_dir(FOLDER)?;
        Ok(Self)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        Path::new(FOLDER).join(name)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new("sh");
        command
            .args(["-c", line])
            .current_dir(FOLDER)
            .stderr(Stdio::piped());
        command
    }

    pub fn run(&self, line: &str) -> Result<Ended> {
        let output = self.command(line).output()?;
        Ok(Ended {
            status: output.status.code(),
            out: String::from_utf8(output.stdout)?,
            err: String::from_utf8(output.stderr)?,
        })
    }

    /// Runs a line that must succeed.
    pub fn ok(&self, line: &str) -> Result<Ended> {
        let ended = self.run(line)?;
        ensure!(ended.status == Some(0), "{line}: {ended:#?}");
        Ok(ended)
    }

    /// Runs a line that must end with `status`, and say `message`.
    pub fn refused(&self, line: &str, status: i32, message: &str) -> Result<()> {
        let ended = self.run(line)?;
        ensure!(
            ended.status == Some(status) && ended.err.contains(message),
            "{line}: {ended:#?}"
        );
        Ok(())
    }

    /// Starts `rftrace`, and returns at once.
    pub fn spawn(&self, arguments: &str) -> Result<Process> {
        Process::spawn(&mut self.command(&format!("exec rftrace {arguments}")))
    }

    /// Starts `rftrace`, and returns once its instance is recording.
    pub fn start(&self, arguments: &str) -> Result<Tracing> {
        let mut tracing = Tracing {
            process: self.spawn(arguments)?,
            instance: String::new(),
        };
        let prefix = format!("rftrace-{}-", tracing.process.0.id());
        wait_until("rftrace traces", || {
            let is_running = tracing.process.0.try_wait()?.is_none();
            ensure!(is_running, "rftrace {arguments} has ended");
            // The command may still have to load the module.
            let mut names = instances().unwrap_or_default().into_iter();
            let Some(name) = names.find(|name| name.starts_with(&prefix)) else {
                return Ok(false);
            };
            tracing.instance = name;
            let dir = tracing.dir();
            // Another command may remove a new instance, and this one then makes the next.
            let has_tracer = dir.read("current_tracer").is_ok_and(|name| name != "nop\n");
            Ok(has_tracer && dir.read("tracing_on")? == "1\n")
        })?;
        Ok(tracing)
    }

    /// `report --json` of the default file. It is read by its layout, since linking `serde_json`
    /// would make `==` on integers ambiguous in every other test.
    pub fn report(&self) -> Result<String> {
        Ok(self.ok("rftrace report --json")?.out)
    }

    /// Each function of the default file as `NAME CALLS` or `NAME [MODULE] CALLS`, sorted.
    pub fn calls(&self) -> Result<Vec<String>> {
        let report = self.report()?;
        ensure!(report.contains("\n  \"lost\": 0,"), "{report}");
        let column = |key: &str| {
            let start = format!("      \"{key}\": ");
            let values = report
                .lines()
                .filter_map(move |line| line.strip_prefix(&start));
            values.map(|value| value.trim_matches(['"', ',']))
        };
        let rows = column("name").zip(column("object")).zip(column("calls"));
        let mut rows = Vec::from_iter(rows.map(|((name, object), calls)| match object {
            "null" | "workload" => format!("{name} {calls}"),
            _ => format!("{name} [{object}] {calls}"),
        }));
        rows.sort();
        Ok(rows)
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        undo(fs::remove_dir_all(FOLDER).context(FOLDER));
    }
}

/// The names of all instances, sorted.
pub fn instances() -> Result<Vec<String>> {
    let entries = fs::read_dir(RFTRACE.path("instances"))?;
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into()));
    let mut names = Result::<Vec<String>>::from_iter(names)?;
    names.sort();
    Ok(names)
}

/// A user's own instance, which runs `call_graph` on the workload's functions.
pub fn start_profile(name: &str) -> Result<Instance> {
    let instance = Instance::create(name)?;
    instance.start("call_graph", FUNCTIONS)?;
    Ok(instance)
}

/// A command that is recording.
pub struct Tracing {
    pub process: Process,
    pub instance: String,
}

impl Tracing {
    /// The directory of its instance.
    pub fn dir(&self) -> Tracefs {
        RFTRACE.instance(&self.instance)
    }

    pub fn interrupt(self) -> Result<Ended> {
        self.process.signal(rustix::process::Signal::INT)?;
        self.wait()
    }

    pub fn wait(mut self) -> Result<Ended> {
        let (child, mut out, mut err) = (&mut self.process.0, String::new(), String::new());
        child
            .stdout
            .take()
            .context("no output")?
            .read_to_string(&mut out)?;
        child
            .stderr
            .take()
            .context("no errors")?
            .read_to_string(&mut err)?;
        Ok(Ended {
            status: child.wait()?.code(),
            out,
            err,
        })
    }
}
