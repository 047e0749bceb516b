// SPDX-License-Identifier: MIT OR Apache-2.0

//! Expressions, compiled and then run by the module's interpreter. gcc says what they mean.

#[expect(dead_code, reason = "the core's tests check properties too")]
#[path = "../../../../core/tests/support/fetch.rs"]
mod machine;
mod probe;

use probe::Probe;
use proptest::{
    collection::vec, prelude::*, sample::select, strategy::ValueTree, test_runner::TestRunner,
};

const OPERANDS: &str = "a b c d 0 1 -1 077 0x80000000 2147483648 3u 5L 0xffffffffffffffff 'x' BOOST OFF \
    node->tiny node->port node->count node->flags node->offset node->size node->low node->middle \
    node->delta node->is_on node->mode node->list[1] node->list[b&3] *node->list node->first node->both \
    node->corner.y node->name[2] node->label[1] node->next->mode (*node).next[0].delta (node+1)->port \
    (node->next-node) (&node->corner)->x";

fn samples<T>(strategy: impl Strategy<Value = T>, count: usize) -> Vec<T> {
    let mut runner = TestRunner::deterministic();
    Vec::from_iter((0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()))
}

/// Valid C without undefined behaviour. Without parentheses, precedence decides.
fn expression() -> impl Strategy<Value = String> {
    let words = |text: &'static str| select(Vec::from_iter(text.split_whitespace()));
    let leaf = words(OPERANDS).prop_map(String::from);
    leaf.prop_recursive(3, 8, 2, move |inner| {
        let forms = "X_+_Y X_-_Y X_*_Y X_&_Y X_|_Y X_^_Y X_==_Y X_!=_Y X_<_Y X_<=_Y X_>_Y X_>=_Y \
            X_&&_Y X_||_Y (X) -_X ~X !X (X)/((Y)&6|1) (X)%((Y)&6|1) (X)/-3 ((X)<<((Y)&15)) \
            ((X)>>((Y)&15)) (u16)X (signed_char)X (unsigned)X (long)X (unsigned_long_long)X";
        (words(forms), vec(inner, 2)).prop_map(|(form, parts)| {
            let part = |c: char| "XY".find(c).map_or(c.into(), |it| parts[it].clone());
            form.replace('_', " ").chars().map(part).collect::<String>()
        })
    })
}

#[test]
fn an_expression_means_what_it_does_in_c() {
    let mut expressions = samples(expression(), 1500);
    expressions.extend(OPERANDS.split_whitespace().map(String::from));
    expressions.push("((struct node *)node->data)->size".into());
    expressions.push("node->next->next && node->next->next->count".into());
    let probe = Probe::new(&expressions);
    assert_eq!(probe.results.len(), expressions.len());
    for (text, &truth) in expressions.iter().zip(&probe.results) {
        assert_eq!(probe.show(text), Ok(Some(truth)), "{text}");
        assert_eq!(probe.holds(text), Ok(truth != 0), "{text}");
    }
}

#[test]
fn strings_match_globs() {
    let probe = Probe::new(&["0"]);
    for (text, truth) in [
        (r#"node->label == "/etc/*""#, true),
        (r#""/etc/host?" == node->label"#, true),
        (r#"node->label == "/etc""#, false),
        (r#"node->label != "/etc/*""#, false),
        (r#"node->next->name ~ "[st]ail" && a < 0"#, true),
        (r#"node->name == "tail" || node->name == "head""#, true),
    ] {
        assert_eq!(probe.holds(text), Ok(truth), "{text}");
    }
}

#[test]
fn what_cannot_be_read_is_no_number_and_meets_no_condition() {
    let probe = Probe::new(&["0"]);
    let bad = "((struct node *)c)->count";
    for text in [
        bad,
        &format!("{bad} + 1"),
        &format!("!{bad}"),
        "a / (b - 250)",
    ] {
        assert_eq!(probe.show(text), Ok(None), "{text}");
        assert_eq!(probe.holds(text), Ok(false), "{text}");
    }
    assert_eq!(probe.holds(r#"(char *)c != "x""#), Ok(false));
}

#[test]
fn an_error_points_at_its_word() {
    let probe = Probe::new(&["0"]);
    for (text, word, message) in [
        ("node->cuont", "cuont", "The nearest names are: count"),
        ("node->zzz", "zzz", "Its members are: tiny, port"),
        ("nod->count", "nod", "The nearest names are: node"),
        ("node.count", ".", "its members take '->'"),
        ("node->corner->x", "->", "its members take '.'"),
        ("node->data->x", "node->data", "cast it"),
        ("((struct nod *)c)->x", "nod", "nearest names are: node"),
        ("node->mode == BOOTS", "BOOTS", "nearest names are: BOOST"),
        ("node->list[4]", "4", "has 4 elements"),
        ("node->corner > 1", "node->corner", "Its members are: x, y"),
        ("a == \"x\"", "a", "no text to compare"),
        ("a / 0", "0", "divides by zero"),
        ("strlen(node->name)", "strlen", "no function or macro"),
        ("(a + 1", "", "')' is missing"),
        ("a = 1", "=", "=="),
        ("a 1", "1", "an operator is missing"),
    ] {
        let (error, whole) = (probe.holds(text).expect_err(text), format!("probe:{text}"));
        let explanation = error.explain(&whole, str::to_owned);
        assert_eq!(&whole[error.span], word, "{explanation}");
        assert!(explanation.contains(message), "{explanation}");
    }
}

#[test]
fn any_text_compiles_or_is_refused() {
    let probe = Probe::new(&["0"]);
    let pieces =
        "node a c -> . next corner list name low [ ] ( ) * & - ! ~ == && << / \" ' \\ 1 0x \
        99999999999999999999 struct u16 void é \u{202e} \0";
    let pieces = select(Vec::from_iter(pieces.split(' ').chain([" "])));
    let mut texts = samples(vec(pieces, 0..9).prop_map(|it| it.concat()), 20_000);
    let repeated = ["(", "-", "a+", "a+(", "node->next->", "(long)"];
    texts.extend(
        repeated
            .iter()
            .flat_map(|it| [30, 80, 500].map(|n| it.repeat(n) + "a")),
    );
    for text in texts {
        for error in [probe.show(&text).err(), probe.holds(&text).err()] {
            let whole = format!("probe:{}", text.trim_end());
            assert!(
                error.is_none_or(|it| whole.get(it.span).is_some()),
                "{text}"
            );
        }
    }
}
