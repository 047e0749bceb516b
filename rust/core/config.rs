// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The settings, the parsers for what users write to them, and the planner.

/// Declares an enum whose variants users choose by name, and the error for any other name.
macro_rules! choices {
    ($(#[$doc:meta])* $type:ident, $error:expr; $($variant:ident $name:literal),*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $type {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl $type {
            /// Every choice. `as u8` gives the position here.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// What users call it.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The choice with this name.
            pub fn parse(name: &[u8]) -> Result<Self, InputError> {
                let found = Self::ALL.iter().find(|choice| choice.name().as_bytes() == name);
                found.copied().ok_or($error)
            }
        }

        impl core::fmt::Display for $type {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.write_str(self.name())
            }
        }
    };
}

pub mod conditions;
pub mod cpumask;
pub mod dump;
pub mod events;
pub mod features;
pub mod filter;
pub mod input;
pub mod muting;
pub mod nearest;
pub mod options;
pub mod pattern;
pub mod pids;
pub mod plan;
pub mod programs;
pub mod selection;
pub mod settings;
pub mod tiers;
pub mod triggers;
