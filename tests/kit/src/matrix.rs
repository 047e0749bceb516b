// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Matrix`] reads `tests/matrix`, which gives each guest test a [`Tier`] on each kernel,
//! under each [`Hook`].

use anyhow::{bail, ensure, Context, Error, Result};
use std::str::FromStr;

/// Which command runs a test. `tests/matrix` explains each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tier {
    Quick,
    Long,
    Full,
    Stress,
}

impl FromStr for Tier {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        Ok(match word {
            "quick" => Self::Quick,
            "long" => Self::Long,
            "full" => Self::Full,
            "stress" => Self::Stress,
            _ => bail!("{word:?} is not one of the tiers quick, long, full and stress"),
        })
    }
}

/// The module's parameter `hook`, for a whole boot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hook {
    Auto,
    Ftrace,
}

impl Hook {
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Ftrace => "ftrace",
        }
    }
}

impl FromStr for Hook {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        let mut hooks = [Self::Auto, Self::Ftrace].into_iter();
        let hook = hooks.find(|hook| hook.name() == word);
        hook.with_context(|| format!("{word:?} is not one of the hooks auto and ftrace"))
    }
}

/// What a rule does to its tests on one kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Effect {
    None,
    SetTier(Tier),
    Exclude,
}

#[derive(Debug)]
struct Rule<'a> {
    effect: Effect,
    prefixes: Vec<&'a str>,
    exceptions: Vec<&'a str>,
}

impl Rule<'_> {
    fn new(verb: &str, names_this_kernel: bool) -> Result<Self> {
        let (if_named, otherwise) = match verb {
            "never" => (Effect::Exclude, Effect::None),
            "only" => (Effect::None, Effect::Exclude),
            tier => (Effect::SetTier(tier.parse()?), Effect::None),
        };
        Ok(Self {
            effect: if names_this_kernel {
                if_named
            } else {
                otherwise
            },
            prefixes: Vec::new(),
            exceptions: Vec::new(),
        })
    }

    /// A tier whose heading names no hook is for `auto`, and such an exclusion is for both.
    fn under(mut self, hook: Hook, named: Option<Hook>) -> Self {
        let is_tier = matches!(self.effect, Effect::SetTier(_));
        if named
            .or(is_tier.then_some(Hook::Auto))
            .is_some_and(|it| it != hook)
        {
            self.effect = Effect::None;
        }
        self
    }

    fn covers(&self, test: &str) -> bool {
        let is_among = |prefixes: &[&str]| prefixes.iter().any(|prefix| test.starts_with(prefix));
        is_among(&self.prefixes) && !is_among(&self.exceptions)
    }
}

/// The rules, as they apply to one kernel under one hook.
#[derive(Debug)]
pub struct Matrix<'a> {
    /// The kernel's name, and what it is.
    labels: Vec<&'a str>,
    /// Those of all kernels.
    known_labels: Vec<&'a str>,
    rules: Vec<Rule<'a>>,
}

impl<'a> Matrix<'a> {
    pub fn parse(text: &'a str, kernel: &str, hook: Hook) -> Result<Self> {
        let (mut kernels, mut rules) = (Vec::<Vec<&str>>::new(), Vec::<Rule>::new());

        for line in text.lines().filter(|line| !line.trim().starts_with('#')) {
            match &Vec::from_iter(line.split_whitespace())[..] {
                [] => {}
                ["kernel", labels @ ..] if !labels.is_empty() => kernels.push(labels.into()),
                [verb, "on", named @ ..] => {
                    let (named, named_hook) = match named {
                        [named @ .., "under", hook] => (named, Some(hook.parse()?)),
                        _ => (named, None),
                    };
                    let (matrix, mut is_named) = (Self::without_rules(&kernels, kernel)?, false);
                    for label in named {
                        is_named |= matrix.kernel_is(label)?;
                    }
                    rules.push(Rule::new(verb, is_named)?.under(hook, named_hook));
                }
                [word] => {
                    let rule = rules.last_mut();
                    let rule = rule.with_context(|| format!("{word} is below no heading"))?;
                    match word.strip_prefix('!') {
                        Some(prefix) => rule.exceptions.push(prefix),
                        None => rule.prefixes.push(word.trim_start_matches('*')),
                    }
                }
                _ => bail!("{line:?} is no kernel, heading or test"),
            }
        }
        Ok(Self {
            rules,
            ..Self::without_rules(&kernels, kernel)?
        })
    }

    fn without_rules(kernels: &[Vec<&'a str>], kernel: &str) -> Result<Self> {
        let names = Vec::from_iter(kernels.iter().map(|labels| labels[0]));
        let labels = kernels.iter().find(|labels| labels[0] == kernel).cloned();
        Ok(Self {
            labels: labels.with_context(|| format!("{kernel} is not one of {names:?}"))?,
            known_labels: kernels.concat(),
            rules: Vec::new(),
        })
    }

    /// Whether the kernel has this name, or is such a one: `6.12`, say.
    pub fn kernel_is(&self, label: &str) -> Result<bool> {
        ensure!(self.known_labels.contains(&label), "no kernel is {label}");
        Ok(self.labels.contains(&label))
    }

    /// Fails if a line names none of `tests`, as after a test was renamed.
    pub fn check(&self, tests: &[&str]) -> Result<()> {
        for rule in &self.rules {
            for prefix in rule.prefixes.iter().chain(&rule.exceptions) {
                let is_used = tests.iter().any(|test| test.starts_with(prefix));
                ensure!(is_used, "no test's name begins with {prefix}");
            }
        }
        Ok(())
    }

    /// `None` means that the test does not run on this kernel.
    pub fn tier(&self, test: &str) -> Option<Tier> {
        let mut rules = self.rules.iter().filter(|rule| rule.covers(test));
        rules.try_fold(Tier::Full, |tier, rule| match rule.effect {
            Effect::None => Some(tier),
            Effect::SetTier(later) => Some(later),
            Effect::Exclude => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "# A comment.
        kernel new big
        kernel old big
        kernel tiny

        never on old
            pipe::slow
        quick on new
            *
        long on big
            pipe::
            !pipe::fast
        only on big
            raw::large
    ";

    #[test]
    fn exclusions_and_then_the_last_tier_decide() {
        let tiers = |kernel| {
            let matrix = Matrix::parse(TEXT, kernel, Hook::Auto).unwrap();
            let tests = ["raw::a", "raw::large", "pipe::fast", "pipe::slow_reader"];
            tests.map(|test| matrix.tier(test))
        };
        let [quick, long, full] = [Tier::Quick, Tier::Long, Tier::Full].map(Some);
        assert_eq!(tiers("new"), [quick, quick, quick, long]);
        assert_eq!(tiers("old"), [full, full, full, None]);
        assert_eq!(tiers("tiny"), [full, None, full, full]);
    }

    #[test]
    fn the_forced_hook_has_tiers_of_its_own_and_shares_the_exclusions() {
        let text =
            format!("{TEXT}quick on old under ftrace\nraw::a\nnever on big under ftrace\nraw::b");
        let tiers = |hook| {
            let matrix = Matrix::parse(&text, "old", hook).unwrap();
            ["raw::a", "raw::b", "pipe::any", "pipe::slow"].map(|test| matrix.tier(test))
        };
        let [quick, long, full] = [Tier::Quick, Tier::Long, Tier::Full].map(Some);
        assert_eq!(tiers(Hook::Auto), [full, full, long, None]);
        assert_eq!(tiers(Hook::Ftrace), [quick, None, full, None]);
    }

    #[test]
    fn a_line_that_names_no_test_is_refused() {
        let matrix = Matrix::parse(TEXT, "new", Hook::Auto).unwrap();
        let tests = ["pipe::slow_reader", "raw::large", "pipe::fast"];
        matrix.check(&tests).unwrap();
        for (tests, unused) in [(&tests[1..], "pipe::slow"), (&tests[..2], "pipe::fast")] {
            let error = matrix.check(tests).unwrap_err();
            assert!(error.to_string().ends_with(unused), "{error}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (line, kernel, cause) in [
            ("", "big", "big is not one of"),
            ("quick raw::", "new", "no kernel, heading or test"),
            ("soon on old", "new", "not one of the tiers"),
            ("never on old under bpf", "new", "not one of the hooks"),
            ("never on small", "new", "no kernel is small"),
        ] {
            let error = Matrix::parse(&format!("{TEXT}{line}"), kernel, Hook::Auto).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
