// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the names in an expression stand for: parameters, constants and types.

use super::Compiler;
use crate::{
    btf::{CType, Declaration, Integer, Scope, Tag, Untyped},
    code::Node,
    error::{Error, Result, Span},
    operand::Operand,
    syntax::{BaseType, Expression, Kind, TypeName},
    syscalls::{constants, SyscallParameter},
};
use rftrace_format::{architecture::Architecture, errno::Errno, fetch::Source};

impl<'a> Compiler<'a> {
    pub(super) fn name(&self, name: &str, span: &Span) -> Result<Operand<'a>> {
        if let Some(parameter) = self.syscall.iter().find(|it| it.name == name) {
            return Ok(parameter.operand());
        }
        if let Some(declaration) = self.declarations().iter().find(|it| it.name == name) {
            let message = format!("the calling convention does not say where '{name}' is");
            return Operand::parameter(declaration).ok_or_else(|| Error::new(span, message));
        }
        (self.built_in(name))
            .or_else(|| self.constant(name))
            .ok_or_else(|| self.unknown_name(name, span))
    }

    pub(super) fn syscall_parameter(
        &self,
        expression: &Expression<'_>,
    ) -> Option<&SyscallParameter> {
        let Kind::Name(name) = expression.kind else {
            return None;
        };
        self.syscall.iter().find(|it| it.name == name)
    }

    fn declarations(&self) -> &[Declaration<'a>] {
        self.prototype.as_ref().map_or(&[], |it| &it.parameters)
    }

    fn parameter_names(&self) -> impl Iterator<Item = &str> {
        let own = self.declarations().iter().map(|it| it.name);
        self.syscall.iter().map(|it| it.name).chain(own)
    }

    fn scopes(&self) -> impl Iterator<Item = Scope<'a>> + use<'a> {
        self.types.scopes(self.function.module)
    }

    fn built_in(&self, name: &str) -> Option<Operand<'a>> {
        let register = name
            .strip_prefix("arg")
            .and_then(|it| it.parse::<u64>().ok());
        let (source, registers) = match self.types.architecture {
            _ if !self.syscall.is_empty() => (Source::SyscallArgument, 6),
            Architecture::X86_64 => (Source::Argument, 6),
            Architecture::Arm64 => (Source::Argument, 8),
        };
        if let Some(number) = register.filter(|number| (1..=registers).contains(number)) {
            let node = Node::Source(source, number - 1);
            return Some(Operand::integer(Integer::UNSIGNED_LONG, node));
        }
        Some(match name {
            "current" => {
                let task = self.complete(CType::Incomplete(Tag::Struct, "task_struct"));
                Operand::value(CType::pointer_to(task), Node::Source(Source::Task, 0))
            }
            "NULL" => Operand::value(CType::pointer_to(CType::Void), Node::constant(0)),
            "true" | "false" => {
                Operand::value(CType::Bool, Node::constant((name == "true").into()))
            }
            _ => return None,
        })
    }

    /// A flag of a system call, an error or an enum's constant.
    fn constant(&self, name: &str) -> Option<Operand<'a>> {
        let flag = constants::all(self.types.architecture).find(|(it, _)| *it == name);
        let errno = Errno::named(name.as_bytes()).filter(|errno| errno.name() == Some(name));
        let value = (flag.map(|(_, value)| value))
            .or(errno.map(|errno| errno.number().into()))
            .or_else(|| {
                let mut constants = self.scopes().flat_map(Scope::constants);
                constants.find_map(|(it, value)| (it == name).then_some(value))
            })?;
        let types = [Integer::INT, Integer::UNSIGNED].into_iter();
        let node = Node::constant(value as u64);
        let mut fitting = types.filter(|&integer| node.clone().cast(integer) == node);
        Some(Operand::integer(
            fitting.next().unwrap_or(Integer::LONG),
            node.clone(),
        ))
    }

    fn unknown_name(&self, name: &str, span: &Span) -> Error {
        let function = self.function.name;
        if !name.contains(|c: char| c.is_ascii_lowercase()) {
            let message = format!(
                "'{name}' is no known constant; BTF has enums but no macros, so give its number"
            );
            let flags = constants::all(self.types.architecture);
            let enums = self.scopes().flat_map(Scope::constants);
            let names = enums
                .map(|(name, _)| name)
                .chain(flags.map(|(name, _)| name));
            return Error::new(span, message).nearest(name, names);
        }
        let cause = match self.prototype {
            Err(cause) if self.syscall.is_empty() => cause,
            _ => {
                let error = Error::new(span, format!("{function} has no parameter '{name}'"));
                return (error.nearest(name, self.parameter_names().chain(["current"])))
                    .listing("Its parameters are", self.parameter_names());
            }
        };
        let cause = match cause {
            Untyped::NoBtf => "this kernel has no BTF",
            Untyped::NoModuleBtf => "its module has no BTF",
            Untyped::NotDescribed => "BTF does not describe it",
            Untyped::Ambiguous => "several functions of that name have different ones",
            Untyped::Clone => "it is a copy in which the compiler may have changed them",
        };
        Error {
            advice: Some("Its argument registers are arg1, arg2 and so on".into()),
            ..Error::new(
                span,
                format!("the parameters of {function} are unknown: {cause}"),
            )
        }
    }

    pub(super) fn is_typedef(&self, name: &str) -> bool {
        self.parameter_names().all(|it| it != name) && self.named_type(Tag::Typedef, name).is_some()
    }

    fn named_type(&self, tag: Tag, name: &str) -> Option<CType<'a>> {
        self.scopes().find_map(|scope| {
            let (_, id) = scope.named(tag).find(|(it, _)| *it == name)?;
            scope.ctype(id)
        })
    }

    /// A struct that is only declared in one module may be defined in the kernel, or in another.
    pub(super) fn complete(&self, ctype: CType<'a>) -> CType<'a> {
        match ctype {
            CType::Incomplete(tag, name) => self.named_type(tag, name).unwrap_or(ctype),
            _ => ctype,
        }
    }

    pub(super) fn ctype(&self, name: &TypeName<'_>) -> Result<CType<'a>> {
        let base = match &name.base {
            BaseType::Void => CType::Void,
            // The kernel is built with `-funsigned-char`.
            BaseType::Char => CType::Char(Integer::new(1, false)),
            BaseType::Integer(integer) => CType::Integer(*integer),
            BaseType::Named(tag, word) => self.named_type(*tag, word.text).ok_or_else(|| {
                let message = if self.types.is_available() {
                    format!(
                        "no {tag} '{}' is in the BTF of the kernel or of a loaded module",
                        word.text
                    )
                } else {
                    "this kernel has no BTF, so only C's own types are known".into()
                };
                let names = self.scopes().flat_map(|scope| scope.named(*tag));
                Error::new(&word.span, message).nearest(word.text, names.map(|(name, _)| name))
            })?,
        };
        Ok((0..name.stars).fold(base, |to, _| CType::pointer_to(to)))
    }
}
