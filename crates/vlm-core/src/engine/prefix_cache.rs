//! The keys and values of recent sequences, for later ones that start alike.

use std::collections::VecDeque;

use tensor_backend::Kernels;

use crate::model::KvCache;

const MOST_SEQUENCES: usize = 16;
/// A shorter prefix is not worth a copy.
pub(super) const LEAST_SHARED: usize = 16;

/// What tells whether two sequences start alike.
pub(super) struct Content {
    /// A number for each token, which stands for its embedding.
    pub(super) marks: Vec<u128>,
    /// Whether the positions are those for long prompts.
    pub(super) is_stretched: bool,
}

pub(super) struct Prefix<K: Kernels> {
    pub(super) content: Content,
    pub(super) cache: KvCache<K>,
}

impl<K: Kernels> Prefix<K> {
    pub(super) fn push(&mut self, token: u32) {
        self.content.marks.push(token.into());
    }

    /// How many tokens it has in common with a prompt, read or not. The prompt's last is never among them.
    pub(super) fn in_common(&self, prompt: &Content) -> usize {
        let wanted =
            prompt.marks.split_last().filter(|_| prompt.is_stretched == self.content.is_stretched);
        wanted.map_or(0, |(_, marks)| {
            self.content.marks.iter().zip(marks).take_while(|(a, b)| a == b).count()
        })
    }
}

/// The oldest is at the front, and goes first.
pub(super) struct PrefixCache<K: Kernels> {
    kept: VecDeque<Prefix<K>>,
    /// What all but the latest may have room for together.
    most_tokens: usize,
}

impl<K: Kernels> PrefixCache<K> {
    pub(super) fn new(most_tokens: usize) -> Self {
        Self { kept: VecDeque::new(), most_tokens }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Prefix<K>> {
        self.kept.iter()
    }

    pub(super) fn keep(&mut self, mut prefix: Prefix<K>) {
        prefix.content.marks.truncate(prefix.cache.length());
        if prefix.content.marks.len() < LEAST_SHARED {
            return;
        }
        self.kept.retain(|old| !prefix.content.marks.starts_with(&old.content.marks));
        while self.kept.len() >= MOST_SEQUENCES
            || self.kept.iter().map(|old| old.cache.capacity()).sum::<usize>() > self.most_tokens
        {
            self.kept.pop_front();
        }
        self.kept.push_back(prefix);
    }
}
