//! The projected features of recent pictures, for further questions about them.

use std::collections::VecDeque;

use safekeep::Digest;
use tensor_backend::{Kernels, Rows};

use crate::processor::Piece;

/// 32 MiB of f32. The latest piece is kept whatever its size.
const MOST_VALUES: usize = 8 << 20;
/// The pieces are searched in turn.
const MOST_PIECES: usize = 512;

/// The least recently used is at the front, and goes first.
pub(super) struct FeatureCache<K: Kernels>(VecDeque<(Digest, Rows<K>)>);

impl<K: Kernels> FeatureCache<K> {
    pub(super) fn new() -> Self {
        Self(VecDeque::new())
    }

    pub(super) fn get(&mut self, piece: Piece) -> Option<Rows<K>> {
        let (_, features) =
            self.0.remove(self.0.iter().position(|(stamp, _)| *stamp == piece.stamp)?)?;
        self.0.push_back((piece.stamp, features.clone()));
        Some(features)
    }

    pub(super) fn insert(&mut self, piece: Piece, features: Rows<K>) {
        self.0.push_back((piece.stamp, features));
        let size = |(_, features): &(Digest, Rows<K>)| features.shape().num_elements();
        while self.0.len() > MOST_PIECES
            || self.0.len() > 1 && self.0.iter().map(size).sum::<usize>() > MOST_VALUES
        {
            self.0.pop_front();
        }
    }
}
