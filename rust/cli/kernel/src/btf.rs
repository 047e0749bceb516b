// SPDX-License-Identifier: MIT OR Apache-2.0

//! Function signatures from the kernel's BTF, its description of its own types.

mod convention;
mod section;
#[cfg(test)]
mod tests;

use convention::{Registers, Value};
use rftrace_file::{Signature, Type};
use rftrace_format::architecture::Architecture;
use section::{Item, Kind, Section};
use std::{collections::HashMap, fs, path::PathBuf};

pub(crate) const DIRECTORY: &str = "/sys/kernel/btf";

/// More typedefs and qualifiers in a row than this are taken for a loop.
const MAX_ALIASES: usize = 32;
const INT_SIGNED: u32 = 1 << 24;
const INT_BOOL: u32 = 4 << 24;

/// The types of the kernel, and of each module that was asked about.
pub(crate) struct Types {
    architecture: Architecture,
    directory: PathBuf,
    kernel: Option<Section>,
    modules: HashMap<String, Option<Section>>,
}

impl Types {
    /// On a kernel without BTF, no function has a signature.
    pub(crate) fn load() -> Self {
        Self::load_from(DIRECTORY.into(), Architecture::NATIVE)
    }

    /// No types, for a trace without values. The kernel's are megabytes to index.
    pub(crate) fn none() -> Self {
        Self {
            architecture: Architecture::NATIVE,
            directory: DIRECTORY.into(),
            kernel: None,
            modules: HashMap::new(),
        }
    }

    fn load_from(directory: PathBuf, architecture: Architecture) -> Self {
        let kernel = fs::read(directory.join("vmlinux"))
            .ok()
            .and_then(|bytes| Section::parse(bytes, None));
        Self {
            architecture,
            directory,
            kernel,
            modules: HashMap::new(),
        }
    }

    pub(crate) fn is_available(&self) -> bool {
        self.kernel.is_some()
    }

    /// Drops the modules' cached types, since a module that is loaded again may be another build.
    pub(crate) fn forget_modules(&mut self) {
        self.modules.clear();
    }

    /// `module` is empty for the kernel itself.
    pub(crate) fn signature(&mut self, module: &str, symbol: &str) -> Option<Signature> {
        let kernel = self.kernel.as_ref()?;
        let own = match module {
            "" => kernel,
            _ => {
                let load =
                    || Section::parse(fs::read(self.directory.join(module)).ok()?, Some(kernel));
                self.modules
                    .entry(module.into())
                    .or_insert_with(load)
                    .as_ref()?
            }
        };
        let (name, is_clone) = symbol
            .split_once('.')
            .map_or((symbol, false), |(name, _)| (name, true));
        let scope = Scope { kernel, own };
        let mut signatures = own
            .prototypes_of(name, kernel)
            .map(|prototype| scope.signature(prototype, self.architecture));
        let first = signatures.next()??;
        // Static functions can share a name, and nothing tells them apart.
        if signatures.any(|other| other.as_ref() != Some(&first)) {
            return None;
        }
        if !is_clone {
            return Some(first);
        }
        // The compiler is free to change a clone's parameters, and to drop its result.
        (first.result == Type::Void).then(|| Signature {
            parameters: Vec::new(),
            ..first
        })
    }
}

/// A module's ids and names continue those of the kernel.
struct Scope<'a> {
    kernel: &'a Section,
    own: &'a Section,
}

impl Scope<'_> {
    fn item(&self, id: u32) -> Option<Item<'_>> {
        self.own.item(id).or_else(|| self.kernel.item(id))
    }

    fn name(&self, offset: u32) -> Option<String> {
        let name = self.own.name(offset).or_else(|| self.kernel.name(offset))?;
        Some(String::from_utf8_lossy(name).into())
    }

    fn signature(&self, prototype: u32, architecture: Architecture) -> Option<Signature> {
        let prototype = self
            .item(prototype)
            .filter(|item| item.kind == Kind::Prototype)?;
        let (result, result_size) = self.resolve(prototype.size_or_type)?;
        let mut registers = Registers::new(architecture, result_size);
        for [name, id] in prototype.members() {
            let (kind, size) = self.resolve(id)?;
            let is_aligned_to_16 = size == 16 && self.is_int128(id, MAX_ALIASES);
            registers.pass(
                self.name(name)?,
                Value {
                    kind,
                    size,
                    is_aligned_to_16,
                },
            );
        }
        Some(Signature {
            parameters: registers.into_parameters(),
            result,
        })
    }

    /// Whether a type of 16 bytes is a 128-bit integer, or holds one within so many `steps`.
    fn is_int128(&self, id: u32, steps: usize) -> bool {
        let (Some(item), Some(steps)) = (self.item(id), steps.checked_sub(1)) else {
            return false;
        };
        match item.kind {
            Kind::Int => item.size_or_type == 16,
            Kind::Alias => self.is_int128(item.size_or_type, steps),
            // Few levels are searched, since a damaged struct can hold itself.
            Kind::Aggregate if item.size_or_type == 16 => item
                .members()
                .any(|[_, member, _]| self.is_int128(member, steps / 4)),
            _ => false,
        }
    }

    /// A type without its aliases, and how many bytes of integer registers it fills.
    fn resolve(&self, mut id: u32) -> Option<(Type, u32)> {
        for _ in 0..MAX_ALIASES {
            if id == 0 {
                return Some((Type::Void, 0));
            }
            let item = self.item(id)?;
            let (size, bits) = (item.size_or_type, item.size_or_type.wrapping_mul(8) as u8);
            let kind = match item.kind {
                Kind::Alias => {
                    id = item.size_or_type;
                    continue;
                }
                Kind::Pointer => return Some((Type::Pointer, 8)),
                Kind::Float => return Some((Type::Struct, 0)),
                Kind::Int if size <= 8 => match item.members().next()? {
                    [encoding] if encoding & INT_BOOL != 0 => Type::Bool,
                    [encoding] if encoding & INT_SIGNED != 0 => Type::Signed { bits },
                    _ => Type::Unsigned { bits },
                },
                Kind::Enum | Kind::Enum64 if size <= 8 => Type::Enum {
                    bits,
                    values: self.values(&item)?,
                },
                Kind::Int | Kind::Aggregate => Type::Struct,
                _ => return None,
            };
            return Some((kind, size));
        }
        None
    }

    fn values(&self, item: &Item<'_>) -> Option<Vec<(String, i64)>> {
        let widen = |value: u32| {
            if item.is_signed {
                i64::from(value as i32)
            } else {
                i64::from(value)
            }
        };
        let values: Vec<_> = match item.kind {
            Kind::Enum => item
                .members()
                .map(|[name, value]| (name, widen(value)))
                .collect(),
            _ => item
                .members()
                .map(|[name, low, high]| (name, (i64::from(high) << 32) | i64::from(low)))
                .collect(),
        };
        values
            .into_iter()
            .map(|(name, value)| Some((self.name(name)?, value)))
            .collect()
    }
}
