// SPDX-License-Identifier: MIT OR Apache-2.0

//! The paths of source files as people write them, such as `fs/namei.c`, wherever the build ran.

use super::UnitRef;
use std::path::Path;

/// Every unit of the kernel or a module has some header from here.
const HEADERS: &str = "include/linux/";

/// What precedes the paths of the kernel's sources in a unit.
pub(super) fn source_root(unit: UnitRef) -> Option<String> {
    let count = unit.line_program.as_ref()?.header().file_names().len() as u64;
    let root = |index| {
        let path = as_compiled(unit, index)?;
        Some(path[..path.find(HEADERS)?].to_owned())
    };
    (0..=count).filter_map(root).min_by_key(String::len)
}

/// The unit's file of this index. It is relative to the kernel's `root`, or else to the folder of the
/// build, or else to the unit's own, or absolute if it lies in none. Before Linux 6.13 a module was
/// built in the kernel's folder.
pub(super) fn file(unit: UnitRef, index: u64, root: &str) -> Option<String> {
    let path = as_compiled(unit, index)?;
    let build = unit.comp_dir.map(|it| tidy(&it.to_string_lossy()) + "/");
    let own = unit
        .name
        .map(|it| tidy(&format!("{}/..", it.to_string_lossy())) + "/");
    let folders = [
        Some(root.into()),
        build,
        own.filter(|it| it.len() > 1 && it.starts_with('/')),
    ];
    let mut folders = folders.into_iter().flatten().filter(|it| !it.is_empty());
    let relative = folders.find_map(|folder| path.strip_prefix(&folder));
    Some(relative.unwrap_or(&path).into())
}

/// The unit's file of this index, from the folder of the build on.
pub(super) fn whole(unit: UnitRef, index: u64) -> Option<String> {
    let build = unit
        .comp_dir
        .map(|it| it.to_string_lossy())
        .unwrap_or_default();
    Some(
        Path::new(&*build)
            .join(as_compiled(unit, index)?)
            .to_string_lossy()
            .into(),
    )
}

fn as_compiled(unit: UnitRef, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let (file, text) = (header.file(index)?, |value| unit.attr_string(value).ok());
    let name = text(file.path_name())?.to_string_lossy();
    // Folder 0 is that of the build.
    if name.starts_with('/') || file.directory_index() == 0 {
        return Some(tidy(&name));
    }
    let folder = text(file.directory(header)?)?.to_string_lossy();
    Some(tidy(&format!("{folder}/{name}")))
}

/// The path without `.`, doubled slashes, and folders that `..` leaves again.
fn tidy(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !["", "."].contains(part)) {
        if part == ".." && parts.last().is_some_and(|&last| last != "..") {
            parts.pop();
        } else {
            parts.push(part);
        }
    }
    let top = if path.starts_with('/') { "/" } else { "" };
    top.to_owned() + &parts.join("/")
}

#[test]
fn a_tidy_path_has_no_detours() {
    assert_eq!(tidy("./fs//ext4/../namei.c"), "fs/namei.c");
    assert_eq!(tidy("../../a/./b/../c.h"), "../../a/c.h");
    assert_eq!(tidy("/src/linux/./include/x.h"), "/src/linux/include/x.h");
}
