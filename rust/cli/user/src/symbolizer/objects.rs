// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Objects`] reads each ELF file that the runtime reports, and answers with the rules for its
//! functions and with the imports to trace.

use super::Answers;
use crate::{
    binary::{Binary, Wanted},
    demangle::demangle,
    options::Run,
    shared,
};
use anyhow::Result;
use rftrace_analysis::show::escaped;
use rftrace_debuginfo::Content;
use rftrace_kernel::say;
use rftrace_session::{Boundary, Import, Object, Rule, Session, Verdict};
use std::{
    collections::{BTreeSet, HashMap},
    ffi::OsString,
    fs,
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::PathBuf,
    sync::atomic::Ordering::*,
};

pub struct ObjectFile {
    pub path: PathBuf,
    pub binary: Option<Binary>,
}

pub struct Objects<'a> {
    session: &'a Session,
    options: &'a Run,
    files: HashMap<usize, ObjectFile>,
    /// All before this have been answered.
    first_unanswered: usize,
    /// The library functions whose addresses are taken.
    pub pointed_to: BTreeSet<String>,
}

impl<'a> Objects<'a> {
    pub fn new(session: &'a Session, options: &'a Run) -> Self {
        Self {
            session,
            options,
            files: HashMap::new(),
            first_unanswered: 0,
            pointed_to: BTreeSet::new(),
        }
    }

    pub fn get(&self, index: Option<usize>) -> Option<&ObjectFile> {
        self.files.get(&index?)
    }

    /// Reads each new object, and wakes the thread that waits for that.
    pub fn answer(&mut self, answers: &mut Answers) -> Result<()> {
        let count = self.session.object_count.load(Relaxed) as usize;
        let objects = self.session.objects.iter().enumerate().take(count);
        for (index, object) in objects.skip(self.first_unanswered) {
            if object.state.load(Acquire) == Object::ASKED {
                let file = self.read(object);
                if let Some(binary) = &file.binary {
                    object.text_shift.store(binary.text_shift(), Relaxed);
                    let boundaries = self.boundaries(binary, answers.room());
                    answers.fill(&object.boundaries, &boundaries)?;
                    answers.fill(&object.imports, &self.imports(binary))?;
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
        let content = Content::read(found.as_ref().unwrap_or(&path)).ok();
        if content.is_none() {
            let path = path.to_string_lossy();
            let path = escaped(&path);
            say(format_args!(
                "warning: cannot read {path}, so its functions have no names"
            ));
        }
        let wanted = Wanted {
            is_program: object.is_program.load(Relaxed) != 0,
            imports: self.options.libcalls,
            values: self.options.records_values(),
            debug_dirs: &self.options.debug_dir,
        };
        let binary = content.and_then(|content| Binary::parse(content, &path, wanted));
        ObjectFile { path, binary }
    }

    /// Where the rule changes. Given ample `room`, also where each function begins, which helps the
    /// runtime to tell a large frame from another stack.
    fn boundaries(&self, binary: &Binary, room: usize) -> Vec<u64> {
        let marks_all = binary.is_traced() && binary.functions.len() < room / 8;
        let filter = &self.options.filter;
        let has_patterns = filter.patterns().next().is_some();
        let named = binary
            .functions
            .iter()
            .filter(|_| has_patterns || marks_all)
            .map(|it| &it.addresses);
        let ranges = named.chain(binary.unusual_frames.iter().map(|it| &it.0));
        let addresses = BTreeSet::from_iter(ranges.flat_map(|it| [it.start, it.end]));
        let mut previous = filter.rule(None);
        let changes = addresses.into_iter().filter_map(|address| {
            let function = binary.function_at(address);
            let name = function.filter(|_| has_patterns).map(|it| it.name());
            let rule = Rule {
                frame: binary.frame_use(address),
                ..filter.rule(name)
            };
            // The end of a segment's last function is the end of the segment.
            let offset = binary
                .offset(address)
                .or_else(|| Some(binary.offset(address.checked_sub(1)?)? + 1))?;
            let is_start = marks_all && function.is_some_and(|it| it.addresses.start == address);
            (std::mem::replace(&mut previous, rule) != rule || is_start)
                .then(|| Boundary::new(offset, rule).0)
        });
        changes.collect()
    }

    fn imports(&mut self, binary: &Binary) -> Vec<u64> {
        let mut words = Vec::new();
        for import in &binary.imports {
            let name = demangle(import.symbol);
            let rule = self.options.filter.rule(Some(&name));
            let is_wanted = rule.verdict != Verdict::Ignored || rule.is_trigger;
            let Some(offset) = binary.offset(import.slot).filter(|_| is_wanted) else {
                continue;
            };
            self.pointed_to
                .extend(import.calls.is_some().then_some(name));
            if !import.calls.as_ref().is_some_and(Vec::is_empty) {
                let calls = import.calls.as_deref().unwrap_or_default();
                let relocation = import.relocation.unwrap_or(0);
                words.extend(
                    Import {
                        slot: import.slot,
                        offset,
                        relocation,
                        calls: calls.len() as u64,
                    }
                    .encode(),
                );
                words.extend(calls);
            }
        }
        words
    }
}
