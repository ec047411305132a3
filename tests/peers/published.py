"""Published families through `transformers`, as the reference for `pretrained` and `export`.

published.py create ROOT TEXT    writes a small random model of each family under ROOT
published.py translate JOBS      prints each job's greedy output and its log-probability
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import sentencepiece
import torch
import transformers as hf
from tokenizers import ByteLevelBPETokenizer
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES
from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES as MBART_CODES
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as NLLB_CODES

BART_SIZES = {"d_model": 24, "init_std": 0.4, "max_position_embeddings": 128} | {
    f"{stack}_{name}": value
    for stack in ("encoder", "decoder")
    for name, value in {"layers": 2, "attention_heads": 3, "ffn_dim": 40}.items()
}
T5_SIZES = {"d_model": 24, "d_kv": 10, "num_heads": 2, "d_ff": 40, "num_layers": 2}
T5_TOKENS = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}


def train_pieces(text: Path, path: Path, size: int, **options: Any) -> list[str]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            input=text, model_writer=file, vocab_size=size, minloglevel=2, **options
        )
    model = sentencepiece.SentencePieceProcessor(str(path))
    return [model.id_to_piece(index) for index in range(size)]


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value))


def write_vocab(directory: Path, pieces: list[str]) -> int:
    ids = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
    write_json(directory / "vocab.json", ids)
    return len(ids)


def create_model(config: hf.PretrainedConfig) -> hf.PreTrainedModel:
    """No bias, norm or table keeps a value, such as 0 or 1, that could hide a fault."""
    torch.manual_seed(1)
    model = hf.AutoModelForSeq2SeqLM.from_config(config)
    with torch.no_grad():
        for name, values in model.state_dict().items():
            if values.dim() == 1 or "bias" in name:
                values.add_(0.2 * torch.randn_like(values))
    return model


def create_marian(directory: Path, text: Path) -> None:
    """As OPUS-MT: two SentencePiece models, one vocabulary, and a pickle."""
    sides = [("source", 90), ("target", 80)]
    pieces = [p for side, n in sides for p in train_pieces(text, directory / f"{side}.spm", n)[3:]]
    size = write_vocab(directory, ["</s>", "<unk>", ">>ast<<", ">>arg<<", *pieces, "<pad>"])
    write_json(directory / "tokenizer_config.json", {"source_lang": "es", "target_lang": "roa"})
    tokens = {"pad_token_id": size - 1, "decoder_start_token_id": size - 1, "eos_token_id": 0}
    options = {"activation_function": "swish", "scale_embedding": True}
    model = create_model(hf.MarianConfig(vocab_size=size, **tokens, **options, **BART_SIZES))
    model.generation_config.bad_words_ids = [[size - 1]]
    model.save_pretrained(directory)
    (directory / "model.safetensors").unlink()
    torch.save(model.state_dict(), directory / "pytorch_model.bin")


def create_m2m100(directory: Path, text: Path) -> None:
    """Its weights are in shards."""
    pieces = train_pieces(text, directory / "sentencepiece.bpe.model", 90, model_type="bpe")
    size = write_vocab(directory, ["<s>", "<pad>", "</s>", "<unk>", *reversed(pieces[3:])])
    codes = [f"__{code}__" for code in FAIRSEQ_LANGUAGE_CODES["m2m100"]]
    write_json(directory / "special_tokens_map.json", {"additional_special_tokens": codes})
    config = hf.M2M100Config(vocab_size=size + len(codes) + 8, **BART_SIZES)
    create_model(config).save_pretrained(directory, max_shard_size="40KB")


def create_nllb(directory: Path, text: Path) -> None:
    train_pieces(text, directory / "sentencepiece.bpe.model", 90, model_type="bpe")
    tokenizer = hf.NllbTokenizer.from_pretrained(directory, extra_special_tokens=NLLB_CODES)
    tokenizer.save_pretrained(directory)
    config = hf.M2M100Config(vocab_size=len(tokenizer) + 2, **BART_SIZES)
    create_model(config).save_pretrained(directory)


def create_bart(directory: Path, text: Path) -> None:
    directory.mkdir(parents=True)
    pieces = ByteLevelBPETokenizer()
    special_tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    pieces.train([str(text)], vocab_size=330, special_tokens=special_tokens, show_progress=False)
    pieces.save_model(str(directory))
    tokenizer = hf.BartTokenizer.from_pretrained(directory)
    tokenizer.save_pretrained(directory)
    model = create_model(hf.BartConfig(vocab_size=len(tokenizer), **BART_SIZES))
    model.generation_config.forced_bos_token_id = 0
    model.save_pretrained(directory)


def create_mbart50(directory: Path, text: Path) -> None:
    train_pieces(text, directory / "sentencepiece.bpe.model", 90)
    write_json(directory / "special_tokens_map.json", {"additional_special_tokens": MBART_CODES})
    write_json(directory / "tokenizer_config.json", {"tokenizer_class": "MBart50Tokenizer"})
    options = {"activation_function": "relu", "scale_embedding": True, "decoder_start_token_id": 2}
    config = hf.MBartConfig(vocab_size=92 + len(MBART_CODES), **options, **BART_SIZES)
    create_model(config).save_pretrained(directory)


def untie_output(model: hf.PreTrainedModel) -> hf.PreTrainedModel:
    model.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn_like(model.lm_head.weight))
    model.config.tie_word_embeddings = False
    return model


def create_mt5(directory: Path, text: Path) -> None:
    """Its tokeniser is a SentencePiece model alone."""
    train_pieces(text, directory / "spiece.model", 90, **T5_TOKENS)
    write_json(directory / "tokenizer_config.json", {"extra_ids": 0})
    config = hf.MT5Config(vocab_size=96, num_decoder_layers=3, **T5_SIZES)
    untie_output(create_model(config)).save_pretrained(directory)


def create_madlad(directory: Path, text: Path) -> None:
    symbols = ["<2ast>", "<2an>"]
    train_pieces(text, directory / "spiece.model", 90, user_defined_symbols=symbols, **T5_TOKENS)
    hf.T5Tokenizer.from_pretrained(directory, extra_ids=0).save_pretrained(directory)
    options = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    config = hf.T5Config(vocab_size=90, decoder_start_token_id=0, **options, **T5_SIZES)
    untie_output(create_model(config)).save_pretrained(directory)


def translate_with_transformers(job: dict[str, Any], tokenizer: Any) -> list[dict[str, Any]]:
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(job["model"], trust_remote_code=True)
    options = {"num_beams": 1, "forced_eos_token_id": None, "max_new_tokens": job["max_tokens"]}
    # The cache has one entry for each encoder layer, which is too few for a deeper decoder.
    options["use_cache"] = False
    if "forced" in job:
        options["forced_bos_token_id"] = tokenizer.convert_tokens_to_ids(job["forced"])
    forced_id = options.get("forced_bos_token_id", model.generation_config.forced_bos_token_id)
    eos, results = model.generation_config.eos_token_id, []
    for line in job["lines"]:
        source = tokenizer(job.get("prefix", "") + line, return_tensors="pt")
        ids = model.generate(**source, **options)[0].tolist()
        ids += [] if ids[-1] == eos else [eos]
        with torch.no_grad():
            logits = model(**source, decoder_input_ids=torch.tensor([ids[:-1]])).logits[0]
        scores = logits.log_softmax(-1)[range(len(ids) - 1), ids[1:]]
        # A random model also writes language codes, and rows that no token has.
        text_ids = [index for index in ids if index < len(tokenizer)]
        results.append(
            {
                "text": tokenizer.decode(text_ids, skip_special_tokens=True),
                "score": scores[forced_id is not None :].sum().item(),
                "source_length": source.input_ids.size(1),
            }
        )
    return results


def translate_with_ctranslate2(job: dict[str, Any], tokenizer: Any) -> list[dict[str, Any]]:
    import ctranslate2

    names = json.loads(Path(job["model"], "shared_vocabulary.json").read_text())
    lines = [job.get("prefix", "") + line for line in job["lines"]]
    results = ctranslate2.Translator(job["model"]).translate_batch(
        [tokenizer.convert_ids_to_tokens(tokenizer.encode(line)) for line in lines],
        target_prefix=[[job["forced"]]] * len(lines) if "forced" in job else None,
        beam_size=1,
        min_decoding_length=job.get("min_tokens", 0),
        max_decoding_length=job["max_tokens"],
    )
    outputs = ([names.index(token) for token in result.hypotheses[0]] for result in results)
    outputs = ([index for index in ids if index < len(tokenizer)] for ids in outputs)
    return [{"text": tokenizer.decode(ids, skip_special_tokens=True)} for ids in outputs]


def run_job(job: dict[str, Any]) -> list[dict[str, Any]]:
    """A job has `model`, `lines` and `max_tokens`; it may have `tokenizer`, `src_lang`, `prefix`
    and `forced`."""
    options = {"src_lang": job["src_lang"]} if "src_lang" in job else {}
    tokenizer = hf.AutoTokenizer.from_pretrained(
        job.get("tokenizer", job["model"]), trust_remote_code=True, **options
    )
    is_ctranslate2 = Path(job["model"], "model.bin").exists()
    translate = translate_with_ctranslate2 if is_ctranslate2 else translate_with_transformers
    return translate(job, tokenizer)


def main() -> None:
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    if sys.argv[1] == "translate":
        print(json.dumps([run_job(job) for job in json.loads(Path(sys.argv[2]).read_text())]))
        return
    creators = [create_marian, create_m2m100, create_nllb, create_bart, create_mbart50]
    for create in [*creators, create_mt5, create_madlad]:
        directory = Path(sys.argv[2], create.__name__.removeprefix("create_"))
        shutil.rmtree(directory, ignore_errors=True)
        create(directory, Path(sys.argv[3]))


main()
