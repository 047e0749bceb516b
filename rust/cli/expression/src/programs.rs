// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Programs`] gathers what is wanted of each function into one program for it, and
//! [`Signatures`] describes the values of those programs.

use crate::{
    btf::Types,
    capture::Capture,
    code::{assemble, Step},
    compile::Compiler,
    error::{Error, Result},
    syscalls, Request,
};
use rftrace_file::{
    arguments::{Argument, Format, Input, Role},
    Signature,
};
use rftrace_format::fetch::Word;
use std::collections::{BTreeMap, HashMap};

/// A function of the kernel or of a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Function<'a> {
    /// Empty for the kernel itself.
    pub module: &'a str,
    /// Its symbol.
    pub name: &'a str,
}

/// What `--if` and `--show` want of one function.
#[derive(Default)]
struct Requested {
    conditions: Vec<Step>,
    shown: Vec<Capture>,
    code: Vec<u8>,
}

/// The programs of one recording.
pub struct Programs<'a> {
    types: &'a Types,
    has_syscalls: bool,
    has_parameters: bool,
    requested: BTreeMap<Function<'a>, Requested>,
}

impl<'a> Programs<'a> {
    /// The programs record the arguments of all system calls if `has_syscalls`, and what the argument
    /// registers leave out of all functions' if `has_parameters`.
    pub fn new(types: &'a Types, has_syscalls: bool, has_parameters: bool) -> Self {
        Self {
            types,
            has_syscalls,
            has_parameters,
            requested: BTreeMap::new(),
        }
    }

    /// Has `function` traced only if the condition holds, as well as its earlier ones.
    pub fn require(&mut self, function: Function<'a>, request: &Request) -> Result<()> {
        let condition = Compiler::new(self.types, function, request).condition()?;
        let requested = self.requested.entry(function).or_default();
        requested.conditions.push(condition);
        self.assemble(function, request)
    }

    /// Has a value recorded at the entry of `function`.
    pub fn show(&mut self, function: Function<'a>, request: &Request) -> Result<()> {
        let shown = &mut self.requested.entry(function).or_default().shown;
        shown.push(Compiler::new(self.types, function, request).shown(shown.len())?);
        self.assemble(function, request)
    }

    /// The latest `request` is to blame if the function's program has outgrown a limit.
    fn assemble(&mut self, function: Function<'a>, request: &Request) -> Result<()> {
        let arguments = self.arguments(function);
        let requested = self.requested.entry(function).or_default();
        let captures = arguments.iter().chain(&requested.shown);
        let steps = (requested.conditions.iter()).chain(captures.flat_map(|it| &it.steps));
        requested.code = assemble(steps).map_err(|limit| {
            let message = format!("too much is asked of {}: {limit}", function.name);
            Error::new(&request.expression_span(), message)
        })?;
        Ok(())
    }

    /// What is recorded of `function` without a request.
    fn arguments(&self, function: Function<'_>) -> Vec<Capture> {
        match syscall_captures(self.types, function.name) {
            Some(captures) if self.has_syscalls => captures,
            _ if self.has_parameters => parameter_captures(self.types, function),
            _ => Vec::new(),
        }
    }

    /// The text for `set_fetch`, which is empty if none of `functions` needs a program.
    pub fn text(&self, functions: impl Iterator<Item = Function<'a>>) -> String {
        let mut users = BTreeMap::<Vec<u8>, Vec<Function<'_>>>::new();
        // A program that is beyond the limits is left out. Its function still has its registers.
        let compile = |function| {
            let captures = self.arguments(function);
            assemble(captures.iter().flat_map(|it| &it.steps)).unwrap_or_default()
        };
        let mut by_prototype = HashMap::new();
        for function in functions.filter(|it| !self.requested.contains_key(it)) {
            let code = if rftrace_format::name::is_syscall_entry(function.name.as_bytes()) {
                &compile(function)
            } else if !self.has_parameters {
                continue;
            } else if let Ok((_, id)) = self.types.prototype_id(function.module, function.name) {
                &*(by_prototype.entry((function.module, id))).or_insert_with(|| compile(function))
            } else {
                continue;
            };
            match users.get_mut(code) {
                Some(functions) => functions.push(function),
                None => drop(users.insert(code.clone(), vec![function])),
            }
        }
        for (function, requested) in &self.requested {
            let code = requested.code.clone();
            users.entry(code).or_default().push(*function);
        }
        let mut text = String::new();
        for (code, functions) in users.iter().filter(|(code, _)| !code.is_empty()) {
            let words = functions.iter().map(|it| Word::Function {
                name: it.name,
                module: Some(it.module),
            });
            let words = [Word::Program(code)].into_iter().chain(words);
            text.extend(words.map(|word| format!("{word}\n")));
        }
        text
    }

    /// The descriptions of the values of `--show`, for [`Signatures::new`].
    pub fn into_shown(self) -> Shown {
        let entry = |(function, requested): (Function<'_>, Requested)| {
            let arguments = requested.shown.into_iter().map(|it| it.argument);
            (
                (function.module.into(), function.name.into()),
                arguments.collect(),
            )
        };
        self.requested.into_iter().map(entry).collect()
    }
}

/// By module and function.
type Shown = HashMap<(String, String), Vec<Argument>>;

fn syscall_captures(types: &Types, function: &str) -> Option<Vec<Capture>> {
    let parameters = syscalls::parameters(function, types.architecture)?;
    let captures = parameters.iter().enumerate();
    Some(Vec::from_iter(
        captures.map(|(index, it)| it.capture(Role::Syscall, index)),
    ))
}

fn parameter_captures(types: &Types, function: Function<'_>) -> Vec<Capture> {
    let prototype = types.prototype(function.module, function.name);
    prototype.map_or(Vec::new(), |it| Capture::parameters(&it))
}

/// What a trace needs to print each function's arguments and result.
pub struct Signatures {
    types: Types,
    shown: Shown,
}

impl Default for Signatures {
    fn default() -> Self {
        Types::none().into()
    }
}

impl From<Types> for Signatures {
    fn from(types: Types) -> Self {
        Self::new(types, Shown::new())
    }
}

impl Signatures {
    /// `shown` is from [`Programs::into_shown`].
    pub fn new(types: Types, shown: Shown) -> Self {
        Self { types, shown }
    }

    /// See [`Types::forget_modules`].
    pub fn forget_modules(&mut self) {
        self.types.forget_modules();
    }

    /// `module` is empty for the kernel itself.
    pub fn signature(&mut self, module: &str, name: &str) -> Option<Signature> {
        let typed = self.types.signature(module, name);
        let mut captures = parameter_captures(&self.types, Function { module, name });
        let is_plain = |Capture { argument, .. }: &Capture| {
            matches!(
                (&argument.format, &*argument.inputs),
                (Format::Typed { .. }, [Input::Register(_)])
            )
        };
        if captures.iter().all(is_plain) {
            captures.clear();
        }
        captures.extend(syscall_captures(&self.types, name).unwrap_or_default());
        let mut arguments = Vec::from_iter(captures.into_iter().map(|it| it.argument));
        let shown = self.shown.get(&(module.into(), name.into()));
        arguments.extend(shown.into_iter().flatten().cloned());
        if arguments.is_empty() {
            return typed;
        }
        Some(Signature {
            arguments,
            ..typed.unwrap_or_default()
        })
    }
}
