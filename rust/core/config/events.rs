// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`EventSet`] is a set of trace events, as `set_event` and the `enable` files edit it.

use super::input::InputError;
use rftrace_format::event::EventId;

/// A set of trace events. The default is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventSet(u64);

const _: () = assert!(EventId::LIMIT as u32 <= u64::BITS);

impl EventSet {
    /// The set of one event.
    #[inline(always)]
    pub fn of(event: EventId) -> Self {
        Self(1_u64.wrapping_shl(event.number().into()))
    }

    /// The set as one word, for callbacks to read.
    pub fn bits(self) -> u64 {
        self.0
    }

    /// The inverse of [`Self::bits`].
    #[inline(always)]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// Whether `event` is a member.
    #[inline(always)]
    pub fn contains(self, event: EventId) -> bool {
        self.0 & Self::of(event).0 != 0
    }

    /// Whether the set has no member.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The members, with those of one system together.
    pub fn iter(self) -> impl Iterator<Item = EventId> {
        EventId::all().filter(move |&event| self.contains(event))
    }

    /// Each system that has members, with those members.
    pub fn systems(self) -> impl Iterator<Item = (&'static str, Self)> {
        let mut rest = self;
        core::iter::from_fn(move || {
            let system = rest.iter().next()?.system();
            let members = rest.filter(|event| event.system() == system);
            rest = rest.with(members, false);
            Some((system, members))
        })
    }

    /// The members that are wanted.
    #[must_use]
    pub fn filter(self, is_wanted: impl Fn(EventId) -> bool) -> Self {
        self.iter().filter(|&event| is_wanted(event)).collect()
    }

    /// A copy with `events` added, or removed.
    #[must_use]
    pub fn with(self, events: Self, is_enabled: bool) -> Self {
        Self(if is_enabled {
            self.0 | events.0
        } else {
            self.0 & !events.0
        })
    }

    /// What the `enable` file of `events` reads: `1` if all are members, `0` if none, else `X`.
    pub fn summary(self, events: Self) -> char {
        match self.0 & events.0 {
            0 => '0',
            members if members == events.0 => '1',
            _ => 'X',
        }
    }

    /// Applies a word of `set_event`: `SYSTEM:EVENT`, where `*` or nothing stands for any, or the
    /// bare name of an event or a system. With `!` before it, the word disables the events.
    pub fn apply(&mut self, word: &[u8], available: Self) -> Result<(), InputError> {
        let name = word.strip_prefix(b"!").unwrap_or(word);
        let selected = available.filter(|event| selects(name, event));
        if selected.is_empty() {
            return Err(InputError::NotListedIn("available_events"));
        }
        *self = self.with(selected, !word.starts_with(b"!"));
        Ok(())
    }
}

impl FromIterator<EventId> for EventSet {
    fn from_iter<I: IntoIterator<Item = EventId>>(events: I) -> Self {
        let add = |set: Self, event| set.with(Self::of(event), true);
        events.into_iter().fold(Self::default(), add)
    }
}

fn selects(word: &[u8], event: EventId) -> bool {
    let (system, name) = (event.system().as_bytes(), event.name().as_bytes());
    let fits = |part: &[u8], wanted| matches!(part, b"" | b"*") || part == wanted;
    let mut parts = word.splitn(2, |&byte| byte == b':');
    match (parts.next(), parts.next()) {
        (Some(first), Some(second)) => fits(first, system) && fits(second, name),
        _ => word == system || word == name,
    }
}
