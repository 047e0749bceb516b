// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace record`.

use crate::{
    say,
    target::{Run, Target},
    trace_file::CANNOT_WRITE,
    Options, Recording, Totals,
};
use anyhow::{anyhow, Context, Result};
use rftrace_file::{Note, Writer};
use std::{
    env,
    fs::{self, File},
    io::{self, IsTerminal, Write},
    os::unix::fs::{fchown, OpenOptionsExt},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

const PROGRESS_PERIOD: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rftrace record -- ls /tmp                    every kernel call under a command
  rftrace record -g vfs_read --args -- cat f   only reads, with arguments and results
  rftrace record -l 'ext4_*' -p 1234 -d 5s     some functions of a running process
  rftrace record -a -t 1ms -d 10s              the slow calls of the whole machine
  rftrace record --mute -- make                without the hot, tiny functions, once found
  rftrace record -e skb:kfree_skb -- ping h    with each dropped packet, and its reason
Then: rftrace report, rftrace replay or rftrace export.")]
pub struct Record {
    /// The file to write. One that is there is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "rftrace.data")]
    output: PathBuf,

    /// Record the callers' stack at each outermost traced call
    #[arg(long)]
    stack: bool,

    #[command(flatten)]
    options: Options,

    #[command(flatten)]
    target: Target,
}

impl Record {
    pub(crate) fn run(self) -> Result<ExitCode> {
        self.target.require()?;
        self.target.supervise(|run| match self.record(run) {
            // A trace that was not written is a failure, unlike text that was not read.
            Err(error) if crate::is_closed_pipe(&error) => Err(anyhow!("{error:#}")),
            other => other,
        })
    }

    fn record(&self, run: &mut Run) -> Result<()> {
        let mut recording = Recording::prepare(&self.options)?;
        recording
            .instance
            .dir()
            .write("options/funcgraph-earlier", "1")?;
        if self.stack {
            recording
                .instance
                .dir()
                .write("options/funcgraph-stack", "1")?;
        }
        run.select(&recording.instance)?;
        let mut writer = Writer::new(create_trace_file(&self.output)?).context(CANNOT_WRITE)?;
        let mut description = recording.description(self.target.command_line())?;
        writer
            .note(&Note::Recording(description.clone()))
            .context(CANNOT_WRITE)?;

        run.start(&recording.instance)?;
        run.announce();
        // A command has the terminal to itself.
        let shows_progress = !run.has_command() && io::stderr().is_terminal();
        let mut next_progress = PROGRESS_PERIOD;
        while run.tick()? {
            recording.drain(&mut writer)?;
            if shows_progress && run.elapsed() > next_progress {
                next_progress = run.elapsed() + PROGRESS_PERIOD;
                let (seconds, size) = (run.elapsed().as_secs(), megabytes(writer.size()));
                let _ = write!(
                    io::stderr(),
                    "{seconds} s: {}, {size}\x1b[K\r",
                    Totals::read(recording.instance.dir())?
                );
            }
        }
        run.stop(&recording.instance)?;
        let totals = recording.finish(&mut writer)?;
        description.exit_status = run.exit_status();
        writer
            .note(&Note::Recording(description))
            .context(CANNOT_WRITE)?;
        let (_, size) = writer.finish().context(CANNOT_WRITE)?;
        if shows_progress {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
        say(format_args!(
            "{totals}, {} in {}",
            megabytes(size),
            self.output.display()
        ));
        let (tiers, count) = (&self.options.tiers, totals.tier_changes);
        if tiers.mute {
            say(format_args!("functions muted: {count}"));
        } else if tiers.promote {
            say(format_args!(
                "functions promoted: {count}; no others are in the trace"
            ));
        }
        totals.warn();
        Ok(())
    }
}

/// A file's size, for people.
pub fn megabytes(bytes: u64) -> String {
    match bytes {
        ..1_000_000 => format!("{:.1} kB", bytes as f64 / 1e3),
        _ => format!("{:.1} MB", bytes as f64 / 1e6),
    }
}

/// Creates a file for a trace of the kernel, and keeps an older one as `.old`. A trace shows the
/// kernel's addresses, so only its owner can read it; under `sudo` that is whoever ran `sudo`.
pub fn create_trace_file(path: &Path) -> Result<File> {
    let create = || {
        if let Some(file) = rftrace_read::open_in_place(path) {
            return file;
        }
        match fs::symlink_metadata(path) {
            Ok(old) if old.len() == 0 => fs::remove_file(path)?,
            Ok(_) => {
                let mut kept = path.as_os_str().to_owned();
                kept.push(".old");
                fs::rename(path, kept)?;
            }
            Err(_) => {}
        }
        let file = File::options()
            .write(true)
            .mode(0o600)
            .create_new(true)
            .open(path)?;
        let id = |name| env::var(name).ok()?.parse().ok();
        // Some file systems have no owners.
        let _ = fchown(&file, id("SUDO_UID"), id("SUDO_GID"));
        Ok(file)
    };
    create().with_context(|| format!("cannot create {}", path.display()))
}

#[test]
fn only_devices_and_open_files_are_written_in_place() {
    use std::os::{fd::AsRawFd, unix::fs::symlink};

    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let text = |name| fs::read_to_string(path(name)).unwrap();
    fs::write(path("target"), "old").unwrap();
    let open = File::open(path("target")).unwrap();
    let write_through = |name, target: &str| {
        symlink(target, path(name)).unwrap();
        let mut file = create_trace_file(&path(name)).unwrap();
        file.write_all(b"new").unwrap();
        path(name).is_symlink()
    };
    assert!(!write_through("link", "target"));
    assert_eq!(
        ["link", "link.old", "target"].map(text),
        ["new", "old", "old"]
    );
    assert!(write_through("device", "/dev/null"));
    assert!(write_through(
        "open",
        &format!("/dev/fd/{}", open.as_raw_fd())
    ));
    assert_eq!(text("target"), "oldnew");
}
