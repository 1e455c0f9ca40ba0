//! Models that load when they are first used.

use vlm_api::{Embedder, GenerateOptions, Prompt, Vlm};
use vlm_core::{Lazy, LocalEmbedder};

use crate::*;

fn reply(model: &impl Vlm) -> Result<String, vlm_api::Error> {
    let mut options = GenerateOptions::default();
    options.max_tokens = 4;
    Ok(model.generate(&Prompt::new().text("Wet?"), &options)?.text)
}

#[test]
fn a_lazy_model_is_the_same_model() {
    let (copy, options) = (Copied::of("tiny-smolvlm"), LoadOptions::default());
    let eager = LocalVlm::load(copy.name(), &options).unwrap();
    // The first is loaded at once, to prove the files.
    for _ in 0..2 {
        let lazy = Lazy::vlm(copy.name(), &options).unwrap();
        assert_eq!((lazy.name(), lazy.parameters()), (eager.name(), eager.parameters()));
        assert_eq!(reply(&lazy).unwrap(), reply(&eager).unwrap());
        assert_eq!(lazy.identity(), eager.identity());
    }
}

#[test]
fn files_that_loaded_before_are_not_read_until_they_are_used() {
    let (copy, options) = (Copied::of("tiny-smolvlm"), LoadOptions::default());
    let [first, second] = [(); 2].map(|()| Lazy::vlm(copy.name(), &options).unwrap());
    let _broken = copy.set("config.json", &["model_type"], "unheard-of");
    assert!(reply(&first).is_ok());
    assert!(format!("{:?}", reply(&second).unwrap_err()).contains("unheard-of"));
}

#[test]
fn files_that_changed_are_checked_at_once() {
    let (copy, options) = (Copied::of("tiny-qwen"), LoadOptions::default());
    Lazy::vlm(copy.name(), &options).unwrap();
    let copy = copy.with_tensor("stray.weight");
    assert!(Lazy::vlm(copy.name(), &options).unwrap_err().to_string().contains("stray.weight"));
}

#[test]
fn a_lazy_embedder_keeps_its_prompts() {
    let (copy, options) = (Copied::of("tiny-bert-dense"), LoadOptions::default());
    let eager = LocalEmbedder::load(copy.name(), &options).unwrap();
    let lazy = Lazy::embedder(copy.name(), &options);
    assert_eq!(lazy.identity(), eager.identity());
    assert_eq!(lazy.embed_queries(&["fog"]).unwrap(), eager.embed_queries(&["fog"]).unwrap());
    assert_eq!(lazy.embed_documents(&["fog"]).unwrap(), eager.embed_documents(&["fog"]).unwrap());
}
