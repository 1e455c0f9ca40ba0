use std::fmt;

use serde::{Deserialize, Serialize};

/// Which of our two implementations runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Implementation {
    /// The custom kernels.
    Kernels,
    /// burn's stock operations.
    Burn,
}

/// A shape to time. The PyTorch script reads the same fields.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Case {
    /// CAF on one picture.
    Caf(CafCase),
    /// Both losses and their gradients.
    Loss(LossCase),
}

/// The sizes of one attention.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct CafCase {
    pub heads: usize,
    pub width: usize,
    pub queries: usize,
    pub keys: usize,
}

/// The sizes of one loss. Each position has a label, and a teacher that names `top_k` tokens.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct LossCase {
    pub positions: usize,
    pub width: usize,
    pub vocabulary: usize,
    pub top_k: usize,
}

impl Case {
    /// Every case, in the order of the tables.
    pub fn all() -> Vec<Self> {
        let caf = |width, queries, keys| Self::Caf(CafCase { heads: 8, width, queries, keys });
        let loss = |width, vocabulary| {
            Self::Loss(LossCase { positions: 2048, width, vocabulary, top_k: 20 })
        };
        let mut cases = Vec::new();
        // The heads of SmolVLM-256M, InternVL3-1B and InternVL3-8B, on one tile and on thirteen.
        for width in [72, 112, 448] {
            for (queries, keys) in [(64, 256), (64, 3328), (512, 256), (512, 3328)] {
                cases.push(caf(width, queries, keys));
            }
        }
        // The output heads of SmolVLM-256M and Qwen2.5-0.5B.
        cases.extend([loss(576, 49_280), loss(896, 151_936)]);
        cases
    }
}

impl CafCase {
    /// The operations in the forward pass's products, in the cheaper order. The backward pass needs twice as many.
    pub fn operations(self) -> f64 {
        let Self { heads, width, queries, keys } = self;
        (2 * heads * width * (2 * queries * keys).min(width * (queries + keys))) as f64
    }
}

impl LossCase {
    /// The operations in the three products that any implementation needs.
    pub fn operations(self) -> f64 {
        (3 * 2 * self.positions * self.width * self.vocabulary) as f64
    }

    /// The numbers in the two gradients.
    pub fn gradient_elements(self) -> usize {
        self.width * (self.positions + self.vocabulary)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Caf(CafCase { width, queries, keys, .. }) => {
                write!(formatter, "width={width} queries={queries} keys={keys}")
            }
            Self::Loss(LossCase { vocabulary, positions, .. }) => {
                write!(formatter, "vocabulary={vocabulary} positions={positions}")
            }
        }
    }
}
