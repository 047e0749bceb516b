// SPDX-License-Identifier: MIT OR Apache-2.0

//! Follows the process into its next program, whatever environment that is given.
//!
//! This runs in the children of `vfork` and `posix_spawn`, so it takes no lock and keeps nothing.

use crate::{
    arch::syscall::{call_raw, EXECVEAT, IS_SANDBOXED},
    hooks::variables,
    shared::session::{self, SESSION},
    sys::{
        environment::Environment,
        file::{self, File, Permission, WORKING_DIRECTORY},
        peek,
        task::{self, Limit},
    },
};
use core::{ffi::CStr, sync::atomic::Ordering::Relaxed};
use rftrace_session::{
    environment::VARIABLE,
    executable::{self, Obstacle, MIN_ADDRESS_SPACE},
    NoticeKind, Session, LINK_ARROW,
};

/// Makes the call `execve` or `execveat`. It returns only with an error's number, negated.
///
/// # Safety
///
/// The program must be making the call, with these arguments.
pub unsafe fn execute(number: usize, arguments: [usize; 5]) -> isize {
    let [a, b, c, d, e] = arguments;
    let (directory, path, variables) = if number == EXECVEAT {
        (a, b, d)
    } else {
        (WORKING_DIRECTORY, a, c)
    };
    // SAFETY: only the environment can differ from the program's call.
    let call = |variables| unsafe {
        call_raw(
            number,
            if number == EXECVEAT {
                [a, b, c, variables, e]
            } else {
                [a, b, variables, 0, 0]
            },
        )
    };
    let is_sandboxed = IS_SANDBOXED.load(Relaxed);
    let is_valid = |address| address != 0 && (is_sandboxed || peek::is_readable(address));
    let session = SESSION.get().filter(|it| it.has_recorder());
    let Some(session) =
        session.filter(|_| is_valid(path) && (variables == 0 || is_valid(variables)))
    else {
        return call(variables);
    };
    let mut by_descriptor = *b"/proc/self/fd/\0\0\0\0\0\0\0\0\0\0\0";
    // SAFETY: the call asks for a string, and for an array of them.
    let (path, environment) = unsafe {
        (
            CStr::from_ptr(path as *const _),
            Environment::new(variables),
        )
    };
    let is_by_descriptor = path.is_empty();
    let path = if is_by_descriptor {
        append_number(&mut by_descriptor, directory as u32)
    } else {
        path
    };
    // A search of `PATH` comes here for each folder.
    if !is_sandboxed && !file::permits(directory, path, Permission::Execute) {
        return call(variables);
    }
    let obstacle = if is_sandboxed {
        Some(Obstacle::Sandbox)
    } else {
        obstacle(directory, path)
    };
    let post = |kind| {
        if is_by_descriptor {
            post_with_target(session, kind, path);
        } else {
            session::post(session, kind, path.to_bytes());
        }
    };
    obstacle.inspect(|&it| post(NoticeKind::Untraceable(it)));
    // One that has the variable is the original, or is meant for another recorder.
    let needs_variables =
        matches!(obstacle, None | Some(Obstacle::Static)) && environment.get(VARIABLE).is_none();
    let result = needs_variables
        .then(|| variables::with_added(environment, call))
        .flatten();
    const TOO_BIG: isize = -7;
    let result = result
        .filter(|&it| it != TOO_BIG)
        .unwrap_or_else(|| call(variables));
    if obstacle.is_some() {
        post(NoticeKind::NotExecuted);
    }
    result
}

/// Posts a notice of a descriptor's `link` and of its target. The kernel names the process after one of them.
#[inline(never)]
fn post_with_target(session: &Session, kind: NoticeKind, link: &CStr) {
    let (mut text, mut target) = ([0; 1024], [0; 992]);
    let length = file::read_link(link, &mut target).unwrap_or(0);
    let arrow = LINK_ARROW.bytes().filter(|_| length != 0);
    let bytes = link
        .to_bytes()
        .iter()
        .copied()
        .chain(arrow)
        .chain(target.into_iter().take(length));
    let length = text
        .iter_mut()
        .zip(bytes)
        .map(|(to, from)| *to = from)
        .count();
    session::post(session, kind, text.get(..length).unwrap_or_default());
}

/// Writes `number` at the first zero of `path`.
fn append_number(path: &mut [u8], number: u32) -> &CStr {
    let digits = (0..=number.checked_ilog10().unwrap_or(0))
        .rev()
        .map(|power| number / 10_u32.pow(power) % 10);
    let free = path.iter_mut().skip_while(|byte| **byte != 0);
    free.zip(digits)
        .for_each(|(byte, digit)| *byte = b'0' + digit as u8);
    CStr::from_bytes_until_nul(path).unwrap_or_default()
}

#[inline(never)]
fn obstacle(directory: usize, path: &CStr) -> Option<Obstacle> {
    let locator = session::locator()?;
    let is_readable = |path: &CStr| file::permits(WORKING_DIRECTORY, path, Permission::Read);
    let of_file = File::open_program(directory, path).and_then(executable::obstacle);
    of_file
        .or_else(|| {
            (task::limit(Limit::AddressSpace) < MIN_ADDRESS_SPACE).then_some(Obstacle::AddressSpace)
        })
        .or_else(|| (!is_readable(c"/proc/thread-self/maps")).then_some(Obstacle::NoProc))
        .or_else(|| {
            file::with_zero(locator.library, |it| {
                (!is_readable(it)).then_some(Obstacle::NoLibrary)
            })
        })
        .or_else(|| {
            session::open(locator)
                .is_none()
                .then_some(Obstacle::NoSession)
        })
}
