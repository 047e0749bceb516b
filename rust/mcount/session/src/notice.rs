// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Notice`]: a message from a process about a program.

use crate::executable::Obstacle;
use core::sync::atomic::{AtomicU32, AtomicU8, Ordering::*};

const FREE: u32 = 0;
const CLAIMED: u32 = 1;
const TEXT_BYTES: usize = 252;

/// In the text for a program that is executed by its descriptor, this comes between the descriptor's
/// path and the file's.
pub const LINK_ARROW: &str = " -> ";

/// What a notice says of the program or the library in its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoticeKind {
    /// The runtime has started in it. The text is the process's name.
    Attached,
    /// It is about to be executed, and cannot be traced.
    Untraceable(Obstacle),
    /// That has failed.
    NotExecuted,
    /// It was loaded into a new namespace, and ran its constructors before its hooks were rebound.
    ConstructorsMissed,
    /// Its tables could not be changed.
    Unpatchable,
}

impl NoticeKind {
    const SIMPLE: [Self; 4] = [
        Self::Attached,
        Self::NotExecuted,
        Self::ConstructorsMissed,
        Self::Unpatchable,
    ];

    /// Each kind with its state in a [`Notice`].
    fn numbered() -> impl Iterator<Item = (u32, Self)> {
        let all = Self::SIMPLE
            .into_iter()
            .chain(Obstacle::ALL.map(Self::Untraceable));
        (CLAIMED + 1..).zip(all)
    }
}

/// Any process fills a free one, and the recorder frees it.
#[repr(C)]
pub struct Notice {
    state: AtomicU32,
    text: [AtomicU8; TEXT_BYTES],
}

impl Notice {
    /// Says whether the notice was free. A long text loses its start.
    pub fn try_post(&self, kind: NoticeKind, text: &[u8]) -> bool {
        let is_claimed = (self.state.compare_exchange(FREE, CLAIMED, Acquire, Relaxed)).is_ok();
        if is_claimed {
            let kept = text.iter().skip(text.len().saturating_sub(TEXT_BYTES));
            for (shared, &byte) in self.text.iter().zip(kept.chain(&[0])) {
                shared.store(byte, Relaxed);
            }
            let state = NoticeKind::numbered().find(|&(_, it)| it == kind);
            self.state.store(state.map_or(FREE, |it| it.0), Release);
        }
        is_claimed
    }

    /// Frees a notice that has been posted, and gives its content.
    pub fn take<Text: FromIterator<u8>>(&self) -> Option<(NoticeKind, Text)> {
        let state = Some(self.state.load(Acquire)).filter(|&it| it > CLAIMED)?;
        let bytes = self.text.iter().map(|byte| byte.load(Relaxed));
        let text = bytes.take_while(|&byte| byte != 0).collect();
        self.state.store(FREE, Release);
        Some((NoticeKind::numbered().find(|it| it.0 == state)?.1, text))
    }
}
