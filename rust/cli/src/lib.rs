// SPDX-License-Identifier: MIT OR Apache-2.0

//! The subcommands of `rftrace`.

#[cfg(any(not(target_arch = "x86_64"), test))]
mod unsupported;

use anyhow::{Context, Result};
use clap::CommandFactory;
#[cfg(target_arch = "x86_64")]
use rftrace_user::Command as UserCommand;
use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};
#[cfg(not(target_arch = "x86_64"))]
use unsupported::Command as UserCommand;

const EXAMPLES: &str = "\
Examples:
  rftrace record -- ls /tmp                 record the kernel's calls under a command
  rftrace report                            see where the time went
  rftrace export --format svg -o ls.svg     draw it as a flame graph
  rftrace why -- mount /dev/sdb1 /mnt       find where an error comes from
  rftrace slow 5ms -p 1234                  catch a process's slow system calls
  rftrace run -- ./program                  trace a program built with gcc -pg

'rftrace COMMAND --help' has more. The module is loaded when it is needed, from the file that
RFTRACE_KO names, or else by modprobe.";

/// A function and call-graph tracer for Linux
#[derive(clap::Parser)]
#[command(name = "rftrace", version, after_help = EXAMPLES)]
pub enum Command {
    #[command(flatten)]
    Kernel(rftrace_kernel::Command),
    #[command(flatten)]
    User(Box<UserCommand>),
    #[command(flatten)]
    Read(Box<rftrace_read::Command>),

    /// Print a shell's script for completing this command
    #[command(after_help = "Example:\n  source <(rftrace completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },

    /// Write the manual pages
    #[command(after_help = "Example:\n  rftrace manual ~/.local/share/man/man1")]
    Manual {
        /// Where to put rftrace.1, and a page for each subcommand
        #[arg(value_hint = clap::ValueHint::DirPath)]
        folder: PathBuf,
    },
}

impl Command {
    /// Does what was asked.
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Kernel(command) => return command.run(),
            Self::User(command) => return command.run(),
            Self::Read(command) => return command.run(),
            Self::Completions { shell } => {
                // The generator would panic on a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "rftrace", &mut script);
                io::stdout().write_all(&script)?;
            }
            Self::Manual { folder } => fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(Self::command(), &folder))
                .with_context(|| format!("cannot write the manual in {}", folder.display()))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[test]
fn top_refuses_options_that_would_change_a_watched_instance() {
    use clap::{error::ErrorKind, Parser};

    let error = |options| {
        let line = format!("rftrace top --instance a {options}");
        Command::try_parse_from(line.split(' '))
            .err()
            .map(|error| error.kind())
    };
    assert_eq!(error("--json -d 1s -i 1s -s calls --rows 3"), None);
    for options in [
        "--raw-times",
        "--force",
        "-g f",
        "-l f",
        "-n f",
        "-N f",
        "-D 1",
        "--mute",
        "--promote",
        "-p 1",
        "--comm sh",
        "--cgroup /",
        "-a",
        "--wait",
        "-- true",
    ] {
        assert_eq!(
            error(options),
            Some(ErrorKind::ArgumentConflict),
            "{options}"
        );
    }
}

#[test]
fn every_subcommand_is_consistent_and_has_an_example() {
    Command::command().debug_assert();
    for command in Command::command().get_subcommands() {
        let help = command.clone().render_long_help().to_string();
        let (_, examples) = help.split_once("Example").unwrap_or_default();
        let example = format!("rftrace {}", command.get_name());
        assert!(examples.contains(&example), "{help}");
    }
}
