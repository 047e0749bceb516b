// SPDX-License-Identifier: MIT OR Apache-2.0

//! Formats and pages that no kernel has written.

use crate::{
    pages::page,
    printing::{event, LAYOUT},
    properties::check,
};
use proptest::{collection::vec, prelude::*, sample::select};
use rftrace_events::{Constants, Format};

fn check_print(print: &str) {
    check(&[LAYOUT.as_bytes(), print.as_bytes(), &[0], &event()[1..]].concat());
}

/// C that mostly parses, and seldom makes sense.
fn expression() -> impl Strategy<Value = String> {
    let words = |text: &'static str| select(Vec::from_iter(text.split(' ')));
    let leaves = "0 1 64 -1 0x7fffffff 0x8000000000000000L ~0UL 'x' \"text\" NAME REC->minus \
        REC->small REC->site REC->what REC->comm REC->peer &REC->port __get_str(name) \
        __get_rel_dynamic_array(list) __get_bitmask(name)";
    let leaves = words(leaves).prop_map(String::from);
    leaves.prop_recursive(4, 24, 3, move |inner| {
        let forms = "(A+B) (A-B) (A*B) (A/B) (A%B) (A<<B) (A>>B) (A<B) (A&&B) (A?B:C) (-A) (*A) \
            (A[B]) ((s8)A) ((long)A) ((u64*)A) sizeof(A) __print_hex(A,B) __print_array(A,B,C) \
            __print_flags(A,B,{C,\"c\"}) __print_symbolic(A,{B,C}) __fswab32(A)";
        (words(forms), vec(inner, 3)).prop_map(|(form, parts)| {
            let part = |c: char| "ABC".find(c).map_or(c.into(), |it| parts[it].clone());
            form.chars().map(part).collect::<String>()
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn any_expression_with_any_conversion(
        conversion in "[-+#0]?([0-9]{1,6}|\\*)?(\\.[0-9*])?(hh|l)?([duxcs]|p(S|e|I4|I6c|ISpc|M|U|h|a)?)",
        arguments in vec(expression(), 3),
    ) {
        let arguments = arguments[..=conversion.matches('*').count()].join(", ");
        check_print(&format!("\"%{conversion}\", {arguments}"));
    }

    #[test]
    fn a_format_with_any_bytes_changed(changes in vec((any::<usize>(), any::<u8>()), 1..6)) {
        let print = r#""%s %pS \"%s\"", __print_flags(REC->port, "|", { 1, "A" }), REC->site, __get_str(name)"#;
        let mut bytes = [LAYOUT.as_bytes(), print.as_bytes(), &[0], &event()[1..]].concat();
        let length = bytes.len();
        changes.into_iter().for_each(|(at, byte)| bytes[at % length] = byte);
        check(&bytes);
    }

    #[test]
    fn any_page(words in vec(prop_oneof![0..40_u32, any::<u32>()], 0..40)) {
        check(&page(0, &words));
    }
}

#[test]
fn deep_expressions_do_not_overflow_the_stack() {
    for (before, after) in [
        ("(", ")"),
        ("-", ""),
        ("", "+1"),
        ("0?1:", ""),
        ("f(", ")"),
        ("1+(", "[0])"),
    ] {
        for count in [40, 120, 500, 50_000] {
            let (before, after) = (before.repeat(count), after.repeat(count));
            check_print(&format!("\"%d\", {before}REC->port{after}"));
        }
    }
}

#[test]
fn a_malformed_layout_is_an_error_that_says_how() {
    for (part, replacement, message) in [
        ("name: ", "", "it has no name"),
        ("ID: 7", "ID: 70000", "it has no ID"),
        ("offset:8", "offset:-8", "a field is malformed"),
        ("size:24", "size:99999999", "a field is malformed"),
        ("print fmt", "", "it has no print fmt"),
    ] {
        let text = LAYOUT.replace(part, replacement);
        let error = Format::parse("group", &text, &Constants::new()).unwrap_err();
        assert_eq!(error.to_string(), message);
    }
}
