//! The small models around the language model: embedders, rerankers, readers and the detector.

mod bert;
mod detector;
mod detr;
mod embedder;
mod reader;
mod reranker;
mod t5;

pub use detector::LocalDetector;
pub use embedder::LocalEmbedder;
pub use reader::LocalReader;
pub use reranker::LocalReranker;
