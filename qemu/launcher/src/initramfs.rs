// SPDX-License-Identifier: MIT OR Apache-2.0

//! The guest's root file system: an uncompressed cpio archive in memory, so nothing is left to clean up.

use anyhow::{ensure, Context, Result};
use cpio::newc::{trailer, Builder, ModeFileType};
use rftrace_init::{DATA_DIR, OUT_DIR};
use rustix::fs::{memfd_create, MemfdFlags};
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// An archive under construction, in which everything belongs to root.
pub struct Initramfs {
    archive: File,
    names: HashSet<String>,
}

impl Initramfs {
    pub fn new() -> Result<Self> {
        let mut image = Self {
            archive: memfd_create("initramfs", MemfdFlags::CLOEXEC)?.into(),
            names: HashSet::new(),
        };
        for folder in ["/bin", "/etc", DATA_DIR, OUT_DIR] {
            image.append(folder, ModeFileType::Directory, 0o755, &[])?;
        }
        Ok(image)
    }

    pub fn write(&mut self, name: &str, content: &[u8]) -> Result<()> {
        self.append(name, ModeFileType::Regular, 0o644, content)
    }

    /// Copies a file or folder into `/data` under its own name.
    pub fn add_data(&mut self, source: &Path) -> Result<()> {
        // `.` and `..` have no name until they are resolved.
        let resolved = source.canonicalize()?;
        let name = source.file_name().or(resolved.file_name());
        let name = name.and_then(|name| name.to_str());
        let name = name.with_context(|| format!("{} has no UTF-8 name", source.display()))?;
        self.copy(&format!("{DATA_DIR}/{name}"), source)
    }

    /// Copies a file or folder. A link is followed if it is `source` itself, and kept if it lies below.
    pub fn copy(&mut self, name: &str, source: impl AsRef<Path>) -> Result<()> {
        let source = source.as_ref();
        let context = || format!("copying {}", source.display());
        let metadata = source.metadata().with_context(context)?;
        let mode = metadata.permissions().mode() & 0o7777;
        if !metadata.is_dir() {
            let content = fs::read(source).with_context(context)?;
            return self.append(name, ModeFileType::Regular, mode, &content);
        }
        self.append(name, ModeFileType::Directory, mode, &[])?;
        for entry in fs::read_dir(source).with_context(context)? {
            self.copy_entry(name, &entry?)?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<File> {
        Ok(trailer(self.archive)?)
    }

    fn copy_entry(&mut self, folder: &str, entry: &fs::DirEntry) -> Result<()> {
        let (path, kind) = (entry.path(), entry.file_type()?);
        let name = entry.file_name().into_string().ok();
        let name = name.with_context(|| format!("{} has no UTF-8 name", path.display()))?;
        let name = format!("{folder}/{name}");
        if kind.is_symlink() {
            let target = fs::read_link(path)?;
            return self.append(
                &name,
                ModeFileType::Symlink,
                0o777,
                target.as_os_str().as_bytes(),
            );
        }
        ensure!(
            kind.is_dir() || kind.is_file(),
            "{} is not a file, folder or link",
            path.display()
        );
        self.copy(&name, path)
    }

    fn append(&mut self, name: &str, kind: ModeFileType, mode: u32, content: &[u8]) -> Result<()> {
        ensure!(
            self.names.insert(name.into()),
            "the guest already has a {name}"
        );
        let size = content.len().try_into();
        let size = size.with_context(|| format!("{name} is too large"))?;
        let mut entry = Builder::new(name.trim_start_matches('/'))
            .mode(mode)
            .set_mode_file_type(kind)
            .write(&mut self.archive, size);
        entry.write_all(content)?;
        entry.finish()?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{Read, Seek};
    use std::os::unix::fs::symlink;

    fn entries(image: Initramfs) -> Vec<(String, u32, String)> {
        let mut archive = image.finish().unwrap();
        archive.rewind().unwrap();
        let mut entries = Vec::new();
        loop {
            let mut reader = cpio::NewcReader::new(archive).unwrap();
            if reader.entry().is_trailer() {
                return entries;
            }
            let mut content = String::new();
            reader.read_to_string(&mut content).unwrap();
            entries.push((reader.entry().name().into(), reader.entry().mode(), content));
            archive = reader.finish().unwrap();
        }
    }

    #[test]
    fn a_folder_keeps_its_name_modes_and_links() {
        let scratch = tempfile::tempdir().unwrap();
        let kit = scratch.path().join("kit");
        fs::create_dir_all(kit.join("inner")).unwrap();
        fs::write(kit.join("tool"), "text").unwrap();
        fs::set_permissions(kit.join("tool"), fs::Permissions::from_mode(0o750)).unwrap();
        symlink("tool", kit.join("alias")).unwrap();

        let mut image = Initramfs::new().unwrap();
        image.add_data(&kit.join("inner/..")).unwrap();
        let entries = entries(image);
        assert!(entries.contains(&("data/kit/tool".into(), 0o100750, "text".into())));
        assert!(entries.contains(&("data/kit/alias".into(), 0o120777, "tool".into())));
    }

    #[test]
    fn two_files_cannot_share_a_name() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut image = Initramfs::new().unwrap();
        image.add_data(file.path()).unwrap();
        let error = image.add_data(file.path()).unwrap_err();
        assert!(error.to_string().contains("already has"), "{error}");
    }
}
