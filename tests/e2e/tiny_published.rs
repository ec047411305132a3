//! A `transformers` directory in NLLB's layout, with seeded, meaningless weights and letters as its pieces.

use serde_json::json;

use crate::project::Project;
use crate::tiny_encoder::generate_safetensors;

const DIM: usize = 32;
const LANGUAGE_CODES: [&str; 3] = ["ast_Latn", "oci_Latn", "spa_Latn"];

/// Writes the directory `name`.
pub fn add_model(project: &Project, name: &str, seed: u64) {
    let special_tokens = ["<s>", "<pad>", "</s>", "<unk>"];
    let letters = ('a'..='z').chain(['▁', '.']).map(String::from);
    let pieces = special_tokens.map(String::from).into_iter().chain(letters);
    let ids: serde_json::Map<_, _> =
        pieces.zip(0..).map(|(piece, id)| (piece, json!(id))).collect();
    let added_tokens =
        special_tokens.into_iter().zip(0..).chain(LANGUAGE_CODES.into_iter().zip(ids.len()..));
    let added_tokens = added_tokens.map(|(content, id)| {
        json!({"id": id, "content": content, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false, "special": true})
    });
    let metaspace =
        json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": true});
    let tokenizer = json!({
        "version": "1.0",
        "added_tokens": added_tokens.collect::<Vec<_>>(),
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": metaspace,
        "decoder": metaspace,
        "model": {"type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "vocab": ids, "merges": []},
    });
    // As in NLLB, the model has two more rows than its tokeniser has ids.
    let vocab_size = ids.len() + LANGUAGE_CODES.len() + 2;
    let config = json!({
        "model_type": "m2m_100", "vocab_size": vocab_size, "d_model": DIM, "activation_function": "relu",
        "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": DIM,
        "decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": DIM,
        "scale_embedding": true, "max_position_embeddings": 200,
        "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2,
    });

    let mut shapes = vec![("model.shared.weight".into(), vec![vocab_size, DIM])];
    for (stack, attentions) in
        [("encoder", &["self_attn"][..]), ("decoder", &["self_attn", "encoder_attn"])]
    {
        let parts = ["_layer_norm", ".q_proj", ".k_proj", ".v_proj", ".out_proj"];
        let parts =
            attentions.iter().flat_map(|attention| parts.map(|part| format!("{attention}{part}")));
        let parts = parts.chain(["fc1", "fc2", "final_layer_norm"].map(String::from));
        for module in parts.map(|part| format!("layers.0.{part}")).chain(["layer_norm".into()]) {
            let shape = if module.ends_with("norm") { vec![DIM] } else { vec![DIM, DIM] };
            shapes.push((format!("model.{stack}.{module}.weight"), shape));
            shapes.push((format!("model.{stack}.{module}.bias"), vec![DIM]));
        }
    }
    project
        .write(&format!("{name}/tokenizer.json"), tokenizer.to_string())
        .write(&format!("{name}/config.json"), config.to_string())
        .write(&format!("{name}/README.md"), "---\nlicense: cc-by-nc-4.0\n---\n# A model\n")
        .write(&format!("{name}/model.safetensors"), generate_safetensors(&shapes, seed));
}
