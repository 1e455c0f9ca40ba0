use burn::module::{Module, ModuleMapper, Param};
use burn::nn::attention::{MhaInput, MultiHeadAttentionConfig};
use burn::optim::{AdamConfig, GradientsParams, Optimizer};
use burn::record::{BinBytesRecorder, FullPrecisionSettings, Recorder};
use burn::tensor::{Bool, Tensor, TensorData};
use caf_attention::{CafOptions, FusionLayer, FusionLayerConfig, Method, Tokens, Wiring, caf};
use kernel_testing::{Cpu, assert_close, uniform, values};

const WIDTH: usize = 16;
const LINFORMER: Method = Method::Linformer { max_tokens: 12, rank: 4 };
const LEARNED: [Method; 4] =
    [Method::CogniAnchor, Method::Softmax, LINFORMER, Method::ImageAsQuery];

/// Gives each parameter the values that a function makes from its shape.
struct Fill<F>(F);

impl<F: FnMut(&[usize]) -> Vec<f32>> ModuleMapper<Cpu> for Fill<F> {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<Cpu, D>>) -> Param<Tensor<Cpu, D>> {
        param.map(|tensor| {
            let data = TensorData::new(self.0(&tensor.dims()), tensor.dims());
            Tensor::from_data(data, &tensor.device()).require_grad()
        })
    }
}

/// The same random values for the same sequence of shapes, with any gate open.
fn seeded<M: Module<Cpu>>(module: M) -> M {
    let mut seed = 100;
    module.map(&mut Fill(|shape: &[usize]| {
        seed += 1;
        values(uniform([shape.iter().product()], seed) * 0.4)
    }))
}

/// Matrices become the identity, and biases zero.
fn transparent<M: Module<Cpu>>(module: M) -> M {
    module.map(&mut Fill(|shape: &[usize]| match *shape {
        [size, _] => values(Tensor::<Cpu, 2>::eye(size, &Default::default())),
        _ => vec![0.0; shape[0]],
    }))
}

fn build(method: Method, wiring: Wiring) -> FusionLayer<Cpu> {
    let config =
        FusionLayerConfig::new(WIDTH).with_heads(2).with_method(method).with_wiring(wiring);
    config.init(&Default::default()).unwrap()
}

fn text() -> Tokens<Cpu> {
    Tokens::new(uniform([2, 3, WIDTH], 1))
}

fn image() -> Tokens<Cpu> {
    Tokens::new(uniform([2, 9, WIDTH], 2))
}

/// Appends two tokens of padding.
fn padded(tokens: Tokens<Cpu>) -> Tokens<Cpu> {
    let count = tokens.embeddings.dims()[1];
    let mask = (0..2 * (count + 2)).map(|index| index % (count + 2) >= count).collect();
    let mask = Tensor::<Cpu, 2, Bool>::from_data(
        TensorData::new(mask, [2, count + 2]),
        &Default::default(),
    );
    Tokens::new(Tensor::cat(vec![tokens.embeddings, uniform([2, 2, WIDTH], 3) * 50.0], 1))
        .with_padding(mask)
}

#[track_caller]
fn assert_same(found: Tensor<Cpu, 3>, expected: Tensor<Cpu, 3>) {
    assert_eq!(found.dims(), expected.dims());
    assert_close("tokens", &values(found), &values(expected), 1e-5);
}

#[test]
fn a_new_gated_layer_changes_nothing() {
    for method in LEARNED.into_iter().chain([Method::Concat]) {
        let fused = build(method, Wiring::Gated).forward(text(), image()).unwrap();
        assert_eq!(values(fused.text.embeddings), values(text().embeddings), "{method:?}");
        assert_eq!(values(fused.image.embeddings), values(image().embeddings), "{method:?}");
    }
}

#[test]
fn the_heads_of_caf_are_slices_of_the_width() {
    let attend = |queries: Tokens<Cpu>, keys: Tokens<Cpu>| {
        let heads = [0, WIDTH / 2].map(|start| {
            let head = |tokens: &Tokens<Cpu>| {
                tokens.embeddings.clone().narrow(2, start, WIDTH / 2).unsqueeze_dim(1)
            };
            caf(head(&queries), head(&keys), head(&keys), None, CafOptions::default())
                .unwrap()
                .squeeze_dim(1)
        });
        Tensor::cat(heads.into(), 2)
    };
    let replace =
        |method| transparent(build(method, Wiring::Replace)).forward(text(), image()).unwrap();
    assert_same(replace(Method::CogniAnchor).image.embeddings, attend(text(), image()));
    assert_same(replace(Method::ImageAsQuery).image.embeddings, attend(image(), text()));
    assert_same(replace(Method::CogniAnchor).text.embeddings, text().embeddings);
}

#[test]
fn softmax_equals_burn_s_attention() {
    let theirs =
        seeded(MultiHeadAttentionConfig::new(WIDTH, 2).with_dropout(0.0).init(&Default::default()));
    let expected =
        theirs.forward(MhaInput::new(text().embeddings, image().embeddings, image().embeddings));
    let fused = seeded(build(Method::Softmax, Wiring::Replace)).forward(text(), image()).unwrap();
    assert_same(fused.image.embeddings, expected.context);
}

#[test]
fn linformer_that_keeps_every_token_is_softmax() {
    let [linformer, softmax] =
        [Method::Linformer { max_tokens: 9, rank: 9 }, Method::Softmax].map(|method| {
            transparent(build(method, Wiring::Replace)).forward(text(), image()).unwrap()
        });
    assert_same(linformer.image.embeddings, softmax.image.embeddings);
}

#[test]
fn neither_padding_nor_a_state_changes_the_result() {
    for (method, wiring) in
        LEARNED.into_iter().flat_map(|m| [(m, Wiring::Gated), (m, Wiring::Replace)])
    {
        let layer = seeded(build(method, wiring));
        let expected = layer.forward(text(), image()).unwrap();
        let state = layer.image_state(padded(image())).unwrap();
        let with_state = layer.forward_with_state(padded(text()), &state);
        for fused in
            [layer.forward(padded(text()), padded(image())), with_state].map(Result::unwrap)
        {
            for (found, expected) in [(fused.text, &expected.text), (fused.image, &expected.image)]
            {
                let count = expected.embeddings.dims()[1];
                assert_eq!(found.padding.unwrap().dims(), [2, count + 2], "{method:?} {wiring:?}");
                assert_same(found.embeddings.narrow(1, 0, count), expected.embeddings.clone());
            }
        }
    }
}

#[test]
fn an_image_of_only_padding_gives_no_nan() {
    let nothing = image().with_padding(Tensor::full([2, 9], true, &Default::default()));
    for method in [Method::CogniAnchor, Method::Softmax, LINFORMER] {
        let fused =
            seeded(build(method, Wiring::Replace)).forward(text(), nothing.clone()).unwrap();
        assert!(values(fused.image.embeddings).iter().all(|value| value.is_finite()), "{method:?}");
    }
}

#[test]
fn a_saved_layer_loads_into_a_new_one() {
    let recorder = BinBytesRecorder::<FullPrecisionSettings>::new();
    for method in LEARNED {
        let layer = seeded(build(method, Wiring::Gated));
        let bytes = recorder.record(layer.clone().into_record(), ()).unwrap();
        let loaded = build(method, Wiring::Gated)
            .load_record(recorder.load(bytes, &Default::default()).unwrap());
        let [found, expected] =
            [loaded, layer].map(|layer| layer.forward(text(), image()).unwrap());
        assert_same(found.text.embeddings, expected.text.embeddings);
        assert_same(found.image.embeddings, expected.image.embeddings);
    }
}

#[test]
fn a_gate_opens_and_every_method_learns() {
    for method in LEARNED {
        let (mut layer, mut optimizer) = (build(method, Wiring::Gated), AdamConfig::new().init());
        let mut losses = Vec::new();
        for _ in 0..60 {
            let fused = layer.forward(text(), image()).unwrap();
            let [text_change, image_change] =
                [(fused.text, text()), (fused.image, image())].map(|(after, before)| {
                    (after.embeddings - before.embeddings - 1.0).square().mean()
                });
            let loss = if method == Method::ImageAsQuery { image_change } else { text_change };
            let gradients = GradientsParams::from_grads(loss.backward(), &layer);
            layer = optimizer.step(0.03, layer, gradients);
            losses.push(loss.into_scalar());
        }
        assert!(losses[59] < losses[0] / 10.0, "{method:?}: {losses:?}");
    }
}

#[test]
fn the_anchor_map_peaks_at_the_token_that_the_question_resembles() {
    let asked = [4, 7].map(|token| image().embeddings.narrow(1, token, 1));
    let question =
        Tensor::cat(vec![asked[0].clone().narrow(0, 0, 1), asked[1].clone().narrow(0, 1, 1)], 0);
    for method in [Method::CogniAnchor, Method::Softmax] {
        let layer = transparent(build(method, Wiring::Gated));
        let map = layer.anchor_map(padded(Tokens::new(question.clone())), padded(image())).unwrap();
        assert_eq!(values(map.clone().argmax(1).float()), [4.0, 7.0], "{method:?}");
        assert_close("sums", &values(map.clone().sum_dim(1)), &[1.0; 2], 1e-5);
        assert_eq!(values(map.narrow(1, 9, 2)), [0.0; 4]);
    }
}

#[test]
fn the_norm_is_that_of_inputs_with_a_root_mean_square_of_one() {
    let unit =
        |tokens: &Tensor<Cpu, 3>| tokens.clone() / tokens.clone().square().mean_dim(2).sqrt();
    let (words, features) = (uniform([2, 3, WIDTH], 1) * 0.1, uniform([2, 5, WIDTH], 2) * 30.0);
    for method in LEARNED {
        let fused = |epsilon, words, features| {
            let config =
                FusionLayerConfig::new(WIDTH).with_method(method).with_wiring(Wiring::Replace);
            let layer =
                seeded(config.with_norm_epsilon(epsilon).init::<Cpu>(&Default::default()).unwrap());
            values(
                layer.forward(Tokens::new(words), Tokens::new(features)).unwrap().image.embeddings,
            )
        };
        assert_close(
            "fused",
            &fused(Some(1e-12), words.clone(), features.clone()),
            &fused(None, unit(&words), unit(&features)),
            1e-4,
        );
    }
}
