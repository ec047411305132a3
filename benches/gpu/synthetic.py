"""Text and models made on the spot, since a GPU machine may have no data and no network."""

import json
import random
from pathlib import Path

import torch
from transformer import EOS

from ..harness import SCRATCH, Bench, Json
from . import tensors

# A word is one ideograph, which BPE and WordPiece both keep as one token.
FIRST_WORD = 0x4E00
LENGTHS = range(10, 51)
ATTENTIONS = {"encoder": ["self_attn"], "decoder": ["self_attn", "encoder_attn"]}
Sentence = list[int]


def sentences(count: int, lengths: range, words: int, seed: int = 1) -> list[Sentence]:
    generator = random.Random(seed)
    return [generator.choices(range(words), k=generator.choice(lengths)) for _ in range(count)]


def text(sentence: Sentence) -> str:
    return " ".join(chr(FIRST_WORD + word) for word in sentence)


def read_stage(bench: Bench, name: str, source: list[Sentence], target: list[Sentence]) -> Json:
    sides = {"source": source, "target": target}
    files = {side: bench.write(f"{name}.{side}", map(text, lines)) for side, lines in sides.items()}
    return {"kind": "read", **files}


def create_corpus(bench: Bench, vocab_size: int) -> tuple[Json, list[Sentence]]:
    """The stages `corpus` and `vocab`, and the lines as ids that are not special."""
    # Each word takes two pieces of the vocabulary: bare, and with its space.
    lines = sentences(20_000, LENGTHS, vocab_size // 2)
    stages = {
        "corpus": read_stage(bench, "corpus", lines, lines),
        "vocab": {"kind": "vocab", "inputs": ["corpus"], "size": vocab_size + 261},
    }
    return stages, [[word + EOS + 1 for word in line] for line in lines]


def write_published_model(word_count: int, dim: int) -> Path:
    """Writes a transformers directory in NLLB's layout, with one layer a side and random weights."""
    directory = SCRATCH / "published"
    special_tokens = ["<s>", "<pad>", "</s>", "<unk>"]
    pieces = [*special_tokens, "▁", *(text([word]) for word in range(word_count))]
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [*enumerate(special_tokens), (len(pieces), "spa_Latn")]
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": dim}
    ids = {piece: index for index, piece in enumerate(pieces)}
    files: Json = {
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [{"id": i, "content": c, "special": True, **flags} for i, c in added],
            "pre_tokenizer": metaspace,
            "decoder": metaspace,
            "model": {"type": "BPE", "unk_token": "<unk>", "vocab": ids, "merges": []},
        },
        "config.json": {
            "model_type": "m2m_100",
            "vocab_size": len(pieces) + 1,
            "d_model": dim,
            "activation_function": "relu",
            "scale_embedding": True,
            "max_position_embeddings": 200,
            "pad_token_id": 1,
            "eos_token_id": 2,
            "decoder_start_token_id": 2,
            **{f"{stack}_{name}": sizes[name] for stack in ATTENTIONS for name in sizes},
        },
    }
    write_json_files(directory, files)

    torch.manual_seed(1)
    weights = {"model.shared.weight": torch.randn(len(pieces) + 1, dim) / dim**0.5}
    parts = ["_layer_norm", ".q_proj", ".k_proj", ".v_proj", ".out_proj"]
    for stack, attentions in ATTENTIONS.items():
        names = [attention + part for attention in attentions for part in parts]
        names = [f"layers.0.{name}" for name in [*names, "fc1", "fc2", "final_layer_norm"]]
        for name in [*names, "layer_norm"]:
            module = torch.nn.LayerNorm(dim) if "norm" in name else torch.nn.Linear(dim, dim)
            weights |= module.state_dict(prefix=f"model.{stack}.{name}.")
    tensors.save(weights, directory / "model.safetensors")
    return directory


def write_json_files(directory: Path, files: Json) -> None:
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(json.dumps(content))


def encoder(words: int, dim: int, heads: int, layers: int) -> Path:
    """Writes a sentence-transformers directory with a BERT of random weights."""
    directory, positions = SCRATCH / "encoder", 256
    pieces = ["[UNK]", "[CLS]", "[SEP]", *(text([word]) for word in range(words))]
    modules = {"": "Transformer", "1_Pooling": "Pooling"}
    files: Json = {
        "modules.json": [
            {"path": path, "type": f"sentence_transformers.models.{kind}"}
            for path, kind in modules.items()
        ],
        "sentence_bert_config.json": {"max_seq_length": positions},
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
        "config.json": {
            "hidden_size": dim,
            "num_attention_heads": heads,
            "intermediate_size": 4 * dim,
            "num_hidden_layers": layers,
            "max_position_embeddings": positions,
            "layer_norm_eps": 1e-12,
        },
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [],
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
            "model": {
                "type": "WordPiece",
                "unk_token": "[UNK]",
                "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100,
                "vocab": {piece: number for number, piece in enumerate(pieces)},
            },
        },
    }
    write_json_files(directory, files)

    torch.manual_seed(1)
    tables = {"word": len(pieces), "position": positions, "token_type": 2}
    weights = {f"embeddings.{n}_embeddings.weight": torch.randn(r, dim) for n, r in tables.items()}
    parts: dict[str, torch.nn.Module] = {"embeddings.LayerNorm": torch.nn.LayerNorm(dim)}
    for layer in (f"encoder.layer.{number}" for number in range(layers)):
        for square in ("self.query", "self.key", "self.value", "output.dense"):
            parts[f"{layer}.attention.{square}"] = torch.nn.Linear(dim, dim)
        parts[f"{layer}.intermediate.dense"] = torch.nn.Linear(dim, 4 * dim)
        parts[f"{layer}.output.dense"] = torch.nn.Linear(4 * dim, dim)
        for norm in ("attention.output", "output"):
            parts[f"{layer}.{norm}.LayerNorm"] = torch.nn.LayerNorm(dim)
    for name, part in parts.items():
        weights |= part.state_dict(prefix=f"{name}.")
    tensors.save(weights, directory / "model.safetensors")
    return directory
