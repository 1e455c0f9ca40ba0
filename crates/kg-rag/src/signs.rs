use std::sync::Arc;

use vlm_api::{Error, Identity, Image, Observation, Perceiver};

use crate::Index;

/// A [`Perceiver`] of the figures in an index. Each sign that it finds has its figure's caption as its label.
///
/// ```no_run
/// use vlm_api::{Image, Perceiver};
///
/// let signs = kg_rag::SignMatcher::new(kg_rag::Index::open("rules.db")?);
/// for sign in signs.perceive(&Image::open("street.jpg")?)? {
///     println!("{} at {:?}", sign.label, sign.bounds);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct SignMatcher(Arc<Index>);

impl SignMatcher {
    /// An index in an `Arc` can be searched meanwhile.
    pub fn new(index: impl Into<Arc<Index>>) -> Self {
        Self(index.into())
    }
}

impl Perceiver for SignMatcher {
    fn name(&self) -> &str {
        "the documents' figures"
    }

    fn identity(&self) -> Identity {
        Identity::default().with("digest", self.0.digest().unwrap_or_default())
    }

    fn perceive(&self, image: &Image) -> Result<Vec<Observation>, Error> {
        Ok(self.0.signs(image)?)
    }
}
