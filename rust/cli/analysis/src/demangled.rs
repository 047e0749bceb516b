// SPDX-License-Identifier: MIT OR Apache-2.0

//! Takes demangled C++ and Rust names apart, to make them shorter.
//!
//! | Name | Shortest |
//! |---|---|
//! | `std::vector<int, std::allocator<int> >::push_back(int const&)` | `std::vector::push_back` |
//! | `<app::Guard<u8> as core::ops::drop::Drop>::drop` | `<Guard as Drop>::drop` |

use rftrace_format::name;
use rustc_hash::FxHashMap;

/// A name with brackets nested deeper stays as it is.
const MAX_NESTING: usize = 64;

/// What a name is said without, whatever else it keeps.
const ABBREVIATIONS: [(&str, &str); 5] = [
    ("std::__cxx11::", "std::"),
    ("std::__1::", "std::"),
    ("(anonymous namespace)::", ""),
    ("[abi:cxx11]", ""),
    (
        "std::basic_string<char, std::char_traits<char>, std::allocator<char> >",
        "std::string",
    ),
];

/// How much of a name is kept.
#[derive(Clone, Copy)]
struct Detail {
    /// So many levels of template arguments.
    templates: usize,
    has_parameters: bool,
}

enum Piece<'a> {
    Text(&'a str),
    /// Such as `operator<<`, whose brackets open nothing.
    Operator(&'a str),
    /// With its opening bracket, and all of its text.
    Group(char, Vec<Piece<'a>>, &'a str),
}

fn closing(opening: char) -> Option<char> {
    let mut pairs = [('<', '>'), ('(', ')'), ('[', ']'), ('{', '}')].into_iter();
    Some(pairs.find(|pair| pair.0 == opening)?.1)
}

/// The length of the operator's name that `text` starts with.
fn operator_length(text: &str) -> Option<usize> {
    const SYMBOLS: [&str; 15] = [
        "()",
        "[]",
        "<=>",
        "<<=",
        ">>=",
        "<<",
        ">>",
        "<=",
        ">=",
        "->*",
        "->",
        "<",
        ">",
        " new[]",
        " delete[]",
    ];
    let rest = text.strip_prefix("operator")?;
    let symbol = SYMBOLS
        .into_iter()
        .find(|it| rest.starts_with(it))
        .unwrap_or("");
    let is_longer_word = rest.starts_with(|c: char| c.is_alphanumeric() || c == '_');
    (!is_longer_word).then_some("operator".len() + symbol.len())
}

/// Takes pieces from `rest` up to the bracket `end`, or with none to its end.
fn parse<'a>(rest: &mut &'a str, end: Option<char>, nesting: usize) -> Option<Vec<Piece<'a>>> {
    let (mut pieces, mut length) = (Vec::new(), 0);
    loop {
        let (text, after) = rest.split_at(length);
        let next = after.chars().next();
        let is_word_start = !text.ends_with(|c: char| c.is_alphanumeric() || c == '_');
        let operator = operator_length(after).filter(|_| is_word_start);
        let is_end = next == end && !(next == Some('>') && text.ends_with('-'));
        if !is_end && operator.is_none() && closing(next?).is_none() {
            length += next?.len_utf8();
            continue;
        }
        pieces.extend((!text.is_empty()).then_some(Piece::Text(text)));
        (*rest, length) = (
            &after[operator.unwrap_or(next.map_or(0, char::len_utf8))..],
            0,
        );
        if is_end {
            return Some(pieces);
        }
        pieces.push(match operator {
            Some(length) => Piece::Operator(&after[..length]),
            None => {
                let inner = parse(rest, closing(next?), nesting.checked_sub(1)?)?;
                Piece::Group(next?, inner, &after[..after.len() - rest.len()])
            }
        });
    }
}

fn pieces(mut name: &str) -> Option<Vec<Piece<'_>>> {
    parse(&mut name, None, MAX_NESTING)
}

/// Takes out what the demangler puts before the name of a function template.
pub fn without_return_type(name: &str) -> &str {
    let (mut start, mut offset, mut is_in_operator) = (0, 0, false);
    let pieces = pieces(name).unwrap_or_default();
    for (index, piece) in pieces.iter().enumerate() {
        let (Piece::Text(text) | Piece::Operator(text) | Piece::Group(_, _, text)) = piece;
        match (piece, pieces.get(index + 1)) {
            (Piece::Group('<', ..), Some(Piece::Group('(', ..))) => return &name[start..],
            (Piece::Operator(_), _) => is_in_operator = true,
            // What follows a parameter list is the function's qualifiers.
            (Piece::Text(text), _) if !is_in_operator && !text.starts_with(" const::") => {
                start = text.rfind(' ').map_or(start, |space| offset + space + 1);
            }
            _ => {}
        }
        offset += text.len();
    }
    name
}

fn write(pieces: &[Piece], detail: Detail, is_outermost: bool, out: &mut String) {
    let mut follows_parameters = false;
    for piece in pieces {
        let drops_parameters = is_outermost && !detail.has_parameters;
        match *piece {
            Piece::Text(text) if follows_parameters => {
                *out += text.find("::").map_or("", |at| &text[at..])
            }
            Piece::Text(text) | Piece::Operator(text) => *out += text,
            Piece::Group('(', ..) if drops_parameters && !out.is_empty() => {}
            Piece::Group('<', ref inner, text) if is_qualified_type(out, text) => {
                let mut whole = String::new();
                write(inner, detail, false, &mut whole);
                let has_paths = detail.templates > 0;
                out.extend([
                    "<",
                    &if has_paths {
                        whole
                    } else {
                        last_segments(&whole)
                    },
                    ">",
                ]);
            }
            Piece::Group('<', ..) if detail.templates == 0 => {
                out.truncate(out.trim_end_matches([' ', ':']).len());
            }
            Piece::Group(opening, ref inner, _) => {
                let templates = detail.templates - usize::from(opening == '<');
                out.extend((opening == '[' && follows_parameters).then_some(' '));
                out.push(opening);
                write(
                    inner,
                    Detail {
                        templates,
                        ..detail
                    },
                    is_outermost && opening == '{',
                    out,
                );
                out.truncate(out.trim_end().len());
                out.extend(closing(opening));
            }
        }
        follows_parameters = match piece {
            Piece::Group('(', ..) => drops_parameters && !out.ends_with("lambda"),
            Piece::Text(text) => follows_parameters && !text.contains("::"),
            _ => false,
        };
    }
}

/// Whether `group` is Rust's `<Type as Trait>` or `<impl Type>`, and not a list of arguments.
fn is_qualified_type(before: &str, group: &str) -> bool {
    before.is_empty() || before.ends_with('<') || group.starts_with("<impl ")
}

fn last_segments(text: &str) -> String {
    text.split("::").fold(String::new(), |mut out, part| {
        out.truncate(
            out.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_')
                .len(),
        );
        out + part
    })
}

fn shortened(name: &str, detail: Detail) -> String {
    if !name.contains(['<', '(']) {
        return name.into();
    }
    let name = ABBREVIATIONS
        .iter()
        .fold(name.to_owned(), |name, (long, short)| {
            name.replace(long, short)
        });
    let mut out = String::new();
    write(&pieces(&name).unwrap_or_default(), detail, true, &mut out);
    if out.is_empty() {
        name
    } else {
        out
    }
}

/// Whether `pattern` fits a program's function by its whole name, or by its shortest.
pub fn matches(pattern: &str, name: &str) -> bool {
    name::matches(pattern, name)
        || (name.contains(['<', '(']) && name::matches(pattern, &shortest(name)))
}

/// The name without its parameters and its template arguments.
fn shortest(name: &str) -> String {
    shortened(
        name,
        Detail {
            templates: 0,
            has_parameters: false,
        },
    )
}

/// For each of `names` that has one, the shortest form that tells it from the others.
pub(crate) fn distinct_short_forms<'a>(
    names: impl Iterator<Item = &'a str>,
) -> FxHashMap<String, String> {
    const MAX_TEMPLATES: usize = 4;
    let mut open = Vec::from_iter(names);
    open.sort_unstable();
    open.dedup();
    let (mut uses, mut forms) = (FxHashMap::<String, u32>::default(), FxHashMap::default());
    let details = (0..=MAX_TEMPLATES).flat_map(|templates| {
        [false, true].map(|has_parameters| Detail {
            templates,
            has_parameters,
        })
    });
    for detail in details {
        let candidates = Vec::from_iter(open.drain(..).map(|name| (name, shortened(name, detail))));
        // A form that has been taken keeps its use.
        uses.retain(|_, count| *count == 1);
        candidates
            .iter()
            .for_each(|(_, form)| *uses.entry(form.clone()).or_default() += 1);
        for (name, form) in candidates {
            if uses[&form] > 1 {
                open.push(name);
            } else if form != name {
                forms.insert(name.into(), form);
            }
        }
    }
    forms
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortest_form_keeps_only_the_path() {
        for (name, expected) in [
            ("parse.constprop.0", "parse.constprop.0"),
            (
                "std::vector<int, std::allocator<int> >::push_back(int const&)",
                "std::vector::push_back",
            ),
            (
                "shape::area(int) const [clone .cold]",
                "shape::area [clone .cold]",
            ),
            ("(anonymous namespace)::name[abi:cxx11]()", "name"),
            (
                "f(int) const::{lambda(char)#2}::operator()(char) const",
                "f::{lambda#2}::operator()",
            ),
            (
                "std::operator<< <std::char_traits<char> >(std::ostream&, char const*)",
                "std::operator<<",
            ),
            ("row::operator[](long)", "row::operator[]"),
            ("ptr<a>::operator->() const", "ptr::operator->"),
            ("flag::operator bool() const", "flag::operator bool"),
            (
                "<app::Guard<u8> as core::ops::drop::Drop>::drop",
                "<Guard as Drop>::drop",
            ),
            (
                "core::ptr::drop_in_place<alloc::vec::Vec<fn(u8) -> u8>>",
                "core::ptr::drop_in_place",
            ),
            ("core::mem::swap::<u8>", "core::mem::swap"),
            (
                "core::str::<impl str>::parse::{{closure}}",
                "core::str::<impl str>::parse::{{closure}}",
            ),
            ("broken<(", "broken<("),
        ] {
            assert_eq!(shortest(name), expected);
        }
    }

    #[test]
    fn names_keep_as_much_as_tells_them_apart() {
        let text =
            "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >";
        let put = format!("put({text} const&)");
        let cases = [
            ("get(int)", "get"),
            ("put(int)", "put(int)"),
            (&put, "put(std::string const&)"),
            ("at(int) const", "at(int) const"),
            ("at(int)", "at(int)"),
            ("box<list<int> >::size() const", "box<list>::size"),
            ("box<set<int> >::size() const", "box<set<int>>::size"),
            ("box<set<char> >::size() const", "box<set<char>>::size"),
            ("open", "open"),
            ("open(char const*)", "open(char const*)"),
        ];
        let forms = distinct_short_forms(cases.iter().map(|case| case.0));
        for (name, expected) in cases {
            assert_eq!(forms.get(name).map_or(name, |it| it), expected);
        }
    }

    #[test]
    fn only_a_template_loses_its_return_type() {
        for (name, expected) in [
            ("int twice<int>(int)", "twice<int>(int)"),
            (
                "std::pair<a, b> const& (anonymous namespace)::f<a>(a)",
                "(anonymous namespace)::f<a>(a)",
            ),
            ("decltype (g({parm#1})) f<int>(int)", "f<int>(int)"),
            ("bool operator< <int>(a, a)", "operator< <int>(a, a)"),
            ("S::S<int>(char const*, int)", "S::S<int>(char const*, int)"),
            (
                "a::operator int<int>() const",
                "a::operator int<int>() const",
            ),
            ("operator new(unsigned long)", "operator new(unsigned long)"),
        ] {
            assert_eq!(without_return_type(name), expected);
        }
    }
}
