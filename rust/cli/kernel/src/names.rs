// SPDX-License-Identifier: MIT OR Apache-2.0

//! Names and types for the functions that a trace has met.

use crate::{
    btf::Types,
    table::{Function, Table},
};
use anyhow::Result;
use rftrace_file::{Object, Space, Symbol};
use rftrace_format::{address::function_address, record::FunctionId};
use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs::{self, File},
    io::{BufRead, BufReader},
    time::{Duration, Instant},
};

/// How often an unknown address may cause the table to be read again.
const REREADING: Duration = Duration::from_secs(1);

pub(crate) struct Names {
    table: Table,
    read_at: Instant,
    types: Types,
    seen: BTreeSet<u64>,
    /// Those of `seen` that have not been looked up, or not been found.
    unnamed: Vec<u64>,
    /// The symbols that were handed out, by address and time of loading.
    told: HashSet<(u64, u64)>,
}

impl Names {
    pub(crate) fn load() -> Result<Self> {
        Ok(Self {
            table: Table::read()?,
            read_at: Instant::now(),
            types: Types::load(),
            seen: BTreeSet::new(),
            unnamed: Vec::new(),
            told: HashSet::new(),
        })
    }

    pub(crate) fn has_types(&self) -> bool {
        self.types.is_available()
    }

    pub(crate) fn meet(&mut self, functions: impl IntoIterator<Item = FunctionId>) {
        let addresses = functions.into_iter().map(function_address);
        self.unnamed
            .extend(addresses.filter(|&address| self.seen.insert(address)));
    }

    /// The symbols of the functions that were met since the last call, as far as they are known.
    pub(crate) fn news(&mut self) -> Result<Vec<Object>> {
        let is_unknown = |&address: &u64| self.table.at(address).next().is_none();
        if self.read_at.elapsed() > REREADING && self.unnamed.iter().any(is_unknown) {
            (self.table, self.read_at) = (Table::read()?, Instant::now());
        }
        Ok(self.describe())
    }

    /// What is left to tell, now that it is known which modules came and went.
    pub(crate) fn last_news(&mut self) -> Result<Vec<Object>> {
        self.table = Table::read()?;
        self.unnamed = self.seen.iter().copied().collect();
        Ok(self.describe())
    }

    fn describe(&mut self) -> Vec<Object> {
        let mut objects = BTreeMap::new();
        self.unnamed.retain(|&address| {
            let mut is_unknown = true;
            for Function {
                code,
                address,
                size,
                name,
            } in self.table.at(address)
            {
                is_unknown = false;
                // A module's init code shares its name and its time, and goes first.
                let pieces = self.table.codes.iter();
                let pieces =
                    pieces.filter(|other| other.since == code.since && other.module == code.module);
                let object = objects
                    .entry((&code.module, code.since))
                    .or_insert_with(|| Object {
                        space: Space::KERNEL,
                        name: code.module.clone(),
                        since: code.since,
                        until: pieces
                            .map(|piece| piece.until)
                            .try_fold(0, |last, until| Some(until?.max(last))),
                        ..Object::default()
                    });
                if self.told.insert((address, code.since)) {
                    // A module of this name that is loaded now may be another build.
                    let signature = object
                        .until
                        .is_none()
                        .then(|| self.types.signature(&code.module, name));
                    object.symbols.push(Symbol {
                        signature: signature.flatten(),
                        ..Symbol::new(address, size, name)
                    });
                }
            }
            is_unknown
        });
        objects.into_values().collect()
    }
}

/// What lets a reader match the kernel with a `vmlinux`.
pub(crate) fn kernel_identity() -> Object {
    Object {
        space: Space::KERNEL,
        build_id: build_id(&fs::read("/sys/kernel/notes").unwrap_or_default()).unwrap_or_default(),
        text_address: text_address(),
        ..Object::default()
    }
}

fn text_address() -> Option<u64> {
    let mut lines = BufReader::new(File::open("/proc/kallsyms").ok()?)
        .lines()
        .map_while(Result::ok);
    let line = lines.find(|line| line.ends_with(" _stext"))?;
    // `kptr_restrict` turns it into zeros.
    u64::from_str_radix(line.split(' ').next()?, 16)
        .ok()
        .filter(|&address| address != 0)
}

fn build_id(mut notes: &[u8]) -> Option<String> {
    const GNU_BUILD_ID: usize = 3;
    loop {
        let (header, rest) = notes.split_first_chunk::<12>()?;
        let [name_size, size, kind] =
            bytemuck::cast::<_, [u32; 3]>(*header).map(|field| field as usize);
        let (name, rest) = rest.split_at_checked(name_size.next_multiple_of(4))?;
        if name == b"GNU\0" && kind == GNU_BUILD_ID {
            return Some(
                rest.get(..size)?
                    .iter()
                    .fold(String::new(), |text, byte| text + &format!("{byte:02x}")),
            );
        }
        notes = rest.get(size.next_multiple_of(4)..)?;
    }
}
