use serde::{Deserialize, Serialize};

/// The choices that CAF's formula leaves open.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CafOptions {
    /// The function φ.
    pub kernel: Kernel,
    /// The factor s.
    pub scale: Scale,
}

impl CafOptions {
    /// Sets the function φ.
    #[must_use]
    pub fn with_kernel(self, kernel: Kernel) -> Self {
        Self { kernel, ..self }
    }

    /// Sets the factor s.
    #[must_use]
    pub fn with_scale(self, scale: Scale) -> Self {
        Self { scale, ..self }
    }
}

/// The kernel function φ, applied to each element of the queries and the keys.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kernel {
    /// `x`
    #[default]
    Identity,
    /// `max(x, 0)`
    Relu,
    /// `x + 1` above zero, and `exp(x)` below.
    EluPlusOne,
}

/// The factor s on the product of a query and a key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scale {
    /// `1 / (N·√d)` for N valid keys of width d, as in InLine attention. Outputs keep their size as N grows.
    #[default]
    InLine,
    /// A constant. `Fixed(1.0)` is the formula as the RoadSceneVQA paper prints it.
    Fixed(f32),
}

impl Scale {
    /// The part of s that does not depend on N.
    pub(crate) fn constant(self, width: usize) -> f32 {
        match self {
            Self::InLine => (width as f32).sqrt().recip(),
            Self::Fixed(scale) => scale,
        }
    }

    /// Whether s is the [constant](Self::constant) divided by N.
    pub(crate) fn is_per_key(self) -> bool {
        self == Self::InLine
    }
}
