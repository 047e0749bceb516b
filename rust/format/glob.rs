// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shell-style patterns: `*`, `?`, `[a-z]`, `[!a-z]`, and `\` before a literal.

/// Whether `text` has a character with a meaning in a pattern.
pub fn is_pattern(text: &[u8]) -> bool {
    text.iter().any(|byte| b"*?[\\".contains(byte))
}

/// Whether `pattern` matches all of `text`. Takes at most the product of their lengths in steps.
pub fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // On a mismatch, backtracking to the latest star is enough.
    let mut after_star: Option<(&[u8], &[u8])> = None;
    loop {
        match (pattern, text) {
            ([b'*'], _) | ([], []) => return true,
            ([b'*', rest @ ..], _) => {
                pattern = rest;
                after_star = Some((pattern, text));
                continue;
            }
            (_, [byte, text_rest @ ..]) => {
                if let Some(rest) = match_one(pattern, *byte) {
                    (pattern, text) = (rest, text_rest);
                    continue;
                }
            }
            (_, []) => return false,
        }
        let Some((star_pattern, [_, star_text @ ..])) = after_star else {
            return false;
        };
        (pattern, text) = (star_pattern, star_text);
        after_star = Some((pattern, text));
    }
}

/// The rest of `pattern`, if its first element matches `byte`.
fn match_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (is_match, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        // A bracket that is never closed stands for itself.
        [b'[', rest @ ..] => match_class(rest, byte).unwrap_or((byte == b'[', rest)),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    is_match.then_some(rest)
}

fn match_class(class: &[u8], byte: u8) -> Option<(bool, &[u8])> {
    let (is_negated, mut class) = match class {
        [b'!', rest @ ..] => (true, rest),
        _ => (false, class),
    };
    let mut is_member = false;
    loop {
        let (low, high, rest) = match class {
            [low, b'-', high, rest @ ..] if *high != b']' => (*low, *high, rest),
            [single, rest @ ..] => (*single, *single, rest),
            [] => return None,
        };
        is_member |= (low..=high).contains(&byte);
        if let [b']', rest @ ..] = rest {
            return Some((is_member != is_negated, rest));
        }
        class = rest;
    }
}
