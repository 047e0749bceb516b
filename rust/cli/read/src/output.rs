// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where readers write: a terminal's pager, a file that is replaced only when it is whole, and a
//! spool for what must come out in another order than it is made.

use anyhow::{anyhow, Context, Result};
use std::{
    collections::BTreeMap,
    env,
    fs::{self, File, Metadata, Permissions},
    io::{self, BufWriter, IsTerminal, Write},
    iter,
    os::unix::fs::{fchown, FileExt, MetadataExt, PermissionsExt},
    path::Path,
    process::{Child, Command, Stdio},
};

const BUFFER_BYTES: usize = 1 << 16;
const SPOOL_BYTES: usize = 16 << 20;
/// As many symbolic links as the kernel follows.
const MAX_LINKS: usize = 40;

/// A buffered writer that keeps its first error for later, since a visitor has no way to return one.
pub(crate) struct Sink<'a> {
    out: BufWriter<&'a mut dyn Write>,
    error: Option<io::Error>,
}

impl<'a> Sink<'a> {
    pub(crate) fn new(out: &'a mut dyn Write) -> Self {
        Self {
            out: BufWriter::with_capacity(BUFFER_BYTES, out),
            error: None,
        }
    }

    pub(crate) fn put(&mut self, bytes: &[u8]) {
        if self.error.is_none() {
            self.error = self.out.write_all(bytes).err();
        }
    }

    /// Fails from the first error on.
    pub(crate) fn check(&self) -> io::Result<()> {
        self.error.as_ref().map_or(Ok(()), |error| Err(copy(error)))
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.check()?;
        self.out.flush()
    }
}

fn copy(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string())
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default)]
enum When {
    #[default]
    Auto,
    Always,
    Never,
}

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Terminal")]
pub(crate) struct Terminal {
    /// When to use colour; auto means on a terminal, unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value = "auto", alias = "colour")]
    color: When,
    /// Do not send the output to $PAGER or less
    #[arg(long)]
    no_pager: bool,
}

impl Terminal {
    pub(crate) fn has_colour(&self) -> bool {
        match self.color {
            When::Auto => wants_colour(),
            When::Always => true,
            When::Never => false,
        }
    }

    /// Has `write` write to the first that there is of `out`, a pager and standard output.
    pub(crate) fn page<T>(
        &self,
        out: Option<&mut dyn Write>,
        write: impl FnOnce(&mut dyn Write) -> Result<T>,
    ) -> Result<T> {
        if let Some(out) = out {
            return write(out);
        }
        let Some(mut pager) = self.start_pager() else {
            return write(&mut io::stdout().lock());
        };
        let result = write(&mut pager.stdin.take().context("the pager takes no input")?);
        pager.wait()?;
        result
    }

    fn start_pager(&self) -> Option<Child> {
        if self.no_pager || !is_capable_terminal() {
            return None;
        }
        let pager = env::var("PAGER").unwrap_or_else(|_| "less".into());
        let mut words = pager.split_whitespace();
        let mut command = Command::new(words.next()?);
        // Pass colours, chop long lines, and leave at once if all fits on the screen.
        command.env("LESS", env::var_os("LESS").unwrap_or_else(|| "FRSX".into()));
        command.args(words).stdin(Stdio::piped()).spawn().ok()
    }
}

/// Whether standard output should have colour, if no option says.
pub fn wants_colour() -> bool {
    is_capable_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

fn is_capable_terminal() -> bool {
    io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// Opens an output that must not be renamed: a device, a FIFO, or a name such as `/dev/stdout` for
/// a file that is open already. Gives `None` for any other.
pub fn open_in_place(path: &Path) -> Option<io::Result<File>> {
    let is_special = fs::metadata(path).is_ok_and(|it| !it.is_file());
    (is_special || is_descriptor(path))
        .then(|| File::options().write(true).append(!is_special).open(path))
}

fn is_descriptor(path: &Path) -> bool {
    let links = iter::successors(Some(path.to_owned()), |link| {
        Some(link.parent()?.join(fs::read_link(link).ok()?))
    });
    links.take(MAX_LINKS).any(|mut folder| {
        folder.pop();
        let folder = fs::canonicalize(&folder).unwrap_or(folder);
        folder.starts_with("/proc") && folder.ends_with("fd")
    })
}

/// Has `write` fill the file at `path`. If that fails, an old file stays as it was.
///
/// A trace can hold the kernel's addresses, so whoever cannot read `source` cannot read the file.
pub(crate) fn replace<T>(
    path: &Path,
    source: Option<&Metadata>,
    write: impl FnOnce(&mut dyn Write) -> Result<T>,
) -> Result<T> {
    let trouble = || format!("cannot write {}", path.display());
    if let Some(file) = open_in_place(path) {
        // Only the words are kept, because a closed pipe is a failure here, unlike on standard output.
        return write(&mut file.with_context(trouble)?).map_err(|error| anyhow!("{error:#}"));
    }
    let mode = fs::metadata(path).map_or(0o666, |old| old.mode());
    let mode = mode & allowed_mode(source);
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let mut draft = tempfile::Builder::new()
        .prefix(".rftrace")
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(target.parent().unwrap_or(Path::new(".")))
        .map_err(|error| io::Error::from(error.kind()))
        .with_context(trouble)?;
    if let Some(source) = source.filter(|source| source.mode() & 0o004 == 0) {
        share_like(draft.as_file(), source).with_context(trouble)?;
    }
    let result = write(draft.as_file_mut())?;
    draft.persist(&target).with_context(trouble)?;
    Ok(result)
}

/// The permissions that a file made from `source` may have.
fn allowed_mode(source: Option<&Metadata>) -> u32 {
    let mode = source.filter(|it| it.is_file()).map_or(0, Metadata::mode);
    match (mode & 0o040, mode & 0o004) {
        (0, 0) => 0o700,
        (_, 0) => 0o770,
        _ => 0o777,
    }
}

/// Leaves `file` to those who can read `source`, which is not public.
fn share_like(file: &File, source: &Metadata) -> io::Result<()> {
    if env::var("SUDO_UID").is_ok_and(|id| id.parse() == Ok(source.uid())) {
        // Some file systems have no owners.
        let _ = fchown(file, Some(source.uid()), Some(source.gid()));
    }
    let own = file.metadata()?;
    if own.gid() != source.gid() && own.mode() & 0o070 != 0 {
        // Nor do all have permissions.
        let _ = file.set_permissions(Permissions::from_mode(own.mode() & 0o700));
    }
    Ok(())
}

#[derive(Default)]
struct Part {
    /// The offset and the length of each piece in the file.
    spilled: Vec<(u64, usize)>,
    rest: Vec<u8>,
}

/// Collects numbered parts side by side, in a temporary file once they are large.
#[derive(Default)]
pub(crate) struct Spool {
    parts: BTreeMap<u64, Part>,
    held: usize,
    file: Option<File>,
    file_size: u64,
    error: Option<io::Error>,
}

impl Spool {
    pub(crate) fn put(&mut self, part: u64, bytes: &[u8]) {
        self.parts
            .entry(part)
            .or_default()
            .rest
            .extend_from_slice(bytes);
        self.held += bytes.len();
        if self.held > SPOOL_BYTES && self.error.is_none() {
            let explain = |error| io::Error::other(format!("temporary file: {error}; set TMPDIR"));
            self.error = self.spill().err().map(explain);
        }
    }

    pub(crate) fn check(&self) -> io::Result<()> {
        self.error.as_ref().map_or(Ok(()), |error| Err(copy(error)))
    }

    pub(crate) fn size(&self, part: u64) -> u64 {
        let size =
            |part: &Part| part.spilled.iter().map(|piece| piece.1).sum::<usize>() + part.rest.len();
        self.parts.get(&part).map_or(0, size) as u64
    }

    /// Writes the parts in the order of their numbers.
    pub(crate) fn drain(self, sink: &mut Sink) -> io::Result<()> {
        self.check()?;
        let mut buffer = Vec::new();
        for part in self.parts.values() {
            if let Some(file) = &self.file {
                for &(offset, length) in &part.spilled {
                    buffer.resize(length, 0);
                    file.read_exact_at(&mut buffer, offset)?;
                    sink.put(&buffer);
                    sink.check()?;
                }
            }
            sink.put(&part.rest);
        }
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        for part in self.parts.values_mut().filter(|part| !part.rest.is_empty()) {
            let bytes = std::mem::take(&mut part.rest);
            file.write_all(&bytes)?;
            part.spilled.push((self.file_size, bytes.len()));
            self.file_size += bytes.len() as u64;
        }
        self.held = 0;
        Ok(())
    }
}

#[test]
fn a_spool_keeps_its_parts_apart_through_its_file() {
    let (mut spool, mut out) = (Spool::default(), Vec::new());
    let large = vec![b'b'; SPOOL_BYTES];
    for (part, bytes) in [(1, &b"x"[..]), (0, b"a"), (0, &large), (1, b"y"), (0, b"c")] {
        spool.put(part, bytes);
    }
    assert!(spool.file.is_some());
    let mut sink = Sink::new(&mut out);
    spool.drain(&mut sink).unwrap();
    sink.finish().unwrap();
    assert!(out == [b"a", &large[..], b"cxy"].concat());
}
