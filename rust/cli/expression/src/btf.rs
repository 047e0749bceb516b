// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Types`] reads BTF, the kernel's description of its own types and of those of its modules.

mod convention;
mod ctype;
mod scope;
mod section;
#[cfg(test)]
mod tests;

pub(crate) use convention::Location;
pub(crate) use ctype::{CType, Integer, Member};
pub(crate) use scope::{Declaration, Prototype, Scope, Tag};

use rftrace_file::{Signature, Type};
use rftrace_format::architecture::Architecture;
use section::Section;
use std::{cell::OnceCell, collections::BTreeMap, fs, path::PathBuf};

/// Where the running kernel has a file for itself, and one for each module.
pub const DIRECTORY: &str = "/sys/kernel/btf";

const KERNEL_FILE: &str = "vmlinux";

/// The types of a kernel and its modules. A module's are read when they are first asked for.
pub struct Types {
    pub(crate) architecture: Architecture,
    directory: PathBuf,
    kernel: Option<Section>,
    modules: BTreeMap<String, OnceCell<Option<Section>>>,
}

/// Why the parameters of a function are unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Untyped {
    NoBtf,
    NoModuleBtf,
    NotDescribed,
    /// Static functions can share a name, and nothing tells them apart.
    Ambiguous,
    /// The compiler is free to change a clone's parameters, and to drop its result.
    Clone,
}

impl Types {
    /// The running kernel's. On one without BTF, no function has a signature.
    pub fn load() -> Self {
        Self::load_from(DIRECTORY.into(), Architecture::NATIVE)
    }

    /// No types, for a trace without values. The kernel's are megabytes to index.
    pub fn none() -> Self {
        Self::new(DIRECTORY.into(), Architecture::NATIVE, None)
    }

    /// The types in a copy of [`DIRECTORY`].
    pub fn load_from(directory: PathBuf, architecture: Architecture) -> Self {
        let bytes = fs::read(directory.join(KERNEL_FILE)).ok();
        let mut types = Self::new(directory, architecture, bytes);
        types.forget_modules();
        types
    }

    fn new(directory: PathBuf, architecture: Architecture, kernel: Option<Vec<u8>>) -> Self {
        Self {
            architecture,
            directory,
            kernel: kernel.and_then(|bytes| Section::parse(bytes, None)),
            modules: BTreeMap::new(),
        }
    }

    /// Whether the kernel has BTF.
    pub fn is_available(&self) -> bool {
        self.kernel.is_some()
    }

    /// Drops the modules' cached types, since a module that is loaded again may be another build.
    pub fn forget_modules(&mut self) {
        let files = fs::read_dir(&self.directory).into_iter().flatten();
        let names = files.filter_map(|file| file.ok()?.file_name().into_string().ok());
        let modules = names.filter(|name| name != KERNEL_FILE);
        self.modules = modules.map(|name| (name, OnceCell::new())).collect();
    }

    /// What a function takes in registers, and returns. `module` is empty for the kernel itself.
    pub fn signature(&mut self, module: &str, symbol: &str) -> Option<Signature> {
        if !module.is_empty() {
            // It may have been loaded since the directory was listed.
            self.modules.entry(module.into()).or_default();
        }
        let Some((original, _)) = symbol.split_once('.') else {
            return Some(self.prototype(module, symbol).ok()?.signature());
        };
        let result = self.prototype(module, original).ok()?.signature().result;
        (result == Type::Void).then(|| Signature {
            result,
            ..Signature::default()
        })
    }

    /// The value of an enum's constant, in the kernel or else in a module.
    pub fn enumerator(&self, name: &str) -> Option<i64> {
        let mut constants = self.scopes("").flat_map(Scope::constants);
        constants.find_map(|(it, value)| (it == name).then_some(value))
    }

    pub(crate) fn prototype(&self, module: &str, symbol: &str) -> Result<Prototype<'_>, Untyped> {
        let (scope, id) = self.prototype_id(module, symbol)?;
        let prototype = scope.prototype(id, self.architecture);
        prototype.ok_or(Untyped::NotDescribed)
    }

    /// Functions of one module with the same id have the same parameters, with the same names.
    pub(crate) fn prototype_id(
        &self,
        module: &str,
        symbol: &str,
    ) -> Result<(Scope<'_>, u32), Untyped> {
        let scope = self.scope(module)?;
        if symbol.contains('.') {
            return Err(Untyped::Clone);
        }
        let mut ids = scope.prototypes_of(symbol);
        let first = ids.next().ok_or(Untyped::NotDescribed)?;
        let prototype = |id| scope.prototype(id, self.architecture);
        if ids.any(|other| other != first && prototype(other) != prototype(first)) {
            return Err(Untyped::Ambiguous);
        }
        Ok((scope, first))
    }

    fn scope(&self, module: &str) -> Result<Scope<'_>, Untyped> {
        let kernel = self.kernel.as_ref().ok_or(Untyped::NoBtf)?;
        if module.is_empty() {
            return Ok(Scope::new(kernel, kernel));
        }
        let load = || Section::parse(fs::read(self.directory.join(module)).ok()?, Some(kernel));
        let own = (self.modules.get(module)).and_then(|cell| cell.get_or_init(load).as_ref());
        Ok(Scope::new(kernel, own.ok_or(Untyped::NoModuleBtf)?))
    }

    /// Where to look for a name in an expression on a function of `module`, the nearest first.
    pub(crate) fn scopes<'a>(&'a self, module: &str) -> impl Iterator<Item = Scope<'a>> + use<'a> {
        let own = self.scope(module).ok().filter(|_| !module.is_empty());
        let others = self.modules.keys().filter_map(|it| self.scope(it).ok());
        own.into_iter().chain(self.scope("").ok()).chain(others)
    }
}
