// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Search`] finds the [`DebugFile`] with a build id, where distributions and builds put it.

use crate::{elf::Refusal, is_compressed, DebugFile};
use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use std::{
    cell::OnceCell,
    fs,
    path::{Path, PathBuf},
    rc::Rc,
};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// How many levels of folders are searched for modules.
const MAX_DEPTH: u32 = 16;

/// The places to look in for one kernel, and the files that have been opened.
#[derive(Default)]
pub struct Search {
    /// As `uname -r` prints it.
    release: String,
    /// The user's folders.
    folders: Vec<PathBuf>,
    /// Modules' files that may or may not be the right ones.
    guesses: Vec<PathBuf>,
    /// By build id.
    files: FxHashMap<String, Option<Rc<DebugFile>>>,
    /// The files that the user has named and no search has asked for.
    unused: Vec<Rc<DebugFile>>,
    /// By the module's name.
    modules: OnceCell<FxHashMap<String, Vec<PathBuf>>>,
    /// Why the first file in a right place was passed over.
    refusal: Option<String>,
}

impl Search {
    /// A search for the files of the kernel with this `release`.
    pub fn new(release: &str) -> Self {
        Self {
            // It comes from a trace file, and goes into paths.
            release: release.replace('/', "_"),
            ..Self::default()
        }
    }

    /// Adds a file that has debug information, or a folder that holds such files.
    pub fn add(&mut self, path: &Path) -> Result<()> {
        if path.is_dir() {
            self.folders.push(path.into());
            return Ok(());
        }
        let file = DebugFile::open(path);
        let file = file.with_context(|| format!("cannot use {}", path.display()))?;
        self.add_as(&file.build_id(), file);
        Ok(())
    }

    /// Takes `file` for the one with this build id.
    pub fn add_as(&mut self, build_id: &str, file: DebugFile) {
        let file = Rc::new(file);
        self.unused.push(file.clone());
        self.files.insert(build_id.into(), Some(file));
    }

    /// Considers a word of a command line, which may be a module's file. Call it before any search.
    pub fn guess(&mut self, word: &str) {
        self.guesses.push(word.into());
    }

    /// The file of the `module`, or with an empty name the kernel's, that has this build id.
    pub fn find(&mut self, module: &str, build_id: &str) -> Option<Rc<DebugFile>> {
        if !self.files.contains_key(build_id) {
            let candidates = self.candidates(module, build_id);
            let file = candidates.iter().find_map(|it| self.open(it, build_id));
            self.files.insert(build_id.into(), file.map(Rc::new));
        }
        let file = self.files[build_id].clone()?;
        self.unused.retain(|other| !Rc::ptr_eq(other, &file));
        Some(file)
    }

    /// [`Self::find`], for a file whose debug information parses.
    pub fn find_usable(&mut self, module: &str, build_id: &str) -> Option<Rc<DebugFile>> {
        let file = self.find(module, build_id)?;
        if let Err(error) = file.dwarf() {
            self.refuse(&file.path, &format!("is damaged ({error:#})"));
            return None;
        }
        Some(file)
    }

    /// Whether a file of this module's name may have debug information. It decompresses nothing.
    pub fn may_have(&self, module: &str) -> bool {
        let paths = self.modules().get(&module.replace('-', "_"));
        (paths.into_iter().flatten()).any(|path| is_compressed(path) || DebugFile::has_dwarf(path))
    }

    /// Why a file that seemed to be the right one was passed over, as a clause.
    pub fn refusal(&self) -> Option<String> {
        let unused = self.unused.first();
        let unused = unused.map(|it| format!("{} is of no build that ran", it.path.display()));
        self.refusal.clone().or(unused)
    }

    fn open(&mut self, path: &Path, build_id: &str) -> Option<DebugFile> {
        match path
            .exists()
            .then(|| DebugFile::open_build(path, build_id))?
        {
            Ok(file) => return file,
            Err(Refusal::OtherBuild) => self.refuse(path, "is of another build"),
            Err(Refusal::Unusable(error)) => {
                self.refuse(path, &format!("is of no use ({error:#})"))
            }
        }
        None
    }

    fn refuse(&mut self, path: &Path, reason: &str) {
        (self.refusal).get_or_insert_with(|| format!("{} {reason}", path.display()));
    }

    fn candidates(&self, module: &str, build_id: &str) -> Vec<PathBuf> {
        let is_id = build_id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let Some((head, tail)) = build_id.split_at_checked(2).filter(|_| is_id) else {
            return Vec::new();
        };
        let release = &self.release;
        let (mut names, mut elsewhere) = (vec![format!(".build-id/{head}/{tail}.debug")], vec![]);
        if module.is_empty() {
            names.extend([
                "vmlinux".into(),
                format!("boot/vmlinux-{release}"),
                format!("boot/vmlinux-{release}.debug"),
                format!("lib/modules/{release}/vmlinux"),
                format!("usr/lib/modules/{release}/vmlinux.debug"),
            ]);
            elsewhere.extend([
                format!("/lib/modules/{release}/build/vmlinux").into(),
                format!("/boot/vmlinux-{release}").into(),
                "./vmlinux".into(),
            ]);
        } else if let Some(paths) = self.modules().get(module) {
            elsewhere.clone_from(paths);
        }
        let folders = self.folders.iter().map(PathBuf::as_path);
        let folders = folders.chain([Path::new(SYSTEM_FOLDER)]);
        let in_folders = folders.flat_map(|folder| names.iter().map(|name| folder.join(name)));
        in_folders.chain(elsewhere).collect()
    }

    fn modules(&self) -> &FxHashMap<String, Vec<PathBuf>> {
        self.modules.get_or_init(|| {
            let (mut paths, release) = (self.guesses.clone(), &self.release);
            (self.folders.iter()).for_each(|folder| list_modules(folder, MAX_DEPTH, &mut paths));
            list_modules(Path::new("."), 0, &mut paths);
            for prefix in ["lib", "usr/lib"] {
                let folder = format!("{SYSTEM_FOLDER}/{prefix}/modules/{release}");
                list_modules(Path::new(&folder), MAX_DEPTH, &mut paths);
            }
            let (top, mut installed) = (PathBuf::from(format!("/lib/modules/{release}")), vec![]);
            list_modules(&top, MAX_DEPTH, &mut installed);
            // Installing strips a module, but its original lies at the same path of the build.
            paths.extend(installed.iter().filter_map(|path| {
                let built = top
                    .join("build")
                    .join(path.strip_prefix(top.join("kernel")).ok()?);
                Some(built.with_file_name(format!("{}.ko", stem(path)?)))
            }));
            let mut modules = FxHashMap::<_, Vec<_>>::default();
            for path in paths.into_iter().chain(installed) {
                if let Some(name) = stem(&path).map(|stem| stem.replace('-', "_")) {
                    modules.entry(name).or_default().push(path);
                }
            }
            modules
        })
    }
}

/// What precedes `.ko` in the name of a module's file.
fn stem(path: &Path) -> Option<&str> {
    let (stem, rest) = path.file_name()?.to_str()?.rsplit_once(".ko")?;
    let is_module = [
        "",
        ".xz",
        ".zst",
        ".gz",
        ".debug",
        ".xz.debug",
        ".zst.debug",
    ]
    .contains(&rest);
    is_module.then_some(stem)
}

/// Adds the modules in a folder and `depth` levels below it. It follows no link to a folder.
fn list_modules(folder: &Path, depth: u32, paths: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            paths.extend(stem(&path).is_some().then_some(path));
        } else if depth > 0 {
            list_modules(&path, depth - 1, paths);
        }
    }
}
