// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Rust's symbols, in its mangling scheme v0, as paths that can stand in a filter.
//!
//! A path has no generic arguments and no spaces: `<a::List<u8> as Drop>::drop` is `a::List::drop`.
//! A closure is named after its function, as if it had been inlined, and so is the code that
//! `#[traced]` adds.

/// Room for a path.
pub type PathBuffer = [u8; 256];

/// The module that `#[traced]` puts in a function.
const TRACED: &[u8] = b"__traced";
/// The limits bound the use of the kernel's stack, and the work that back references can cause.
const MAX_DEPTH: u8 = 24;
const MAX_STEPS: u16 = 2048;

/// The path of a Rust symbol. Returns `None` for any other name, and for one that exceeds the
/// limits.
pub fn rust_path<'a>(symbol: &[u8], buffer: &'a mut PathBuffer) -> Option<&'a [u8]> {
    let mut parser = Parser {
        text: symbol.strip_prefix(b"_R")?,
        at: 0,
        steps: MAX_STEPS,
        buffer,
        length: 0,
        is_complete: false,
    };
    parser.path(MAX_DEPTH, true)?;
    let length = parser.length;
    buffer.get(..length).filter(|path| !path.is_empty())
}

/// A recursive descent parser. Each method consumes one production, and appends its name to the
/// path if `is_shown`.
struct Parser<'a> {
    text: &'a [u8],
    at: usize,
    steps: u16,
    buffer: &'a mut PathBuffer,
    length: usize,
    /// Set at the `__traced` module: later segments are left out of the path.
    is_complete: bool,
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> Option<u8> {
        let byte = *self.text.get(self.at)?;
        self.at = self.at.wrapping_add(1);
        Some(byte)
    }

    fn eat(&mut self, byte: u8) -> bool {
        self.text.get(self.at) == Some(&byte) && self.next().is_some()
    }

    fn deeper(&mut self, depth: u8) -> Option<u8> {
        self.steps = self.steps.checked_sub(1)?;
        depth.checked_sub(1)
    }

    /// A number in base 62. It saturates: only back references use the value, and theirs is small.
    fn number(&mut self) -> Option<usize> {
        let mut value = None;
        loop {
            let digit = match self.next()? {
                b'_' => return Some(value.map_or(0, |it: usize| it.saturating_add(1))),
                byte @ b'0'..=b'9' => byte.wrapping_sub(b'0'),
                byte @ b'a'..=b'z' => byte.wrapping_sub(b'a' - 10),
                byte @ b'A'..=b'Z' => byte.wrapping_sub(b'A' - 36),
                _ => return None,
            };
            value = Some((value.unwrap_or(0).saturating_mul(62)).saturating_add(digit.into()));
        }
    }

    /// Skips a disambiguator, a lifetime or a binder, if `tag` starts one here.
    fn optional(&mut self, tag: u8) -> Option<()> {
        if self.eat(tag) {
            self.number()?;
        }
        Some(())
    }

    /// An identifier in ASCII.
    fn identifier(&mut self) -> Option<&'a [u8]> {
        let mut length = (self.next()? as char).to_digit(10)? as usize;
        while length != 0 && self.text.get(self.at).is_some_and(u8::is_ascii_digit) {
            let digit = self.next()?.wrapping_sub(b'0');
            length = length.checked_mul(10)?.checked_add(digit.into())?;
        }
        self.eat(b'_');
        let name = self.text.get(self.at..)?.get(..length)?;
        self.at = self.at.wrapping_add(length);
        let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
        name.iter().all(is_allowed).then_some(name)
    }

    fn segment(&mut self, is_shown: bool) -> Option<()> {
        self.optional(b's')?;
        let name = self.identifier()?;
        self.is_complete |= is_shown && name == TRACED;
        if is_shown && !self.is_complete && !name.is_empty() {
            let separator: &[u8] = if self.length == 0 { b"" } else { b"::" };
            for &byte in separator.iter().chain(name) {
                *self.buffer.get_mut(self.length)? = byte;
                self.length = self.length.wrapping_add(1);
            }
        }
        Some(())
    }

    /// Appends the path or type that starts at `position`, and returns to the current position.
    fn show_at(&mut self, position: usize, depth: u8) -> Option<()> {
        let here = core::mem::replace(&mut self.at, position);
        self.ty(depth, true)?;
        self.at = here;
        Some(())
    }

    fn path(&mut self, depth: u8, is_shown: bool) -> Option<()> {
        let depth = self.deeper(depth)?;
        match self.next()? {
            b'C' => self.segment(is_shown),
            b'N' => {
                // The namespaces of closures and of the compiler's shims are capital letters.
                let is_named = self.next()?.is_ascii_lowercase();
                self.path(depth, is_shown)?;
                self.segment(is_shown && is_named)
            }
            b'I' => {
                self.path(depth, is_shown)?;
                self.list(depth)
            }
            tag @ (b'M' | b'X' | b'Y') => self.implementation(tag, depth, is_shown),
            b'B' => match self.number()? {
                position if is_shown => self.show_at(position, depth),
                _ => Some(()),
            },
            _ => None,
        }
    }

    /// An `impl` is named after its type. If the type has no path, it is named after its trait, or
    /// else its module.
    fn implementation(&mut self, tag: u8, depth: u8, is_shown: bool) -> Option<()> {
        self.optional(b's')?;
        let (module, before) = (self.at, self.length);
        if tag != b'Y' {
            self.path(depth, false)?;
        }
        self.ty(depth, is_shown)?;
        let is_nameless = is_shown && self.length == before;
        match tag {
            b'M' if is_nameless => self.show_at(module, depth),
            b'M' => Some(()),
            _ => self.path(depth, is_nameless),
        }
    }

    /// Skips generic arguments or types, up to the `E` that ends them.
    fn list(&mut self, depth: u8) -> Option<()> {
        while !self.eat(b'E') {
            if self.eat(b'L') {
                self.number()?;
            } else if self.eat(b'K') {
                self.constant()?;
            } else {
                self.ty(depth, false)?;
            }
        }
        Some(())
    }

    fn constant(&mut self) -> Option<()> {
        match self.next()? {
            b'p' => Some(()),
            // A back reference, or a simple type and then digits.
            b'B' | b'a'..=b'z' => self.number().map(drop),
            _ => None,
        }
    }

    /// A type. Only a type with a path, or a pointer to one, appends anything.
    fn ty(&mut self, depth: u8, is_shown: bool) -> Option<()> {
        if b"CNIMXYB".contains(self.text.get(self.at)?) {
            return self.path(depth, is_shown);
        }
        let depth = self.deeper(depth)?;
        match self.next()? {
            b'a'..=b'z' => Some(()),
            b'R' | b'Q' | b'P' | b'O' => {
                self.optional(b'L')?;
                self.ty(depth, is_shown)
            }
            b'S' => self.ty(depth, false),
            b'A' => self.ty(depth, false).and_then(|()| self.constant()),
            b'T' => self.list(depth),
            b'F' => {
                self.optional(b'G')?;
                self.eat(b'U');
                if self.eat(b'K') && !self.eat(b'C') {
                    self.identifier()?;
                }
                self.list(depth)?;
                self.ty(depth, false)
            }
            b'D' => self.traits(depth, is_shown),
            _ => None,
        }
    }

    /// A trait object, which is named after its first trait.
    fn traits(&mut self, depth: u8, mut is_shown: bool) -> Option<()> {
        self.optional(b'G')?;
        while !self.eat(b'E') {
            self.path(depth, core::mem::take(&mut is_shown))?;
            while self.eat(b'p') {
                self.identifier()?;
                self.ty(depth, false)?;
            }
        }
        self.optional(b'L')
    }
}
