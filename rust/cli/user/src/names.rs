// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reads the files that the runtime announces, answers with the filter's rules, and names the
//! sites that it has seen.

use crate::{
    binary::{read_plain_file, Binary, Function},
    filter::Filter,
    output::SPACE,
    shared,
};
use anyhow::{ensure, Result};
use rftrace_file::{CallSite, Note, Source, Symbol};
use rftrace_format::name;
use rftrace_kernel::say;
use rftrace_read::show::escaped;
use rftrace_session::{Boundary, Object, Place, Session, Site, OWN_WORK};
use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    fs,
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::atomic::Ordering::*,
};

const OWN_WORK_NAME: &str = "[rftrace]";
pub const ID_STEP: u64 = rftrace_session::ID_STEP as u64;

struct Code {
    path: PathBuf,
    binary: Option<Binary>,
}

pub struct Names<'a> {
    session: &'a Session,
    filter: &'a Filter,
    debug_dirs: &'a [PathBuf],
    code: HashMap<usize, Code>,
    /// All objects before this have been answered.
    first_unanswered: usize,
    boundary_count: usize,
    next_site: u32,
    /// Sites that had been handed out, but not filled in, when they were last looked at.
    unfilled: Vec<u32>,
    /// The patterns that match no function that has been called.
    pub unmatched: Vec<&'a String>,
}

impl<'a> Names<'a> {
    pub fn new(session: &'a Session, filter: &'a Filter, debug_dirs: &'a [PathBuf]) -> Self {
        session.boundaries[0].store(Boundary::new(0, filter.rule(None)).0, Relaxed);
        Self {
            session,
            filter,
            debug_dirs,
            code: HashMap::new(),
            first_unanswered: 0,
            boundary_count: 1,
            next_site: OWN_WORK + 1,
            unfilled: Vec::new(),
            unmatched: filter.patterns().collect(),
        }
    }

    /// Whether any instrumented function has been called.
    pub fn has_sites(&self) -> bool {
        self.session.site_count.load(Relaxed) > OWN_WORK + 1
    }

    /// Lets the threads go on that wait for an object to be read.
    pub fn answer(&mut self) -> Result<()> {
        let count = self.session.object_count.load(Relaxed) as usize;
        let objects = self.session.objects.iter().enumerate().take(count);
        for (index, object) in objects.skip(self.first_unanswered) {
            if object.state.load(Acquire) == Object::ASKED {
                let code = self.read(object);
                let needs_rules = self.filter.patterns().next().is_some();
                if let Some(binary) = code.binary.as_ref().filter(|_| needs_rules) {
                    self.publish_rules(object, binary)?;
                }
                self.code.insert(index, code);
                object.state.store(Object::ANSWERED, Release);
                shared::wake(&object.state);
            }
        }
        while self.code.contains_key(&self.first_unanswered) {
            self.first_unanswered += 1;
        }
        Ok(())
    }

    fn read(&self, object: &Object) -> Code {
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
        Code { path, binary }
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
    pub fn news(&mut self) -> Vec<Note> {
        let count = self.session.site_count.load(Relaxed);
        let count = count.clamp(self.next_site, self.session.sites.len() as u32);
        let mut pending = std::mem::take(&mut self.unfilled);
        pending.extend(std::mem::replace(&mut self.next_site, count)..count);

        let mut by_object = BTreeMap::<_, Vec<_>>::new();
        for index in pending {
            let site = &self.session.sites[index as usize];
            match Place(site.function.load(Acquire)) {
                Place(0) => self.unfilled.push(index),
                function => {
                    let symbol = self.symbol(index, function, site);
                    (self.unmatched).retain(|pattern| !name::matches(pattern, &symbol.name));
                    by_object.entry(function.object()).or_default().push(symbol);
                }
            }
        }
        let notes = by_object.into_iter().map(|(index, symbols)| {
            let code = index.and_then(|index| self.code.get(&index));
            let binary = code.and_then(|code| code.binary.as_ref());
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
        let code = index.and_then(|index| self.code.get(&index));
        code.map_or("[anonymous]".into(), |it| it.path.to_string_lossy().into())
    }

    /// The names of a function's object and of the function, as its symbols have them.
    pub fn of_function(&self, function: Place) -> (String, String) {
        (
            self.object_name(function.object()),
            self.spot(function, 0).name(),
        )
    }

    fn symbol(&self, index: u32, function: Place, site: &Site) -> Symbol {
        let spot = self.spot(function, 0);
        let [caller, tail_caller, hook] =
            [&site.caller, &site.tail_caller, &site.hook].map(|it| Place(it.load(Relaxed)));
        // A return address may be the first byte of the next line, or of the next function.
        let host = self.spot(hook, 1);
        let is_inlined = host.function.is_some() && host.base_name() != spot.base_name();
        let called_from = if tail_caller != Place(0) {
            CallSite {
                function: self.spot(tail_caller, 0).name(),
                source: None,
            }
        } else if is_inlined {
            CallSite {
                function: host.name(),
                source: None,
            }
        } else {
            let caller = self.spot(caller, 1);
            CallSite {
                function: caller.name(),
                source: caller.source(caller.address),
            }
        };
        let start = spot.function.map_or(spot.address, |it| it.addresses.start);
        Symbol {
            source: spot.source(start),
            called_from: Some(called_from),
            ..Symbol::new(u64::from(index) * ID_STEP, ID_STEP, spot.name())
        }
    }

    fn spot(&self, place: Place, back: u64) -> Spot<'_> {
        let code = place.object().and_then(|index| self.code.get(&index));
        let binary = code.and_then(|code| code.binary.as_ref());
        let offset = place.offset().saturating_sub(back);
        let address = binary.and_then(|it| it.address(offset)).unwrap_or(offset);
        Spot {
            path: code.map(|code| code.path.as_path()),
            binary,
            function: binary.and_then(|binary| binary.function_at(address)),
            address,
        }
    }
}

/// The name of what the runtime records of itself.
pub fn own_work() -> Note {
    let id = u64::from(OWN_WORK) * ID_STEP;
    Note::Object(rftrace_file::Object {
        space: SPACE,
        name: OWN_WORK_NAME.into(),
        symbols: vec![Symbol::new(id, ID_STEP, OWN_WORK_NAME)],
        ..Default::default()
    })
}

/// As much as is known of an instruction.
struct Spot<'a> {
    path: Option<&'a Path>,
    binary: Option<&'a Binary>,
    function: Option<&'a Function>,
    address: u64,
}

impl Spot<'_> {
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
