//! Whatever a checkpoint holds that would change its output is applied, or refused by name.

use serde_json::json;
use vlm_api::{GenerateOptions, Image, Prompt, Vlm};
use vlm_core::LocalEmbedder;

use crate::*;

#[track_caller]
fn assert_refused(copy: Copied, words: &[&str]) {
    let options = LoadOptions::default();
    let error = match copy.0.path().join("1_Pooling").exists() {
        true => LocalEmbedder::load(copy.name(), &options).unwrap_err(),
        false => LocalVlm::load(copy.name(), &options).unwrap_err(),
    };
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} not in: {error}");
}

#[test]
fn a_tensor_that_would_not_be_read_is_named() {
    for (checkpoint, tensor) in [
        ("tiny-internvl", "language_model.model.layers.0.self_attn.q_norm.weight"),
        ("tiny-qwen", "visual.deepstack_merger_list.0.norm.weight"),
        ("tiny-smolvlm2", "model.text_model.norm.bias"),
        ("tiny-llava", "language_model.model.layers.1.post_feedforward_layernorm.weight"),
        ("tiny-bert", "encoder.layer.0.attention.self.distance_embedding.weight"),
    ] {
        assert_refused(Copied::of(checkpoint).with_tensor(tensor), &["model.safetensors", tensor]);
    }
    assert_refused(
        Copied::of("tiny-llava").set("config.json", &["text_config", "num_hidden_layers"], 1),
        &["layers.1."],
    );
}

#[test]
fn buffers_and_phi_4s_parts_for_speech_are_no_obstacle() {
    let copy = Copied::of("tiny-phi4-published")
        .with_tensor("model.layers.0.self_attn.rotary_emb.inv_freq")
        .with_tensor("model.layers.0.mlp.down_proj.lora_A.speech.weight");
    assert!(LocalVlm::load(copy.name(), &LoadOptions::default()).is_ok());
}

#[test]
fn a_setting_that_would_not_be_applied_is_named() {
    for (checkpoint, file, keys, value) in [
        ("tiny-internvl", "config.json", &["text_config", "model_type"][..], json!("granite")),
        ("tiny-internvl", "config.json", &["projector_hidden_act"], json!("relu")),
        ("tiny-internvl-original", "config.json", &["min_dynamic_patch"], json!(2)),
        ("tiny-phi4", "config.json", &["sliding_window"], json!(16)),
        ("tiny-qwen", "processor_config.json", &["image_processor", "do_normalize"], json!(false)),
        ("tiny-llava", "processor_config.json", &["video_processor", "resample"], json!(2)),
        (
            "tiny-smolvlm2",
            "processor_config.json",
            &["image_processor", "rescale_factor"],
            json!(1),
        ),
        ("tiny-qwen", "generation_config.json", &["no_repeat_ngram_size"], json!(3)),
        ("tiny-qwen", "generation_config.json", &["suppress_tokens"], json!([7])),
        ("tiny-bert", "config.json", &["position_embedding_type"], json!("relative_key")),
        ("tiny-bert", "1_Pooling/config.json", &["pooling_mode_max_tokens"], json!(true)),
        ("tiny-bert-dense", "1_Pooling/config.json", &["include_prompt"], json!(false)),
        (
            "tiny-bert-dense",
            "2_Dense/config.json",
            &["activation_function"],
            json!("torch.nn.ReLU"),
        ),
    ] {
        assert_refused(Copied::of(checkpoint).set(file, keys, value), &[file, "supported"]);
    }
}

#[test]
fn phi_4_needs_its_vision_adapter() {
    let copy = Copied::of("tiny-phi4");
    std::fs::remove_dir_all(copy.0.path().join("vision-lora")).unwrap();
    assert_refused(copy, &["vision-lora"]);
    let config = json!({"r": 2, "lora_alpha": 4});
    assert_refused(
        Copied::of("tiny-phi4").set("config.json", &["vision_lora"], config),
        &["vision adapter"],
    );
}

#[test]
fn a_repetition_penalty_is_applied_as_in_transformers() {
    let case = cases::<serde_json::Value>("tiny-qwen-penalty.jsonl").remove(0);
    let reply = |name: &str| {
        let prompt = Prompt::new().text(case["parts"][0].as_str().unwrap());
        let options = GenerateOptions::default().with_max_tokens(32);
        load(name, Precision::F32, Detail::High).generate(&prompt, &options).unwrap().text
    };
    assert_eq!(
        reply(
            Copied::of("tiny-qwen")
                .set("generation_config.json", &["repetition_penalty"], 1.5)
                .name()
        ),
        case["answer"]
    );
    assert_ne!(reply(Copied::of("tiny-qwen").name()), case["answer"]);
}

#[test]
fn internvl_takes_the_tiles_that_its_configuration_asks_for() {
    const FEATURES_A_TILE: usize = 4;
    const PLACEHOLDER: u32 = 260;
    let prompt =
        Prompt::new().image(Image::from_rgb(64, 32, vec![9; 64 * 32 * 3]).unwrap()).text("Wet?");
    for (turned_off, tiles) in [("pad2square", 3), ("use_thumbnail", 2), ("dynamic_image_size", 1)]
    {
        let copy = Copied::of("tiny-internvl-original").set("config.json", &[turned_off], false);
        let model = load(copy.name(), Precision::F32, Detail::High);
        let features =
            model.tokenize(&prompt).unwrap().into_iter().filter(|&token| token == PLACEHOLDER);
        assert_eq!(features.count(), tiles * FEATURES_A_TILE, "{turned_off}");
        assert!(model.logits(&prompt).is_ok());
    }
}
