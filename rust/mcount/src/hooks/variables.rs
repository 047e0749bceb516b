// SPDX-License-Identifier: MIT OR Apache-2.0

//! Takes the runtime's variables out of the program's environment, and puts them into the next one's.

use crate::{
    shared::session,
    sys::{
        environment::{value_of, Environment},
        memory::Region,
    },
};
use core::{ffi::CStr, mem::MaybeUninit, slice};
use rftrace_session::environment::VARIABLE;

const WORD: usize = size_of::<usize>();

/// A new environment, with room for its array and then its new strings.
struct Builder<'a> {
    pointers: slice::IterMut<'a, MaybeUninit<usize>>,
    text: &'a mut [MaybeUninit<u8>],
    start: usize,
}

impl<'a> Builder<'a> {
    /// `room` starts with `count` pointers, the null one included.
    fn new(room: &'a mut [MaybeUninit<usize>], count: usize) -> Option<Self> {
        let start = room.as_ptr() as usize;
        let (pointers, text) = room.split_at_mut_checked(count)?;
        // SAFETY: the same memory, which may be uninitialised either way.
        let text =
            unsafe { slice::from_raw_parts_mut(text.as_mut_ptr().cast(), size_of_val(text)) };
        Some(Self {
            pointers: pointers.iter_mut(),
            text,
            start,
        })
    }

    fn keep(&mut self, entry: &CStr) -> Option<()> {
        self.pointers.next()?.write(entry.as_ptr() as usize);
        Some(())
    }

    fn add(&mut self, name: &str, pieces: &[&[u8]]) -> Option<()> {
        let bytes = name
            .as_bytes()
            .iter()
            .chain(b"=")
            .chain(pieces.iter().copied().flatten())
            .chain(&[0]);
        let entry;
        (entry, self.text) =
            core::mem::take(&mut self.text).split_at_mut_checked(bytes.clone().count())?;
        entry
            .iter_mut()
            .zip(bytes)
            .for_each(|(to, &from)| _ = to.write(from));
        self.pointers.next()?.write(entry.as_ptr() as usize);
        Some(())
    }

    /// The address of the array.
    fn finish(mut self) -> Option<usize> {
        self.pointers.next()?.write(0);
        Some(self.start)
    }
}

/// How many pointers, and how many words in all, `environment` can take once it is changed.
fn room_for(environment: Environment) -> Option<(usize, usize)> {
    let additions = session::locator()?.additions();
    let lists = additions.iter().map(|(name, items)| {
        let own = environment
            .entries()
            .filter_map(|entry| value_of(entry, name));
        own.map(|it| name.len() + it.count_bytes() + 2)
            .sum::<usize>()
            + name.len()
            + items.len()
            + 3
    });
    let bytes = lists.sum::<usize>() + VARIABLE.len() + session::variable()?.count_bytes() + 2;
    let pointers = environment.entries().count() + additions.len() + 2;
    Some((pointers, pointers + bytes.div_ceil(WORD)))
}

fn as_words(region: &mut Region) -> &mut [MaybeUninit<usize>] {
    // SAFETY: the region has that many, at their alignment.
    unsafe { slice::from_raw_parts_mut(region.start().cast(), region.bytes() / WORD) }
}

/// Gives the program a copy of its environment without them. The original stays, for a language
/// runtime that reads it from the stack and makes its own system calls.
///
/// # Safety
///
/// No other thread may be using the environment.
pub unsafe fn hide() -> Option<()> {
    // SAFETY: both functions have the same precondition.
    let environment = unsafe { Environment::current() };
    let (additions, (pointers, words)) = (session::locator()?.additions(), room_for(environment)?);
    let mut region = Region::private(words * WORD)?;
    let mut builder = Builder::new(as_words(&mut region), pointers)?;
    for entry in environment
        .entries()
        .filter(|entry| value_of(entry, VARIABLE).is_none())
    {
        let before_ours = additions.iter().find_map(|&(name, items)| {
            Some((name, value_of(entry, name)?.to_bytes().strip_suffix(items)?))
        });
        match before_ours {
            Some((_, [])) => {}
            Some((name, [own @ .., b':'])) => builder.add(name, &[own])?,
            _ => builder.keep(entry)?,
        }
    }
    let address = builder.finish()?;
    region.leak();
    // SAFETY: the array and its new strings last for ever, and the others as long as they did.
    unsafe { Environment::new(address).install() };
    Some(())
}

/// Runs `work` on the address of a copy of `environment` that has them.
pub fn with_added<T>(environment: Environment, work: impl FnOnce(usize) -> T) -> Option<T> {
    let (additions, (pointers, words)) = (session::locator()?.additions(), room_for(environment)?);
    // A region would stay behind in the parent of a `vfork`, so only a large environment gets one.
    let (mut on_stack, mut region) = ([MaybeUninit::uninit(); 640], None);
    let room = match on_stack.get_mut(..words) {
        Some(room) => room,
        None => as_words(region.insert(Region::private(words * WORD)?)),
    };
    let mut builder = Builder::new(room, pointers)?;
    for entry in environment.entries() {
        let is_last_of = |name| {
            value_of(entry, name)
                .zip(environment.get(name))
                .filter(|(a, b)| a.as_ptr() == b.as_ptr())
        };
        match additions
            .iter()
            .find_map(|&(name, items)| Some((name, is_last_of(name)?.0, items)))
        {
            Some((name, own, items)) => builder.add(name, &[own.to_bytes(), b":", items])?,
            None => builder.keep(entry)?,
        }
    }
    for (name, items) in additions
        .into_iter()
        .filter(|it| environment.get(it.0).is_none())
    {
        builder.add(name, &[items])?;
    }
    builder.add(VARIABLE, &[session::variable()?.to_bytes()])?;
    Some(work(builder.finish()?))
}
