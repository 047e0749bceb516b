// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Scope`]: what the kernel's `ftrace_dump_on_oops` asks of an instance.
//!
//! The value is `[0|1|2|orig_cpu][,NAME[=2|=orig_cpu]]...`, as `ftrace_dump_by_param` reads it.

/// Whose events to dump.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every CPU's.
    AllCpus,
    /// Those of the CPU that has crashed.
    CrashedCpu,
}

impl Scope {
    /// What `value` asks of the top level.
    pub fn of_top_level(value: &[u8]) -> Option<Self> {
        match words(value).next()? {
            b"1" => Some(Self::AllCpus),
            mode => is_crashed_cpu(mode).then_some(Self::CrashedCpu),
        }
    }

    /// What `value` asks of the instance with this name.
    pub fn of_instance(value: &[u8], name: &[u8]) -> Option<Self> {
        let has_mode = Self::of_top_level(value).is_some() || words(value).next() == Some(b"0");
        words(value)
            .skip(has_mode.into())
            .find_map(|word| match word.strip_prefix(name)? {
                [b'=', mode @ ..] if is_crashed_cpu(mode) => Some(Self::CrashedCpu),
                [] | [b'=', ..] => Some(Self::AllCpus),
                _ => None,
            })
    }
}

fn words(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',')
}

fn is_crashed_cpu(mode: &[u8]) -> bool {
    matches!(mode, b"2" | b"orig_cpu")
}

#[cfg(test)]
mod tests {
    use super::Scope::{self, *};

    #[test]
    fn the_value_is_read_as_the_kernel_reads_it() {
        for (value, name, top_level, instance) in [
            ("0", "0", None, None),
            ("", "db", None, None),
            ("1", "1", Some(AllCpus), None),
            ("2", "db", Some(CrashedCpu), None),
            ("orig_cpu,db", "db", Some(CrashedCpu), Some(AllCpus)),
            ("db", "db", None, Some(AllCpus)),
            ("db=2", "db", None, Some(CrashedCpu)),
            ("0,net,db=orig_cpu", "db", None, Some(CrashedCpu)),
            ("1,db=0", "db", Some(AllCpus), Some(AllCpus)),
            ("db2,1", "db", None, None),
            ("db,1", "1", None, Some(AllCpus)),
        ] {
            let (bytes, name) = (value.as_bytes(), name.as_bytes());
            assert_eq!(Scope::of_top_level(bytes), top_level, "{value}");
            assert_eq!(Scope::of_instance(bytes, name), instance, "{value}");
        }
    }
}
