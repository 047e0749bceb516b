// SPDX-License-Identifier: MIT OR Apache-2.0

//! Leads an object's calls of library functions through thunks, which are traced like any function.
//!
//! | The import's slot | What changes |
//! |---|---|
//! | Is bound | The slot gets the thunk, and the thunk its old value. |
//! | Is bound lazily | The same, and its relocation now has the loader write to the thunk's target. |
//! | Also gives the function's address | It stays, so that pointers compare as before. The calls through it get a slot of their own. |

use crate::{
    arch::{
        frame::LONGEST_PROLOGUE,
        thunks::{self, DISTANCE, STRIDE},
    },
    shared::{
        lock::{Exclusive, Locked},
        session,
    },
    sys::{
        memory::{self, Region, PAGE_BYTES},
        patch::Patcher,
    },
};
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use rftrace_session::{CodeAddress, Import, NoticeKind, Session};

/// The offset after the last thunk in use.
static END: Locked<usize> = Locked::new(0);

#[repr(C)]
struct Target {
    function: AtomicUsize,
    /// A [`CodeAddress`].
    import: AtomicU64,
}

const _: () = assert!(size_of::<Target>() == STRIDE);

/// The target of the thunk that holds `address`.
fn target(address: usize) -> Option<&'static Target> {
    let offset = address.wrapping_sub(thunks::first() as usize);
    // SAFETY: the array of targets has one there, and any bytes make one.
    (offset < DISTANCE).then(|| unsafe {
        &*thunks::first()
            .add(DISTANCE + offset - offset % STRIDE)
            .cast()
    })
}

/// What stands for the function, if `address` is in a thunk.
pub fn import_of(address: usize) -> Option<CodeAddress> {
    Some(CodeAddress(target(address)?.import.load(Relaxed)))
}

/// Whether `thunk` is in a thunk, and `callee` in the prologue of that one's function.
pub fn leads_to(thunk: usize, callee: usize) -> bool {
    target(thunk).is_some_and(|target| {
        let function = target.function.load(Relaxed);
        callee.wrapping_sub(function) < LONGEST_PROLOGUE
    })
}

/// Redirects the imports that the recorder has listed for an object, which is loaded at `bias`.
pub fn redirect(session: &Session, lock: &mut Exclusive<'_>, index: usize, bias: usize) {
    let Some(object) = session.objects.get(index) else {
        return;
    };
    let imports = Import::all(session.span(&object.imports));
    if imports.clone().next().is_some() && redirect_all(lock, imports, index, bias).is_none() {
        let mut path = [0; 256];
        let skipped = object.path().count().saturating_sub(path.len());
        path.iter_mut()
            .zip(object.path().skip(skipped))
            .for_each(|(to, from)| *to = from);
        session::post(session, NoticeKind::Unpatchable, &path);
    }
}

fn redirect_all<'a>(
    lock: &mut Exclusive<'_>,
    imports: impl Iterator<Item = (Import, &'a [AtomicU64])> + Clone,
    object: usize,
    bias: usize,
) -> Option<()> {
    let at = |address: u64| bias.wrapping_add(address as usize);
    // SAFETY: the recorder has found the slot in the object's global offset table.
    let content = |import: Import| unsafe { (at(import.slot) as *const usize).read_volatile() };
    // A weak import may be null. An object's code can be in several mappings, and so come here again.
    let imports = imports.filter(move |&(import, _)| content(import) != 0);
    if imports
        .clone()
        .any(|(import, _)| target(content(import)).is_some() && import.calls == 0)
    {
        return Some(());
    }
    let first = add_thunks(lock, imports.clone().count())?;
    let imports = imports.zip((first..).step_by(STRIDE));
    for ((import, _), thunk) in imports.clone() {
        let target = target(thunk)?;
        target.function.store(content(import), Relaxed);
        target
            .import
            .store(CodeAddress::new(Some(object), import.offset).0, Relaxed);
    }
    let mut patcher = Patcher::default();
    // SAFETY: each thunk goes on to what its slot held, or to what the loader would have put there.
    unsafe {
        for ((import, _), thunk) in imports.clone().filter(|((it, _), _)| it.relocation != 0) {
            patcher.write(at(import.relocation), (thunk + DISTANCE).wrapping_sub(bias))?;
        }
        for ((import, _), thunk) in imports.clone().filter(|((it, _), _)| it.calls == 0) {
            patcher.write(at(import.slot), thunk)?;
        }
    }
    let kept = imports.filter(|((import, _), _)| import.calls != 0);
    let Some(((import, _), _)) = kept.clone().next() else {
        return Some(());
    };
    let slots = slots_near(at(import.slot), kept.clone().count())?;
    for (index, ((_, calls), thunk)) in kept.enumerate() {
        // SAFETY: there are that many slots. Each instruction then calls the thunk through its own.
        unsafe {
            slots.add(index).write(thunk);
            for call in calls.iter().map(|it| at(it.load(Relaxed))) {
                patcher.write(call, thunks::displacement(call, slots.add(index) as usize)?)?;
            }
        }
    }
    Some(())
}

/// The address of the first of `count` new thunks.
fn add_thunks(lock: &mut Exclusive<'_>, count: usize) -> Option<usize> {
    let end = END.get(lock);
    let (start, new_end) = (
        *end,
        Some(*end + count * STRIDE).filter(|&it| it <= DISTANCE)?,
    );
    let [written, needed] = [start, new_end].map(|it| it.next_multiple_of(PAGE_BYTES));
    // SAFETY: these pages are in the array, and have no thunk yet.
    unsafe {
        memory::write_code(
            thunks::first().add(written),
            needed - written,
            STRIDE,
            thunks::code,
        )
    }?;
    *end = new_end;
    Some(thunks::first() as usize + start)
}

/// Room for `count` words that code near `address` can reach. It lies lower, clear of the heap.
fn slots_near(address: usize, count: usize) -> Option<*mut usize> {
    const REACH: usize = 1 << 30;
    let bytes = (count * size_of::<usize>()).next_multiple_of(PAGE_BYTES);
    let distances = (20..REACH.ilog2()).map(|bits| 1 << bits);
    let hints = distances
        .filter_map(|distance| address.checked_sub(distance))
        .chain([1 << 20]);
    let mut regions = hints.filter_map(|hint| Region::near(hint & !(PAGE_BYTES - 1), bytes));
    Some(
        regions
            .find(|it| address.abs_diff(it.start() as usize) < REACH)?
            .leak()
            .cast(),
    )
}
