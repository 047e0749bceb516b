// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Symbolizer`] reads each ELF file that the runtime reports, answers with the filters' rules for
//! it, and names the call sites.

use crate::{
    binary::{read_plain_file, Binary, Function},
    filter::Filter,
    shared,
    stream_writer::SPACE,
};
use anyhow::{ensure, Result};
use rftrace_analysis::show::escaped;
use rftrace_file::{CallSite, Note, Source, Symbol};
use rftrace_format::name;
use rftrace_kernel::say;
use rftrace_session::{Boundary, CodeAddress, Object, Session, Site, RUNTIME_SITE};
use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    fs,
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::atomic::Ordering::*,
};

const RUNTIME_NAME: &str = "[rftrace]";
pub const ID_STEP: u64 = rftrace_session::ID_STEP as u64;

struct ObjectFile {
    path: PathBuf,
    binary: Option<Binary>,
}

pub struct Symbolizer<'a> {
    session: &'a Session,
    filter: &'a Filter,
    debug_dirs: &'a [PathBuf],
    files: HashMap<usize, ObjectFile>,
    /// All objects before this have been answered.
    first_unanswered: usize,
    boundary_count: usize,
    next_site: u32,
    /// Sites that had been handed out, but not filled in, when they were last looked at.
    unfilled: Vec<u32>,
    /// The patterns that match no function that has been called.
    pub unmatched: Vec<&'a String>,
}

impl<'a> Symbolizer<'a> {
    pub fn new(session: &'a Session, filter: &'a Filter, debug_dirs: &'a [PathBuf]) -> Self {
        session.boundaries[0].store(Boundary::new(0, filter.rule(None)).0, Relaxed);
        Self {
            session,
            filter,
            debug_dirs,
            files: HashMap::new(),
            first_unanswered: 0,
            boundary_count: 1,
            next_site: RUNTIME_SITE + 1,
            unfilled: Vec::new(),
            unmatched: filter.patterns().collect(),
        }
    }

    /// Whether any instrumented function has been called.
    pub fn has_sites(&self) -> bool {
        self.session.site_count.load(Relaxed) > RUNTIME_SITE + 1
    }

    /// Reads each new object, and wakes the thread that waits for that.
    pub fn answer_requests(&mut self) -> Result<()> {
        let count = self.session.object_count.load(Relaxed) as usize;
        let objects = self.session.objects.iter().enumerate().take(count);
        for (index, object) in objects.skip(self.first_unanswered) {
            if object.state.load(Acquire) == Object::ASKED {
                let file = self.read(object);
                let needs_rules = self.filter.patterns().next().is_some();
                if let Some(binary) = file.binary.as_ref().filter(|_| needs_rules) {
                    self.publish_rules(object, binary)?;
                }
                self.files.insert(index, file);
                object.state.store(Object::ANSWERED, Release);
                shared::wake(&object.state);
            }
        }
        while self.files.contains_key(&self.first_unanswered) {
            self.first_unanswered += 1;
        }
        Ok(())
    }

    fn read(&self, object: &Object) -> ObjectFile {
        let path = PathBuf::from(OsString::from_vec(object.path().collect()));
        // The process may have another root, and the file may have been deleted or replaced.
        let process = PathBuf::from(format!("/proc/{}", object.pid.load(Relaxed)));
        let rooted = process
            .join("root")
            .join(path.strip_prefix("/").unwrap_or(&path));
        let listed = ["fd", "map_files"].map(|folder| process.join(folder));
        let listed = listed.iter().flat_map(fs::read_dir).flatten().flatten();
        let listed = listed.map(|entry| entry.path());
        let listed = [process.join("exe")].into_iter().chain(listed);
        let listed = listed.filter(|link| fs::read_link(link).is_ok_and(|target| target == path));
        let inode = object.inode.load(Relaxed);
        let mut candidates = [path.clone(), rooted].into_iter().chain(listed);
        let found = candidates.find(|it| it.metadata().is_ok_and(|file| file.ino() == inode));
        // On some overlay file systems, the mapping has another inode than the path.
        let bytes = read_plain_file(found.as_ref().unwrap_or(&path));
        if bytes.is_none() {
            let path = path.to_string_lossy();
            let path = escaped(&path);
            say(format_args!(
                "warning: cannot read {path}, so its functions have no names"
            ));
        }
        let binary = bytes.and_then(|bytes| Binary::parse(bytes, &path, self.debug_dirs));
        ObjectFile { path, binary }
    }

    fn publish_rules(&mut self, object: &Object, binary: &Binary) -> Result<()> {
        let unnamed = self.filter.rule(None);
        let mut changes = BTreeMap::new();
        for function in &binary.functions {
            let rule = self.filter.rule(Some(&function.name()));
            if let Some(start) = binary
                .offset(function.addresses.start)
                .filter(|_| rule != unnamed)
            {
                let size = function.addresses.end - function.addresses.start;
                changes.insert(start, rule);
                changes.entry(start.saturating_add(size)).or_insert(unnamed);
            }
        }
        let free = &self.session.boundaries[self.boundary_count..];
        ensure!(
            changes.len() <= free.len(),
            "the filter names too many separate functions"
        );
        for (word, (&offset, &rule)) in free.iter().zip(&changes) {
            word.store(Boundary::new(offset, rule).0, Relaxed);
        }
        (object.first_boundary).store(self.boundary_count as u32, Relaxed);
        object.boundary_count.store(changes.len() as u32, Relaxed);
        self.boundary_count += changes.len();
        Ok(())
    }

    /// The symbols of the sites that are new since the last call.
    pub fn new_symbols(&mut self) -> Vec<Note> {
        let count = self.session.site_count.load(Relaxed);
        let count = count.clamp(self.next_site, self.session.sites.len() as u32);
        let mut pending = std::mem::take(&mut self.unfilled);
        pending.extend(std::mem::replace(&mut self.next_site, count)..count);

        let mut by_object = BTreeMap::<_, Vec<_>>::new();
        for index in pending {
            let site = &self.session.sites[index as usize];
            match CodeAddress(site.function.load(Acquire)) {
                CodeAddress(0) => self.unfilled.push(index),
                function => {
                    let symbol = self.symbol(index, function, site);
                    (self.unmatched).retain(|pattern| !name::matches(pattern, &symbol.name));
                    by_object.entry(function.object()).or_default().push(symbol);
                }
            }
        }
        let notes = by_object.into_iter().map(|(index, symbols)| {
            let file = index.and_then(|index| self.files.get(&index));
            let binary = file.and_then(|file| file.binary.as_ref());
            Note::Object(rftrace_file::Object {
                space: SPACE,
                name: self.object_name(index),
                build_id: binary.map(Binary::build_id).unwrap_or_default(),
                symbols,
                ..Default::default()
            })
        });
        notes.collect()
    }

    fn object_name(&self, index: Option<usize>) -> String {
        let file = index.and_then(|index| self.files.get(&index));
        file.map_or("[anonymous]".into(), |it| it.path.to_string_lossy().into())
    }

    /// The names of a function's object, and of the function.
    pub fn function_names(&self, function: CodeAddress) -> (String, String) {
        (
            self.object_name(function.object()),
            self.location(function, 0).name(),
        )
    }

    fn symbol(&self, index: u32, function: CodeAddress, site: &Site) -> Symbol {
        let location = self.location(function, 0);
        let [caller, tail_caller, hook] =
            [&site.caller, &site.tail_caller, &site.hook].map(|it| CodeAddress(it.load(Relaxed)));
        // A return address may be the first byte of the next line, or of the next function.
        let host = self.location(hook, 1);
        let is_inlined = host.function.is_some() && host.base_name() != location.base_name();
        let called_from = if tail_caller != CodeAddress(0) {
            CallSite {
                function: self.location(tail_caller, 0).name(),
                source: None,
            }
        } else if is_inlined {
            CallSite {
                function: host.name(),
                source: None,
            }
        } else {
            let caller = self.location(caller, 1);
            CallSite {
                function: caller.name(),
                source: caller.source(caller.address),
            }
        };
        let start = location
            .function
            .map_or(location.address, |it| it.addresses.start);
        Symbol {
            source: location.source(start),
            called_from: Some(called_from),
            ..Symbol::new(u64::from(index) * ID_STEP, ID_STEP, location.name())
        }
    }

    /// The instruction `back` bytes before an address.
    fn location(&self, at: CodeAddress, back: u64) -> Location<'_> {
        let file = at.object().and_then(|index| self.files.get(&index));
        let binary = file.and_then(|file| file.binary.as_ref());
        let offset = at.offset().saturating_sub(back);
        let address = binary.and_then(|it| it.address(offset)).unwrap_or(offset);
        Location {
            path: file.map(|file| file.path.as_path()),
            binary,
            function: binary.and_then(|binary| binary.function_at(address)),
            address,
        }
    }
}

/// The symbol under which the runtime records its own slow work.
pub fn runtime_symbol() -> Note {
    let id = u64::from(RUNTIME_SITE) * ID_STEP;
    Note::Object(rftrace_file::Object {
        space: SPACE,
        name: RUNTIME_NAME.into(),
        symbols: vec![Symbol::new(id, ID_STEP, RUNTIME_NAME)],
        ..Default::default()
    })
}

/// As much as is known of an instruction.
struct Location<'a> {
    path: Option<&'a Path>,
    binary: Option<&'a Binary>,
    function: Option<&'a Function>,
    address: u64,
}

impl Location<'_> {
    fn name(&self) -> String {
        match (self.function, self.path.and_then(Path::file_name)) {
            (Some(function), _) => function.name(),
            (None, Some(file)) => format!("{}+{:#x}", file.to_string_lossy(), self.address),
            (None, None) => format!("{:#x}", self.address),
        }
    }

    /// Without the suffix of a compiler's clone.
    fn base_name(&self) -> Option<&[u8]> {
        self.function?.mangled.split(|&byte| byte == b'.').next()
    }

    fn source(&self, address: u64) -> Option<Source> {
        self.binary?.source(address)
    }
}
