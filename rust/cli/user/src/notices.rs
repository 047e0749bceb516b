// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Notices`] gathers what the processes have said of programs and libraries that are not traced.

use rftrace_analysis::show::escaped;
use rftrace_session::{
    executable::{self, Executable, Obstacle, MIN_ADDRESS_SPACE},
    NoticeKind, Session, LINK_ARROW,
};
use rustix::process::{getgid, getrlimit, getuid, Resource};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ffi::{CStr, OsStr},
    fs::File,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

/// How many bytes of a program's name the kernel keeps.
const NAME_BYTES: usize = 15;

#[derive(Default)]
pub struct Notices {
    /// By path: what keeps the runtime out, and how often the program was executed.
    obstacles: BTreeMap<Vec<u8>, (Option<Obstacle>, i64)>,
    /// By name: how often the runtime has started.
    attached: HashMap<Vec<u8>, u64>,
    libraries: BTreeSet<String>,
}

impl Notices {
    pub fn add(&mut self, kind: NoticeKind, text: Vec<u8>) {
        match kind {
            NoticeKind::Attached => *self.attached.entry(text).or_default() += 1,
            NoticeKind::Untraceable(obstacle) => {
                let entry = self.obstacles.entry(text).or_default();
                *entry = (Some(obstacle), entry.1 + 1);
            }
            NoticeKind::NotExecuted => self.obstacles.entry(text).or_default().1 -= 1,
            NoticeKind::ConstructorsMissed => {
                self.libraries.insert(format!(
                    "the constructors of {} were not traced: it was loaded into a new namespace",
                    shown(&text)
                ));
            }
            NoticeKind::Unpatchable => {
                self.libraries.insert(format!(
                    "some calls were not traced: the tables of {} could not be changed",
                    shown(&text)
                ));
            }
        }
    }

    pub fn collect(&mut self, session: &Session) {
        for (kind, text) in session.notices.iter().filter_map(|it| it.take()) {
            self.add(kind, text);
        }
    }

    /// `execs` says how often the kernel has seen a program of each name start.
    pub fn warnings(mut self, mut execs: HashMap<Vec<u8>, u64>) -> Vec<String> {
        let mut warnings = Vec::new();
        for (name, attached) in &self.attached {
            execs
                .entry(name.clone())
                .and_modify(|it| *it = it.saturating_sub(*attached));
        }
        for (path, &(obstacle, count)) in &self.obstacles {
            let is_known =
                |name: &&[u8]| self.attached.contains_key(*name) || execs.contains_key(*name);
            let name = process_names(path).find(is_known).unwrap_or_default();
            let mut count = count.max(0) as u64;
            // A static program may have the runtime in it.
            if let Some(attached) = self
                .attached
                .get_mut(name)
                .filter(|_| obstacle == Some(Obstacle::Static))
            {
                (count, *attached) = (
                    count.saturating_sub(*attached),
                    attached.saturating_sub(count),
                );
            }
            execs
                .entry(name.into())
                .and_modify(|it| *it = it.saturating_sub(count));
            let obstacle = obstacle.filter(|_| count > 0);
            warnings.extend(
                obstacle.map(|it| format!("{} was not traced: {}", shown(path), cause(it))),
            );
        }
        let unexplained =
            BTreeSet::from_iter(execs.iter().filter(|it| *it.1 > 0).map(|it| shown(it.0)));
        warnings.extend(unexplained.iter().map(|name| {
            format!("{name} was not traced: it ended while it was being loaded, or an untraced program or a bare system call started it without the tracer's environment")
        }));
        warnings.extend(self.libraries);
        warnings
    }
}

/// The names that the kernel may have given the process of a notice's program. For a descriptor that
/// is the file's name since Linux 6.14, and before that the number.
fn process_names(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let arrow = text
        .windows(LINK_ARROW.len())
        .position(|it| it == LINK_ARROW.as_bytes());
    let file = text.strip_suffix(b" (deleted)").unwrap_or(text);
    [file]
        .into_iter()
        .chain(arrow.map(|at| &text[..at]))
        .map(|path| {
            let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            &name[..name.len().min(NAME_BYTES)]
        })
}

fn shown(text: &[u8]) -> String {
    escaped(&String::from_utf8_lossy(text)).into()
}

fn cause(obstacle: Obstacle) -> String {
    match obstacle {
        Obstacle::Static => "it is a static program, and not linked with this version's \"$(rftrace runtime)\"",
        Obstacle::Privileged => "it is set-user-id or set-group-id, or has capabilities, so its loader ignores LD_PRELOAD",
        Obstacle::OtherMachine => "it is not a program for x86-64",
        Obstacle::OtherLoader => "its C library is not glibc",
        Obstacle::AddressSpace => {
            return format!("`ulimit -v` is below {}, which leaves no room for the runtime", MIN_ADDRESS_SPACE >> 10);
        }
        Obstacle::Sandbox => "it inherits a sandbox that forbids what the runtime needs",
        Obstacle::NoLibrary => "it cannot read the runtime's file; set XDG_CACHE_HOME to a folder that it can read",
        Obstacle::NoProc => "it has no /proc",
        Obstacle::NoSession => "from its user or its namespaces, it can reach the recorder neither through /proc nor through a socket",
    }
    .into()
}

/// What keeps the runtime out of the program that the recorder is about to start.
pub fn first_obstacle(program: &Path) -> Option<Obstacle> {
    let is_limited = getrlimit(Resource::As)
        .current
        .is_some_and(|it| it < MIN_ADDRESS_SPACE);
    executable::obstacle(ProgramFile(program.into()))
        .or(is_limited.then_some(Obstacle::AddressSpace))
}

struct ProgramFile(PathBuf);

impl Executable for ProgramFile {
    fn open(path: &CStr) -> Option<Self> {
        Some(Self(OsStr::from_bytes(path.to_bytes()).into()))
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Option<usize> {
        self.0
            .is_file()
            .then(|| File::open(&self.0).ok()?.read_at(buffer, offset).ok())?
    }

    fn ownership(&self) -> Option<(u32, bool, bool)> {
        let file = self.0.metadata().ok()?;
        Some((
            file.mode(),
            file.uid() != getuid().as_raw(),
            file.gid() != getgid().as_raw(),
        ))
    }

    fn gains_capabilities(&self) -> bool {
        !getuid().is_root()
            && rustix::fs::getxattr(&self.0, "security.capability", &mut [0_u8; 0]).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_static_program_that_is_executed_by_its_descriptor_is_known_by_either_name() {
        for name in ["3", "memfd:tool"] {
            for has_runtime in [false, true] {
                let mut notices = Notices::default();
                let text = b"/proc/self/fd/3 -> /memfd:tool (deleted)";
                notices.add(NoticeKind::Untraceable(Obstacle::Static), text.into());
                if has_runtime {
                    notices.add(NoticeKind::Attached, name.into());
                }
                let warnings = notices.warnings([(name.into(), 1)].into());
                assert_eq!(warnings.len(), usize::from(!has_runtime), "{warnings:?}");
                assert!(warnings.iter().all(|it| it.contains("a static program")));
            }
        }
    }
}
