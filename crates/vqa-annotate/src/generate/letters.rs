use std::collections::HashMap;

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use super::slot::{Made, random};

/// Spreads right answers evenly over the letters.
pub(super) struct Letters {
    /// For each number of options, how often each place has been right.
    uses: HashMap<usize, Vec<usize>>,
    random: Xoshiro256PlusPlus,
}

impl Letters {
    pub(super) fn new(seed: u64) -> Self {
        Self { uses: HashMap::new(), random: random(seed, "letters") }
    }

    /// The least used places, in order. Ties are drawn by lot, so the letters follow no pattern.
    pub(super) fn place(&mut self, made: &Made) -> Vec<usize> {
        let (right, count) =
            (made.written.right.len(), made.written.right.len() + made.written.wrong.len());
        let (uses, mut places) =
            (self.uses.entry(count).or_insert_with(|| vec![0; count]), Vec::from_iter(0..count));
        places.sort_by_cached_key(|&place| (uses[place], self.random.random::<u32>()));
        places.truncate(right);
        places.iter().for_each(|&place| uses[place] += 1);
        places.sort_unstable();
        places
    }
}
