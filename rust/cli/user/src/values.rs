// SPDX-License-Identifier: MIT OR Apache-2.0

//! Turns a function's prototype into a plan for the runtime, and a signature for the readers.

mod convention;
mod prologue;

use rftrace_debuginfo::prototype::{DataType, Kind, Prototype};
use rftrace_file::{
    arguments::{Argument, Format, Input, Role},
    Signature, Type,
};
use rftrace_session::plan::{Place, Plan, Shape, Step, MAX_ARGUMENTS, RESULT_LABEL};

/// The words of the plan, and the signature. `code` is the function's, if it calls the hook itself.
pub fn describe(prototype: &Prototype, code: &[u8], with_arguments: bool) -> (Vec<u64>, Signature) {
    let (result_place, places) = convention::places(prototype);
    let overwritten = prologue::overwritten(code);
    let (mut steps, mut arguments) = (Vec::new(), Vec::new());
    let shown = if with_arguments { MAX_ARGUMENTS } else { 0 };
    let mut add = |name: &str, (step, format)| {
        steps.push(step);
        arguments.push(argument(name, RESULT_LABEL + steps.len() as u32, format));
    };
    let has_more = prototype.is_variadic || prototype.parameters.len() > MAX_ARGUMENTS;
    let parameters = prototype.parameters.iter().zip(places);
    for (parameter, place) in parameters.take(shown.saturating_sub(has_more.into())) {
        let last = match place {
            Place::Integer(first) if parameter.of.bytes > 8 => Place::Integer(first + 1),
            _ => place,
        };
        let is_gone = overwritten.contains(&place) || overwritten.contains(&last);
        add(
            &parameter.name,
            step(&parameter.of, if is_gone { Place::Unknown } else { place }),
        );
    }
    if has_more && with_arguments {
        add(
            "",
            (
                Step {
                    place: Place::Constant(0),
                    shape: Shape::Word,
                },
                Format::Rest,
            ),
        );
    }
    let (result, format) = step(&prototype.result, result_place);
    let (result, kind, fetched_result) = match format {
        Format::Typed { of } if result.shape == Shape::Word => (result, of, None),
        Format::Typed { .. } | Format::CString => {
            (result, Type::Void, Some(argument("", RESULT_LABEL, format)))
        }
        _ => (
            Step {
                place: Place::Unknown,
                ..result
            },
            Type::Void,
            None,
        ),
    };
    let signature = Signature {
        result: kind,
        arguments,
        fetched_result,
        ..Signature::default()
    };
    (Plan::encode(result, &steps).collect(), signature)
}

fn argument(name: &str, label: u32, format: Format) -> Argument {
    Argument {
        name: name.into(),
        role: Role::Parameter,
        inputs: vec![Input::Label(label)],
        format,
    }
}

fn step(of: &DataType, place: Place) -> (Step, Format) {
    let (place, shape, format) = match &of.kind {
        Kind::Scalar(kind) if of.bytes <= 8 => {
            (place, Shape::Word, Format::Typed { of: kind.clone() })
        }
        // DWARF's constants have at most 64 bits here.
        Kind::Scalar(_) if matches!(place, Place::Constant(_)) => {
            (Place::Unknown, Shape::Word, Format::Untyped)
        }
        Kind::Scalar(kind) => (place, Shape::Wide, Format::Typed { of: kind.clone() }),
        Kind::Text => (place, Shape::Text, Format::CString),
        _ => (
            Place::Constant(0),
            Shape::Word,
            Format::Struct {
                fields: Vec::new(),
                is_partial: true,
            },
        ),
    };
    (Step { place, shape }, format)
}
