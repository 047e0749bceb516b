// SPDX-License-Identifier: MIT OR Apache-2.0

//! C's integer types, as a 64-bit kernel has them.

use std::fmt;

/// An integer type of 1, 2, 4 or 8 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IntType {
    pub(crate) bytes: u8,
    pub(crate) is_signed: bool,
}

/// The typedefs that formats cast to, and that are the same in every configuration.
const TYPEDEFS: [(IntType, &str); 8] = [
    (IntType::unsigned(1), "u8 __u8 uint8_t u_char blk_status_t"),
    (IntType::signed(1), "s8 __s8 int8_t"),
    (
        IntType::unsigned(2),
        "u16 __u16 uint16_t __be16 __le16 umode_t",
    ),
    (IntType::signed(2), "s16 __s16 int16_t"),
    (
        IntType::unsigned(4),
        "u32 __u32 uint32_t uint __be32 __le32 gfp_t dev_t fmode_t uid_t gid_t vm_fault_t \
         blk_opf_t req_flags_t isolate_mode_t slab_flags_t tid_t",
    ),
    (IntType::INT, "s32 __s32 int32_t pid_t __kernel_rwf_t"),
    (
        IntType::ULONG,
        "u64 __u64 uint64_t ulong __be64 __le64 size_t sector_t pgoff_t ino_t uintptr_t \
         phys_addr_t dma_addr_t vm_flags_t pteval_t pmdval_t",
    ),
    (IntType::LONG, "s64 __s64 int64_t ssize_t loff_t ktime_t"),
];

impl IntType {
    pub(crate) const INT: Self = Self::signed(4);
    pub(crate) const LONG: Self = Self::signed(8);
    pub(crate) const ULONG: Self = Self::unsigned(8);
    /// The kernel is compiled with `-funsigned-char`.
    pub(crate) const CHAR: Self = Self::unsigned(1);

    pub(crate) const fn signed(bytes: u8) -> Self {
        Self {
            bytes,
            is_signed: true,
        }
    }

    pub(crate) const fn unsigned(bytes: u8) -> Self {
        Self {
            bytes,
            is_signed: false,
        }
    }

    pub(crate) fn sized(bytes: usize, is_signed: bool) -> Option<Self> {
        [1, 2, 4, 8].contains(&bytes).then_some(Self {
            bytes: bytes as u8,
            is_signed,
        })
    }

    /// The type that `words` name, such as `unsigned long` or `u32`.
    pub(crate) fn named(words: &[&str]) -> Option<Self> {
        let mut words = words.to_vec();
        words.retain(|word| !["const", "volatile"].contains(word));
        let typedef = TYPEDEFS
            .iter()
            .find(|(_, names)| names.split(' ').any(|name| words == [name]));
        if let Some(&(kind, _)) = typedef {
            return Some(kind);
        }
        let keywords = ["signed", "unsigned", "char", "short", "int", "long"];
        if words.is_empty() || !words.iter().all(|word| keywords.contains(word)) {
            return None;
        }
        let has = |word| words.contains(&word);
        let sizes = [("char", 1), ("short", 2), ("long", 8)];
        Some(Self {
            bytes: sizes.iter().find(|it| has(it.0)).map_or(4, |it| it.1),
            is_signed: has("signed") || !(has("unsigned") || has("char")),
        })
    }

    pub(crate) fn promoted(self) -> Self {
        if self.bytes < Self::INT.bytes {
            Self::INT
        } else {
            self
        }
    }

    /// The type that C's usual arithmetic conversions give two operands.
    pub(crate) fn common(self, other: Self) -> Self {
        let rank = |kind: &Self| (kind.bytes, !kind.is_signed);
        std::cmp::max_by_key(self.promoted(), other.promoted(), rank)
    }

    /// Converts `bits` to this type.
    pub(crate) fn of(self, bits: u64) -> Int {
        let unused = 64 - 8 * u32::from(self.bytes);
        let bits = if self.is_signed {
            ((bits << unused) as i64 >> unused) as u64
        } else {
            bits << unused >> unused
        };
        Int { bits, kind: self }
    }

    /// The integer at the start of `bytes`.
    pub(crate) fn read(self, bytes: &[u8]) -> Option<Int> {
        let (mut word, size) = ([0; 8], self.bytes.into());
        word[..size].copy_from_slice(bytes.get(..size)?);
        Some(self.of(u64::from_le_bytes(word)))
    }
}

/// An integer. Its `bits` are extended to 64 as its type demands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Int {
    pub(crate) bits: u64,
    pub(crate) kind: IntType,
}

impl Int {
    pub(crate) fn value(self) -> i128 {
        if self.kind.is_signed {
            (self.bits as i64).into()
        } else {
            self.bits.into()
        }
    }
}

impl From<bool> for Int {
    fn from(truth: bool) -> Self {
        IntType::INT.of(truth.into())
    }
}

impl fmt::Display for Int {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value().fmt(f)
    }
}
