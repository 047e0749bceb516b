// SPDX-License-Identifier: MIT OR Apache-2.0

//! Writing an output file: the old one is replaced only once the new one is complete, and the new
//! one is no more public than the trace.

use anyhow::{anyhow, Context, Result};
use std::{
    env,
    fs::{self, File, Metadata, Permissions},
    io::{self, Write},
    iter,
    os::unix::fs::{fchown, MetadataExt, PermissionsExt},
    path::Path,
};

/// As many symbolic links as the kernel follows.
const MAX_LINKS: usize = 40;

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
    let context = || format!("cannot write {}", path.display());
    if let Some(file) = open_in_place(path) {
        // The error becomes text, so that a closed pipe is a failure here, unlike on standard
        // output.
        return write(&mut file.with_context(context)?).map_err(|error| anyhow!("{error:#}"));
    }
    let mode = fs::metadata(path).map_or(0o666, |old| old.mode());
    let mode = mode & allowed_mode(source);
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let mut temporary = tempfile::Builder::new()
        .prefix(".rftrace")
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(target.parent().unwrap_or(Path::new(".")))
        .map_err(|error| io::Error::from(error.kind()))
        .with_context(context)?;
    if let Some(source) = source.filter(|source| source.mode() & 0o004 == 0) {
        restrict_like(temporary.as_file(), source).with_context(context)?;
    }
    let result = write(temporary.as_file_mut())?;
    temporary.persist(&target).with_context(context)?;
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

/// Restricts `file` to those who can read `source`, which is not public.
fn restrict_like(file: &File, source: &Metadata) -> io::Result<()> {
    if env::var("SUDO_UID").is_ok_and(|id| id.parse() == Ok(source.uid())) {
        // Some file systems have no owners.
        let _ = fchown(file, Some(source.uid()), Some(source.gid()));
    }
    let own = file.metadata()?;
    if own.gid() != source.gid() && own.mode() & 0o070 != 0 {
        // Some file systems have no permissions.
        let _ = file.set_permissions(Permissions::from_mode(own.mode() & 0o700));
    }
    Ok(())
}
