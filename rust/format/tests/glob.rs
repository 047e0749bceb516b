// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shell-style patterns.

use rftrace_format::glob;

#[test]
fn classes_match_as_in_a_shell() {
    for (pattern, matching, other) in [
        ("[a-c]", "b", "d"),
        ("[!a-c]", "d", "b"),
        ("[]x]", "]", "["),
        ("[a-]", "-", "b"),
        ("[ab", "[ab", "a"),
        ("*[0-9]_?", "a1_1_x", "a1_1_"),
    ] {
        assert!(
            glob::matches(pattern.as_bytes(), matching.as_bytes()),
            "{pattern}"
        );
        assert!(
            !glob::matches(pattern.as_bytes(), other.as_bytes()),
            "{pattern}"
        );
    }
}

#[test]
fn many_stars_do_not_take_exponential_time() {
    assert!(!glob::matches(
        &[b"*a".repeat(500), b"b".to_vec()].concat(),
        &[b'a'; 512]
    ));
}
