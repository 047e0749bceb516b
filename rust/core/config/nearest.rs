// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The names that a pattern which matched nothing may have been meant for.

use crate::symbols::table::SymbolTable;
use rftrace_format::storage::Storage;

/// How many names to suggest.
pub const SUGGESTIONS: usize = 3;

/// Longer names are compared by their start.
const COMPARED_BYTES: usize = 48;

/// The traceable functions whose names are closest to `pattern`, the best first.
pub fn nearest<'a, S: Storage>(
    pattern: &[u8],
    table: &'a SymbolTable<S>,
) -> [Option<&'a [u8]>; SUGGESTIONS] {
    let functions = table.live().flat_map(|loaded| loaded.section.functions());
    nearest_among(pattern, functions.map(|function| function.name))
}

/// Those of `names` that are closest to `pattern`, the best first.
pub fn nearest_among<'a>(
    pattern: &[u8],
    names: impl Iterator<Item = &'a [u8]>,
) -> [Option<&'a [u8]>; SUGGESTIONS] {
    let is_open_ended = pattern.ends_with(b"*");
    let literals = pattern.split(|byte| b"*?[]".contains(byte));
    let wanted = literals
        .max_by_key(|literal| literal.len())
        .unwrap_or(pattern);
    let wanted = wanted.get(..COMPARED_BYTES).unwrap_or(wanted);

    let too_far = (wanted.len() / 3).saturating_add(2) as u8;
    let mut best: [(u8, Option<&[u8]>); SUGGESTIONS] = [(too_far, None); SUGGESTIONS];
    for whole in names {
        let length = if is_open_ended {
            wanted.len()
        } else {
            COMPARED_BYTES
        };
        let name = whole.get(..length).unwrap_or(whole);
        let [.., (limit, _)] = best;
        let Some(distance) = distance_below(limit, wanted, name) else {
            continue;
        };
        if best.iter().all(|(_, known)| *known != Some(whole)) {
            let mut candidate = (distance, Some(whole));
            for place in best.iter_mut().skip_while(|place| place.0 <= distance) {
                candidate = core::mem::replace(place, candidate);
            }
        }
    }
    best.map(|(_, name)| name)
}

/// How many bytes must be added, removed or changed to turn `a` into `b`, if fewer than `limit`.
fn distance_below(limit: u8, a: &[u8], b: &[u8]) -> Option<u8> {
    if a.len().abs_diff(b.len()) >= limit.into() {
        return None;
    }
    // The distances from the part of `a` seen so far to each start of `b`.
    let mut row = [0; COMPARED_BYTES + 1];
    let row = row.get_mut(..=b.len())?;
    row.iter_mut()
        .zip(0_u8..)
        .for_each(|(cell, length)| *cell = length);
    for from in a {
        let (first, rest) = row.split_first_mut()?;
        let (mut diagonal, mut left) = (*first, first.saturating_add(1));
        *first = left;
        let mut least = left;
        for (above, to) in rest.iter_mut().zip(b) {
            let changed = diagonal.saturating_add((from != to).into());
            left = changed.min(left.min(*above).saturating_add(1));
            diagonal = core::mem::replace(above, left);
            least = least.min(left);
        }
        if least >= limit {
            return None;
        }
    }
    row.last().copied().filter(|&distance| distance < limit)
}
