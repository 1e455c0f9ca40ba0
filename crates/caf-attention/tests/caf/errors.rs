use burn::tensor::{DType, Tensor};
use caf_attention::{CafOptions, CafState, FusionLayerConfig, Method, Tokens, caf};
use kernel_testing::{Cpu, message, uniform};

#[test]
fn tensors_that_do_not_fit_are_named() {
    let options = CafOptions::default();
    let attend = |query, key, value| {
        caf(uniform(query, 0), uniform(key, 0), uniform(value, 0), None, options)
    };
    assert_eq!(
        message(attend([1, 2, 3, 5], [1, 2, 7, 4], [1, 2, 7, 4])),
        "the query has shape [1, 2, 3, 5], but [batch, heads, queries, width] must be [1, 2, 3, 4]"
    );
    assert_eq!(
        message(attend([1, 2, 3, 4], [1, 2, 7, 4], [1, 2, 6, 4])),
        "the value has shape [1, 2, 6, 4], but [batch, heads, keys, value_width] must be [1, 2, 7, 4]"
    );
    assert_eq!(
        message(attend([1, 2, 3, 4], [1, 2, 0, 4], [1, 2, 0, 4])),
        "the key is empty: its shape is [1, 2, 0, 4]"
    );

    let key = uniform([1, 2, 7, 4], 0);
    let padding = Tensor::full([7, 1], false, &key.device());
    assert_eq!(
        message(CafState::new(key.clone(), key.clone(), Some(padding), options)),
        "the padding mask has shape [7, 1], but [batch, keys] must be [1, 7]"
    );
    let state = CafState::new(key.clone(), key.clone(), None, options).unwrap();
    assert_eq!(
        message(state.attend(key.clone().cast(DType::F16))),
        "the query holds f16, but is used with f32"
    );
    assert_eq!(
        message(state.attend(key.cast(DType::F64))),
        "the query holds f64: cast it to f32, bf16 or f16"
    );
}

#[test]
fn a_layer_refuses_what_it_was_not_built_for() {
    let build = |width, method| {
        FusionLayerConfig::new(width).with_method(method).init::<Cpu>(&Default::default())
    };
    let tokens = |shape| Tokens::new(uniform(shape, 0));
    assert_eq!(
        message(build(20, Method::Softmax)),
        "a width of 20 cannot be split into 8 equal heads"
    );
    assert_eq!(
        message(build(8, Method::Linformer { max_tokens: 4, rank: 0 })),
        "Linformer's max_tokens (4) and rank (0) must be at least 1"
    );

    let linformer = build(8, Method::Linformer { max_tokens: 4, rank: 2 }).unwrap();
    assert_eq!(
        message(linformer.forward(tokens([1, 2, 8]), tokens([1, 5, 8]))),
        "the image has 5 tokens, but this Linformer layer was built for 4"
    );
    assert_eq!(
        message(linformer.forward(tokens([3, 2, 9]), tokens([1, 4, 8]))),
        "the text has shape [3, 2, 9], but [batch, tokens, width] must be [1, 2, 8]"
    );
    assert!(
        message(linformer.anchor_map(tokens([1, 2, 8]), tokens([1, 4, 8])))
            .contains("no anchor map")
    );

    let state = build(8, Method::CogniAnchor).unwrap().image_state(tokens([1, 4, 8])).unwrap();
    assert!(
        message(linformer.forward_with_state(tokens([1, 2, 8]), &state))
            .contains("not made by a Linformer")
    );
}
