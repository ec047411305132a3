//! A sentence-transformers directory with a BERT of seeded, meaningless weights, for tests that need no real encoder.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::json;

use crate::project::Project;

pub const DIM: usize = 16;
const FFN: usize = 24;
/// With its two marks.
pub const MAX_TOKENS: usize = 64;

/// Writes the directory `name`. Its pieces are letters.
pub fn add(project: &Project, name: &str, seed: u64) {
    let letters = ('a'..='z').flat_map(|letter| [letter.to_string(), format!("##{letter}")]);
    let pieces: Vec<_> =
        ["[UNK]", "[CLS]", "[SEP]"].map(String::from).into_iter().chain(letters).collect();
    let ids: serde_json::Map<_, _> =
        pieces.iter().zip(0..).map(|(piece, id)| (piece.clone(), json!(id))).collect();
    let module = |path, class| json!({"path": path, "type": format!("sentence_transformers.models.{class}")});
    let files = [
        ("modules.json", json!([module("", "Transformer"), module("1_Pooling", "Pooling")])),
        ("sentence_bert_config.json", json!({"max_seq_length": MAX_TOKENS})),
        ("1_Pooling/config.json", json!({"pooling_mode_mean_tokens": true})),
        (
            "config.json",
            json!({"hidden_size": DIM, "num_attention_heads": 2, "intermediate_size": FFN, "num_hidden_layers": 1, "max_position_embeddings": MAX_TOKENS, "layer_norm_eps": 1e-12}),
        ),
        (
            "tokenizer.json",
            json!({
                "version": "1.0",
                "added_tokens": [],
                "normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "strip_accents": null, "lowercase": true},
                "pre_tokenizer": {"type": "BertPreTokenizer"},
                "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
                "model": {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100, "vocab": ids},
            }),
        ),
    ];
    for (file, content) in files {
        project.write(&format!("{name}/{file}"), content.to_string());
    }
    project.write(&format!("{name}/model.safetensors"), generate_weights(pieces.len(), seed));
}

fn generate_weights(pieces: usize, seed: u64) -> Vec<u8> {
    let tables = [("word", pieces), ("position", MAX_TOKENS), ("token_type", 2)];
    let mut shapes =
        Vec::from(tables.map(|(table, rows)| {
            (format!("embeddings.{table}_embeddings.weight"), vec![rows, DIM])
        }));
    for (part, shape) in [
        ("embeddings.LayerNorm", &[DIM][..]),
        ("encoder.layer.0.attention.self.query", &[DIM, DIM]),
        ("encoder.layer.0.attention.self.key", &[DIM, DIM]),
        ("encoder.layer.0.attention.self.value", &[DIM, DIM]),
        ("encoder.layer.0.attention.output.dense", &[DIM, DIM]),
        ("encoder.layer.0.attention.output.LayerNorm", &[DIM]),
        ("encoder.layer.0.intermediate.dense", &[FFN, DIM]),
        ("encoder.layer.0.output.dense", &[DIM, FFN]),
        ("encoder.layer.0.output.LayerNorm", &[DIM]),
    ] {
        shapes.extend([
            (format!("{part}.weight"), shape.to_vec()),
            (format!("{part}.bias"), vec![shape[0]]),
        ]);
    }
    generate_safetensors(&shapes, seed)
}

/// A file of seeded values with these names and shapes.
pub fn generate_safetensors(shapes: &[(String, Vec<usize>)], seed: u64) -> Vec<u8> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut draw = |name: &str, count: usize| -> Vec<u8> {
        // Larger biases would make all sentences look alike.
        let bound = if name.ends_with("bias") { 0.02 } else { 0.5 };
        (0..count).flat_map(|_| f32::to_le_bytes(random.random_range(-bound..bound))).collect()
    };
    let bytes: Vec<_> =
        shapes.iter().map(|(name, shape)| draw(name, shape.iter().product())).collect();
    let views = shapes.iter().zip(&bytes).map(|((name, shape), bytes)| {
        (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap())
    });
    safetensors::serialize(views, None).unwrap()
}
