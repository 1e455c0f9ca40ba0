//! Keys and values. A launch binds few buffers, so the caches that it serves together are ranges of one.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use burn::tensor::DType;
use burn_cubecl::CubeRuntime;

use crate::Heads;
use crate::gpu::Matrices;

/// A key-value cache of [`Gpu`](crate::gpu::Gpu).
#[derive(Debug)]
pub struct Cache<R: CubeRuntime> {
    pub(in crate::gpu) heads: Heads,
    pub(in crate::gpu) length: usize,
    pub(super) pool: Arc<Mutex<Pool<R>>>,
    /// Its rows of the pool.
    pub(super) room: Range<usize>,
}

#[derive(Debug)]
pub(super) struct Pool<R: CubeRuntime> {
    /// A row for each token: its keys, then its values. Growing replaces it, so launches hold the lock.
    pub(super) rows: Matrices<R>,
    /// The end of each cache's room, by its start.
    taken: BTreeMap<usize, usize>,
}

pub(super) fn lock<R: CubeRuntime>(pool: &Mutex<Pool<R>>) -> MutexGuard<'_, Pool<R>> {
    pool.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<R: CubeRuntime> Pool<R> {
    /// The first gap that fits, or else new rows at the end. `None` if the device binds no buffer so large.
    fn reserve(&mut self, capacity: usize) -> Option<Range<usize>> {
        let mut start = 0;
        for (&next, &end) in &self.taken {
            if start + capacity <= next {
                break;
            }
            start = end;
        }
        let (end, [.., held, columns]) = (start + capacity, self.rows.shape());
        if end > held {
            let most = self.rows.most_bytes() / (columns * self.rows.dtype().size());
            let wanted = (end <= most).then(|| end.max(held + held / 2).min(most))?;
            let grown = self.rows.allocate([wanted, columns], self.rows.dtype());
            self.rows.copy_to(&grown.rows(0..held));
            self.rows = grown;
        }
        self.taken.insert(start, end);
        Some(start..end)
    }
}

impl<R: CubeRuntime> Cache<R> {
    /// In a pool of its own.
    pub(in crate::gpu) fn new(
        device: &R::Device,
        dtype: DType,
        heads: Heads,
        capacity: usize,
    ) -> Self {
        let capacity = capacity.max(1);
        Self::filling(
            Matrices::empty(device, [capacity, 2 * heads.key_value * heads.width], dtype),
            heads,
        )
    }

    fn filling(rows: Matrices<R>, heads: Heads) -> Self {
        let room = 0..rows.shape()[2];
        let pool = Pool { rows, taken: [(room.start, room.end)].into() };
        Self { heads, length: 0, pool: Arc::new(Mutex::new(pool)), room }
    }

    /// In the same pool, if that can hold it.
    pub(in crate::gpu) fn copy(&self, length: usize, capacity: usize) -> Self {
        let (length, capacity, mut pool) =
            (length.min(self.length), capacity.max(1), lock(&self.pool));
        assert!(length <= capacity, "the copy has no room for {length} tokens");
        let (mut copy, target) = match pool.reserve(capacity) {
            Some(room) => {
                let target = pool.rows.rows(room.clone());
                (Self { heads: self.heads, length, pool: self.pool.clone(), room }, target)
            }
            None => {
                let rows = pool.rows.allocate([capacity, pool.rows.shape()[3]], pool.rows.dtype());
                (Self::filling(rows.clone(), self.heads), rows)
            }
        };
        copy.length = length;
        if length > 0 {
            pool.rows
                .rows(self.room.start..self.room.start + length)
                .copy_to(&target.rows(0..length));
        }
        copy
    }
}

impl<R: CubeRuntime> Drop for Cache<R> {
    fn drop(&mut self) {
        lock(&self.pool).taken.remove(&self.room.start);
    }
}
