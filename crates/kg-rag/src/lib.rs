//! Graph retrieval over documents, and cited answers from any vision-language model.
