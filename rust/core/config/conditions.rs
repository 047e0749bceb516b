// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `capture_when`: which calls to keep.

use crate::config::input::InputError;
use core::fmt;
use rftrace_format::errno::Errno;

const UNITS: [(&str, u64); 4] = [
    ("s", 1_000_000_000),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("ns", 1),
];

const NO_CONDITION: InputError =
    InputError::Invalid("not a condition: slower_than TIME, error or errno NAME");
const NO_TIME: InputError =
    InputError::Invalid("slower_than takes a time such as 5ms, in ns, us, ms or s");
const NO_ERRNO: InputError =
    InputError::Invalid("errno takes a name such as ENOENT, or a number from 1 to 4095");

/// Conditions, any of which keeps a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conditions {
    /// `u64::MAX` for none.
    slower_than: u64,
    any_error: bool,
    errnos: [u64; Errno::MAX as usize / 64 + 1],
}

impl Default for Conditions {
    fn default() -> Self {
        Self {
            slower_than: u64::MAX,
            any_error: false,
            errnos: [0; Errno::MAX as usize / 64 + 1],
        }
    }
}

impl Conditions {
    /// Those that keep every call.
    pub fn keeping_all() -> Self {
        Self {
            slower_than: 0,
            ..Self::default()
        }
    }

    /// Whether a call that took `duration` nanoseconds and returned `error` is to be kept.
    #[inline(always)]
    pub fn keep(&self, duration: u64, error: Option<Errno>) -> bool {
        // A duration is often 0 once the cost of tracing is out, and `slower_than 0ns` means every call.
        let is_slow = duration > self.slower_than || self.slower_than == 0;
        is_slow || error.is_some_and(|errno| self.want(errno))
    }

    /// Whether any of them is met by this error.
    #[inline(always)]
    pub fn want(&self, errno: Errno) -> bool {
        self.any_error || self.has(errno)
    }

    /// Whether any is about return values.
    pub fn need_values(&self) -> bool {
        self.any_error || self.errnos.iter().any(|&bits| bits != 0)
    }

    /// Whether there are none, so that nothing is kept.
    pub fn is_empty(&self) -> bool {
        self.slower_than == u64::MAX && !self.need_values()
    }

    /// Each condition, as it is written.
    pub fn lines(&self) -> impl Iterator<Item = Condition> + '_ {
        let (mut next, end) = (0_u64, u64::from(Errno::MAX).saturating_add(2));
        core::iter::from_fn(move || loop {
            let step = Some(next).filter(|&step| step < end)?;
            next = step.saturating_add(1);
            match (step, Errno::new(step.saturating_sub(1))) {
                (0, _) if self.slower_than != u64::MAX => {
                    return Some(Condition::SlowerThan(self.slower_than))
                }
                (1, _) if self.any_error => return Some(Condition::Error),
                (_, Some(errno)) if self.has(errno) => return Some(Condition::Errno(errno)),
                _ => {}
            }
        })
    }

    #[inline(always)]
    fn has(&self, errno: Errno) -> bool {
        let bits = self.errnos.get(usize::from(errno.number()) / 64);
        bits.is_some_and(|bits| bits & (1 << (errno.number() % 64)) != 0)
    }

    fn set(&mut self, condition: Condition, applies: bool) {
        match condition {
            // Of two limits, the lower decides.
            Condition::SlowerThan(limit) if applies => {
                self.slower_than = self.slower_than.min(limit)
            }
            Condition::SlowerThan(limit) if limit == self.slower_than => {
                self.slower_than = u64::MAX
            }
            Condition::SlowerThan(_) => {}
            Condition::Error => self.any_error = applies,
            Condition::Errno(errno) => {
                if let Some(bits) = self.errnos.get_mut(usize::from(errno.number()) / 64) {
                    let bit = 1 << (errno.number() % 64);
                    *bits = if applies { *bits | bit } else { *bits & !bit };
                }
            }
        }
    }
}

/// One line of the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// The call took more nanoseconds than this.
    SlowerThan(u64),
    /// It returned any error.
    Error,
    /// It returned this one.
    Errno(Errno),
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::SlowerThan(limit) => {
                let is_whole =
                    |&(_, unit): &(&str, u64)| limit > 0 && limit.checked_rem(unit) == Some(0);
                let (name, unit) = UNITS.into_iter().find(is_whole).unwrap_or(("ns", 1));
                write!(
                    f,
                    "slower_than {}{name}",
                    limit.checked_div(unit).unwrap_or(0)
                )
            }
            Self::Error => f.write_str("error"),
            Self::Errno(errno) => match errno.name() {
                Some(name) => write!(f, "errno {name}"),
                None => write!(f, "errno {}", errno.number()),
            },
        }
    }
}

#[derive(Clone, Copy)]
enum Awaited {
    Time,
    Errno,
}

/// Conditions that words are changing.
pub struct StagedConditions {
    conditions: Conditions,
    /// What the last word needs after it, and whether that word adds.
    awaited: Option<(Awaited, bool)>,
}

impl StagedConditions {
    /// Starts from these.
    pub fn new(conditions: Conditions) -> Self {
        Self {
            conditions,
            awaited: None,
        }
    }

    /// Takes the next word. A condition that starts with `!` is removed.
    pub fn apply(&mut self, word: &[u8]) -> Result<(), InputError> {
        match self.awaited.take() {
            Some((Awaited::Time, adds)) => {
                let limit = time(word).ok_or(NO_TIME)?;
                self.conditions.set(Condition::SlowerThan(limit), adds);
            }
            Some((Awaited::Errno, adds)) => {
                let errno = errno(word).ok_or(NO_ERRNO)?;
                self.conditions.set(Condition::Errno(errno), adds);
            }
            None => {
                let removed = word.strip_prefix(b"!");
                match (removed.unwrap_or(word), removed.is_none()) {
                    (b"slower_than", adds) => self.awaited = Some((Awaited::Time, adds)),
                    (b"errno", adds) => self.awaited = Some((Awaited::Errno, adds)),
                    (b"error", adds) => self.conditions.set(Condition::Error, adds),
                    _ => return Err(NO_CONDITION),
                }
            }
        }
        Ok(())
    }

    /// What the words so far have made.
    pub fn so_far(&self) -> &Conditions {
        &self.conditions
    }

    /// The same, unless the last condition is unfinished.
    pub fn finish(&self) -> Result<&Conditions, InputError> {
        match self.awaited {
            Some((Awaited::Time, _)) => Err(NO_TIME),
            Some((Awaited::Errno, _)) => Err(NO_ERRNO),
            None => Ok(&self.conditions),
        }
    }
}

fn errno(word: &[u8]) -> Option<Errno> {
    let word = word.strip_prefix(b"-").unwrap_or(word);
    digits(word).map_or_else(|| Errno::named(word), Errno::new)
}

/// Parses a time such as `1.5ms`. What is finer than a nanosecond is dropped.
fn time(word: &[u8]) -> Option<u64> {
    let mut units = UNITS.into_iter().rev();
    let (number, unit) =
        units.find_map(|(name, unit)| Some((word.strip_suffix(name.as_bytes())?, unit)))?;
    let mut parts = number.splitn(2, |&byte| byte == b'.');
    let mut time = digits(parts.next()?)?.checked_mul(unit)?;
    let mut weight = unit;
    for digit in parts.next().unwrap_or_default() {
        weight /= 10;
        time = time.checked_add(digits(&[*digit])?.checked_mul(weight)?)?;
    }
    Some(time).filter(|&time| time != u64::MAX)
}

fn digits(text: &[u8]) -> Option<u64> {
    let push = |number: u64, &byte: &u8| {
        number
            .checked_mul(10)?
            .checked_add(char::from(byte).to_digit(10)?.into())
    };
    text.iter().try_fold(0, push).filter(|_| !text.is_empty())
}
