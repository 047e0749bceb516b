// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Matrix`] reads `tests/matrix`, which gives each guest test a [`Tier`] on each kernel.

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

/// One kernel's column: a tier, or none, for each prefix of a test's name.
#[derive(Debug)]
pub struct Matrix<'a>(Vec<(&'a str, Option<Tier>)>);

impl<'a> Matrix<'a> {
    pub fn parse(text: &'a str, kernel: &str) -> Result<Self> {
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        let mut rows = lines
            .map(|line| Vec::from_iter(line.split_whitespace()))
            .filter(|words| !words.is_empty());
        let heading = rows.next().context("there is no heading")?;
        let kernels = &heading[..heading.len() - 1];
        let column = kernels.iter().position(|name| *name == kernel);
        let column = column.with_context(|| format!("{kernel} is not one of {kernels:?}"))?;

        let mut matrix = Self(Vec::new());
        for words in rows {
            ensure!(words.len() == heading.len(), "{words:?} is no whole row");
            let prefix = words[kernels.len()].trim_start_matches('*');
            let is_new = matrix.0.iter().all(|row| row.0 != prefix);
            ensure!(is_new, "there are two rows for {prefix}");
            let tier = (words[column] != "-").then(|| words[column].parse());
            matrix.0.push((prefix, tier.transpose()?));
        }
        Ok(matrix)
    }

    /// Fails if a row names none of `tests`, as after a test was renamed.
    pub fn check(&self, tests: &[&str]) -> Result<()> {
        for (prefix, _) in &self.0 {
            let is_used = tests.iter().any(|test| test.starts_with(prefix));
            ensure!(is_used, "no test's name begins with {prefix}");
        }
        Ok(())
    }

    /// The longest prefix decides. `None` means that the test does not run on this kernel.
    pub fn tier(&self, test: &str) -> Option<Tier> {
        let rows = self.0.iter().filter(|(prefix, _)| test.starts_with(prefix));
        rows.max_by_key(|(prefix, _)| prefix.len())?.1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "# A comment.\n\
        new   old   TEST\n\n\
        long  -     pipe::slow\n\
        quick full  *\n\
        quick quick pipe::\n";

    #[test]
    fn the_longest_prefix_decides() {
        let tiers = |kernel| {
            let matrix = Matrix::parse(TEXT, kernel).unwrap();
            ["raw::a", "pipe::a", "pipe::slow_reader"].map(|test| matrix.tier(test))
        };
        let [quick, long, full] = [Tier::Quick, Tier::Long, Tier::Full].map(Some);
        assert_eq!(tiers("new"), [quick, quick, long]);
        assert_eq!(tiers("old"), [full, quick, None]);
    }

    #[test]
    fn a_row_that_names_no_test_is_refused() {
        let matrix = Matrix::parse(TEXT, "new").unwrap();
        matrix.check(&["pipe::slow_reader"]).unwrap();
        let error = matrix.check(&["pipe::stopped_reader"]).unwrap_err();
        assert!(error.to_string().ends_with("pipe::slow"), "{error}");
    }

    #[test]
    fn mistakes_are_named() {
        for (row, kernel, cause) in [
            ("", "newest", "newest is not one of"),
            ("quick raw::", "new", "no whole row"),
            ("soon - raw::", "new", "not one of the tiers"),
            ("full - pipe::", "new", "two rows for pipe::"),
        ] {
            let error = Matrix::parse(&format!("{TEXT}{row}"), kernel).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
