//! The decoder's memory of recent prompts, for later ones that start alike.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use tensor_backend::Kernels;

use crate::nn::DecoderState;

/// The most prompts that are kept, and the most tokens in all but the latest.
const MOST_PROMPTS: usize = 4;
const MOST_TOKENS: usize = 4096;
/// A shorter prefix is not worth a copy.
const LEAST_SHARED: usize = 16;

pub(crate) struct Prefix<K: Kernels> {
    /// A number for each token, which tells its content.
    pub(crate) marks: Vec<u128>,
    /// Whether the positions are those for long prompts.
    pub(crate) is_stretched: bool,
    pub(crate) state: DecoderState<K>,
}

/// The latest last.
pub(crate) struct Prefixes<K: Kernels>(Mutex<VecDeque<Arc<Prefix<K>>>>);

impl<K: Kernels> Prefixes<K> {
    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    /// The prompt that starts most like this one, and how many tokens they share. The last token is never among them.
    pub(crate) fn longest(
        &self,
        marks: &[u128],
        is_stretched: bool,
    ) -> Option<(Arc<Prefix<K>>, usize)> {
        let (_, marks) = marks.split_last()?;
        let kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let shared = |prefix: &Arc<Prefix<K>>| {
            (prefix.clone(), prefix.marks.iter().zip(marks).take_while(|(a, b)| a == b).count())
        };
        let alike = kept.iter().filter(|prefix| prefix.is_stretched == is_stretched).map(shared);
        alike.max_by_key(|&(_, shared)| shared).filter(|&(_, shared)| shared >= LEAST_SHARED)
    }

    pub(crate) fn keep(&self, prefix: Prefix<K>) {
        if prefix.marks.len() < LEAST_SHARED {
            return;
        }
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        kept.retain(|old| !prefix.marks.starts_with(&old.marks));
        while kept.len() >= MOST_PROMPTS
            || kept.iter().map(|old| old.marks.len()).sum::<usize>() > MOST_TOKENS
        {
            kept.pop_front();
        }
        kept.push_back(Arc::new(prefix));
    }
}
