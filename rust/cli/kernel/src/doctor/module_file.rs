// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`ModuleFile`] is what a `.ko` file says about itself.

use anyhow::{anyhow, ensure, Context, Result};
use object::{Architecture, Object, ObjectSection};
use rftrace_debuginfo::{is_compressed, Content};
use std::path::Path;

/// `MODULE_SIG_STRING` in `include/linux/module_signature.h`.
pub(super) const SIGNATURE_MARKER: &[u8] = b"~Module signature appended~\n";

pub(super) struct ModuleFile {
    /// The release of the kernel that it was built for.
    pub(super) release: String,
    /// As `uname -m` would print it.
    pub(super) architecture: &'static str,
    /// rftrace's version. Empty in modules that are older than the field.
    pub(super) version: String,
    pub(super) is_signed: bool,
    pub(super) is_compressed: bool,
}

impl ModuleFile {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let content = Content::read(path)?;
        let elf = object::File::parse(&*content).map_err(|_| anyhow!("it is no module"))?;
        let section = elf.section_by_name(".modinfo").context("it is no module")?;
        let info = String::from_utf8_lossy(section.data()?);
        let field = |name: &str| {
            let mut entries = info.split('\0');
            let value = entries.find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
            value.unwrap_or_default()
        };
        ensure!(field("name") == "rftrace", "it is another module");
        let release = field("vermagic").split(' ').next().unwrap_or_default();
        Ok(Self {
            release: release.into(),
            architecture: match elf.architecture() {
                Architecture::X86_64 => "x86_64",
                Architecture::Aarch64 => "aarch64",
                _ => "another architecture",
            },
            version: field("version").into(),
            is_signed: content.ends_with(SIGNATURE_MARKER),
            is_compressed: is_compressed(path),
        })
    }
}
