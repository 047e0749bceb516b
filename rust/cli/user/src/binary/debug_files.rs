// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the files that hold a program's debug information apart from it, where gdb does.

use super::Elf;
use object::Object;
use rftrace_debuginfo::{build_id, build_id_text, Content};
use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// A file's bytes are kept until the recorder exits: the program may replace the file itself.
pub fn parse(content: Content) -> Option<Elf> {
    Elf::parse(&**Box::leak(Box::new(content))).ok()
}

fn folders(given: &[PathBuf]) -> impl Iterator<Item = &Path> + Clone {
    given
        .iter()
        .map(PathBuf::as_path)
        .chain([Path::new(SYSTEM_FOLDER)])
}

/// The first file with this build id: in a folder's `.build-id`, or else among `others`.
fn by_build_id(id: &str, given: &[PathBuf], others: Vec<PathBuf>) -> Option<(PathBuf, Elf)> {
    let (head, rest) = id.split_at_checked(2)?;
    let paths = folders(given).map(|it| it.join(format!(".build-id/{head}/{rest}.debug")));
    let mut found = paths
        .chain(others)
        .filter_map(|path| Some((path.clone(), parse(Content::read(&path).ok()?)?)));
    found.find(|(_, elf)| build_id(elf) == id)
}

/// By build id, and then by the name and the checksum in `.gnu_debuglink`.
pub fn separate(elf: &Elf, path: &Path, given: &[PathBuf]) -> Option<(PathBuf, Elf)> {
    by_build_id(&build_id(elf), given, Vec::new()).or_else(|| {
        let (name, checksum) = elf.gnu_debuglink().ok()??;
        let home = path.parent()?;
        let relative = home.strip_prefix("/").ok()?;
        let elsewhere = folders(given).flat_map(|it| [it.join(relative), it.into()]);
        let paths = [home.into(), home.join(".debug")]
            .into_iter()
            .chain(elsewhere);
        let paths = paths.map(|it| it.join(OsStr::from_bytes(name)));
        let mut found = paths.filter_map(|path| Some((Content::read(&path).ok()?, path)));
        let (content, path) = found.find(|(content, _)| crc32fast::hash(content) == checksum)?;
        Some((path, parse(content)?))
    })
}

/// The file in which `dwz` has put what the one at `path` shares with others.
pub fn shared(elf: &Elf, path: &Path, given: &[PathBuf]) -> Option<Elf> {
    let (name, id) = elf.gnu_debugaltlink().ok()??;
    let named = path
        .canonicalize()
        .ok()?
        .parent()?
        .join(OsStr::from_bytes(name));
    Some(by_build_id(&build_id_text(id), given, vec![named])?.1)
}
