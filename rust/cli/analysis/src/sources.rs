// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Sources`] has the debug information of the kernel and the modules that a trace has run through,
//! and knows what is missing.

mod site;

pub use rftrace_debuginfo::LoadedFile;
pub(crate) use site::{call_site, Caller, ShownSite};

use crate::show::escaped;
use anyhow::{ensure, Context, Result};
use rftrace_debuginfo::{DebugFile, Search};
use rftrace_file::Object;
use rustc_hash::FxHashMap;
use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    rc::Rc,
};

/// How many modules without debug information are named.
const MAX_NAMED: usize = 3;

/// The debug information that the user has named.
#[derive(Clone, Debug, Default)]
pub struct DebugPaths {
    /// The traced kernel. Any other is an error.
    pub vmlinux: Option<PathBuf>,
    /// Files and folders to search first.
    pub others: Vec<PathBuf>,
}

impl DebugPaths {
    /// Whether nothing was named.
    pub fn is_empty(&self) -> bool {
        self.vmlinux.is_none() && self.others.is_empty()
    }
}

/// The files of one kernel. Each is looked for when an address first needs it.
pub struct Sources {
    /// Where to look.
    pub search: Search,
    /// The kernel's own object, without its symbols.
    kernel: Object,
    /// By the module's name and time of loading.
    loads: FxHashMap<(String, u64), Option<Rc<LoadedFile>>>,
    /// The modules that have none, and with an empty name the kernel.
    missing: BTreeSet<String>,
}

impl Sources {
    /// Opens the files in `paths`, for the `kernel` of this `release`.
    pub fn new(release: &str, kernel: &Object, paths: &DebugPaths) -> Result<Self> {
        let mut search = Search::new(release);
        (paths.others.iter()).try_for_each(|path| search.add(path))?;
        if let Some(path) = &paths.vmlinux {
            let file = open_vmlinux(path, kernel);
            let file = file.with_context(|| format!("cannot use {}", path.display()))?;
            search.add_as(&kernel.build_id, file);
        }
        Ok(Self {
            search,
            kernel: Object {
                build_id: kernel.build_id.clone(),
                text_address: kernel.text_address,
                debug_package: kernel.debug_package.clone(),
                ..Object::default()
            },
            loads: FxHashMap::default(),
            missing: BTreeSet::new(),
        })
    }

    /// Whether the kernel's own file is there. If not, [`Self::hint`] says so.
    pub fn has_kernel(&mut self) -> bool {
        let is_there = self.search.find("", &self.kernel.build_id).is_some();
        self.missing.extend((!is_there).then(String::new));
        is_there
    }

    /// The file of the `module` that was loaded at `since` with these `symbols`, or with an empty
    /// name the kernel's.
    pub fn load<'a>(
        &mut self,
        (module, since): (&str, u64),
        build_id: &str,
        symbols: impl Iterator<Item = (&'a str, u64)>,
    ) -> Option<Rc<LoadedFile>> {
        let load = self.loads.entry((module.into(), since)).or_insert_with(|| {
            let (build_id, start) = match module {
                "" => (&*self.kernel.build_id, self.kernel.text_address),
                _ => (build_id, None),
            };
            let symbols = start.map(|it| ("_stext", it)).into_iter().chain(symbols);
            // `--vmlinux` is taken on trust if the trace has no build id. Nothing else is.
            let is_known = module.is_empty() || !build_id.is_empty();
            let file = is_known
                .then(|| self.search.find_usable(module, build_id))
                .flatten();
            let file = file.map(|file| LoadedFile::new(file, symbols));
            let file = file.filter(LoadedFile::is_placed);
            self.missing.extend(file.is_none().then(|| module.into()));
            file.map(Rc::new)
        });
        load.clone()
    }

    /// One line on how to get the files that were looked for in vain. It is safe to print.
    pub fn hint(&self) -> Option<String> {
        let mut modules = self.missing.iter().map(String::as_str);
        let what = match modules.next()? {
            "" => "the kernel".into(),
            first => {
                let mut names = vec![first];
                names.extend(modules.by_ref().take(MAX_NAMED - 1));
                names.extend(modules.next().map(|_| "other modules"));
                names.join(", ")
            }
        };
        let cause = (self.search.refusal()).map_or(String::new(), |it| format!(" ({it})"));
        let advice = self.advice();
        Some(escaped(&format!("no files and lines for {what}{cause}; {advice}")).into())
    }

    /// How to get the kernel's debug information.
    pub(crate) fn advice(&self) -> String {
        match self.kernel.debug_package.as_deref() {
            None | Some("") => "name a build with CONFIG_DEBUG_INFO by --debug-info".into(),
            Some(package) => format!("install {package}, or name a file with --debug-info"),
        }
    }
}

fn open_vmlinux(path: &Path, kernel: &Object) -> Result<DebugFile> {
    let file = DebugFile::open(path)?;
    ensure!(
        kernel.build_id.is_empty() || kernel.build_id == file.build_id(),
        "it is another kernel: the traced one has the build id {:?}",
        kernel.build_id
    );
    Ok(file)
}
