//! Where evidence comes from.

use std::sync::Arc;

use vlm_api::{Digest, Embedder, Figure, Identity, Image};

use crate::{Error, Found, Index, Query, SearchOptions};

/// Finds the evidence for a question. Implement it to have a [`CitedVlm`](crate::CitedVlm) cite a search of your own.
///
/// ```
/// use kg_rag::{Found, Query, Retriever, SearchOptions};
/// use vlm_api::{Error, Passage};
///
/// struct OneRule;
///
/// impl Retriever for OneRule {
///     fn name(&self) -> &str {
///         "one rule"
///     }
///
///     fn retrieve(&self, _: &Query, _: &SearchOptions) -> Result<Found, Error> {
///         Ok(Found::new(vec![Passage::new("site rules", "Never reverse without a guide.")]))
///     }
/// }
///
/// assert_eq!(OneRule.retrieve(&Query::new("May I reverse?"), &Default::default())?.rules.len(), 1);
/// # Ok::<(), Error>(())
/// ```
pub trait Retriever: Send + Sync {
    /// A name that changes when the documents do.
    fn name(&self) -> &str;

    /// What decides the evidence that it finds. The default is the name alone.
    fn identity(&self) -> Identity {
        Identity::named(self.name())
    }

    /// The evidence, best first, within the [budget](SearchOptions::budget). Empty if nothing is relevant.
    fn retrieve(&self, query: &Query, options: &SearchOptions) -> Result<Found, vlm_api::Error>;

    /// Whether a model should describe the query's pictures before it is searched.
    fn needs_scene(&self, query: &Query, options: &SearchOptions) -> Result<bool, vlm_api::Error> {
        Ok(query.needs_scene(&options.config))
    }

    /// The pixels of a figure that was found, if they are at hand.
    fn picture(&self, _figure: &Figure) -> Result<Option<Image>, vlm_api::Error> {
        Ok(None)
    }
}

/// An [`Index`] and the embedder that built it, as a [`Retriever`].
#[derive(Debug)]
pub struct IndexRetriever<E> {
    pub(crate) index: Arc<Index>,
    embedder: E,
    name: String,
    /// Of the documents, when it was made.
    digest: Digest,
}

impl<E: Embedder> IndexRetriever<E> {
    /// Fails if another embedder built the index.
    pub fn new(index: Index, embedder: E) -> Result<Self, Error> {
        index.expect_embedder(&embedder)?;
        let digest = index.digest()?;
        Ok(Self {
            index: index.into(),
            embedder,
            name: format!("documents {}", &digest.to_string()[..8]),
            digest,
        })
    }
}

impl<E: Embedder> Retriever for IndexRetriever<E> {
    fn name(&self) -> &str {
        &self.name
    }

    fn identity(&self) -> Identity {
        // Another process may have updated the index since.
        Identity::default().with("digest", self.index.digest().unwrap_or(self.digest))
    }

    fn retrieve(&self, query: &Query, options: &SearchOptions) -> Result<Found, vlm_api::Error> {
        Ok(self.index.search(query, &self.embedder, options)?)
    }

    fn needs_scene(&self, query: &Query, options: &SearchOptions) -> Result<bool, vlm_api::Error> {
        Ok(self.index.needs_scene(query, options)?)
    }

    fn picture(&self, figure: &Figure) -> Result<Option<Image>, vlm_api::Error> {
        Ok(self.index.picture(figure)?)
    }
}
