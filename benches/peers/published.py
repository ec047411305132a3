"""Runs or fine-tunes a published model in CTranslate2 or transformers, or writes a random one."""

import time
from itertools import cycle
from pathlib import Path

import ctranslate2
import torch
import transformers

from .job import Json, by_length, serve

# The fastest of these batch sizes counts.
BATCH_SIZES = (16, 64)


def translate_lines(job: Json) -> Json:
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["tokenizer"])
    translator = ctranslate2.Translator(
        job["model"], compute_type=job["precision"], inter_threads=job["threads"], intra_threads=1
    )

    def measure_rate(batch_size: int) -> float:
        start = time.perf_counter()
        sources = list(map(tokenizer.convert_ids_to_tokens, tokenizer(job["lines"]).input_ids))
        results = translator.translate_batch(
            sources, max_batch_size=batch_size, beam_size=job["beam"]
        )
        token_count = sum(len(result.hypotheses[0]) + 1 for result in results)
        return token_count / (time.perf_counter() - start)

    return {"tokens_per_second": max(map(measure_rate, BATCH_SIZES))}


def generate_outputs(job: Json) -> Json:
    """With torna's length limit for the longest line of each batch."""
    torch.set_num_threads(job["threads"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
    is_ctranslate2 = Path(job["model"], "model.bin").exists()
    load = transformers.AutoModelForSeq2SeqLM.from_pretrained
    model = ctranslate2.Translator(job["model"]) if is_ctranslate2 else load(job["model"])
    sources = tokenizer(job["generate"]).input_ids
    outputs: dict[int, str] = {}
    for batch in by_length(sources, 32):
        limit = 3 * (len(sources[batch[0]]) - 1) + 10
        if is_ctranslate2:
            tokens = [tokenizer.convert_ids_to_tokens(sources[index]) for index in batch]
            results = model.translate_batch(
                tokens, beam_size=job["beam"], max_decoding_length=limit
            )
            ids = [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]
        else:
            padded = tokenizer.pad({"input_ids": [sources[i] for i in batch]}, return_tensors="pt")
            options = {"num_beams": job["beam"], "early_stopping": job["beam"] > 1}
            ids = model.generate(**padded, **options, max_new_tokens=limit)
        outputs.update(
            zip(batch, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True)
        )
    return {"outputs": [outputs[index] for index in range(len(sources))]}


def fine_tune_model(job: Json) -> Json:
    """Batches are sorted by length, which leaves little padding."""
    torch.set_num_threads(job["threads"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(job["model"]).train()
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=True)
    lengths = {
        tuple(pair): max(len(tokenizer.encode(side)) for side in pair) for pair in job["pairs"]
    }
    pairs = sorted(lengths, key=lengths.__getitem__)
    size = job["max_tokens"] * len(pairs) // sum(lengths.values())
    batches = [pairs[start : start + size] for start in range(0, len(pairs) - size, size)]
    token_count, start = 0, 0.0
    for step, batch in zip(
        range(job["steps"] + 1), cycle(batches[1 :: len(batches) // job["steps"]])
    ):
        if step == 1:
            token_count, start = 0, time.perf_counter()
        sources, targets = map(list, zip(*batch, strict=True))
        inputs = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
        is_padding = inputs["labels"] == tokenizer.pad_token_id
        inputs["labels"][is_padding] = -100
        with torch.autocast("cpu", enabled=job["precision"] == "bf16"):
            loss = model(**inputs).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        token_count += int((~is_padding).sum())
    return {"tokens_per_second": token_count / (time.perf_counter() - start)}


def write_random_model(directory: str) -> Json:
    """NLLB-600M's sizes, with XLM-R's tokeniser, which is about as large as NLLB's."""
    sizes = {"layers": 12, "attention_heads": 16, "ffn_dim": 4096}
    stacks = {f"{stack}_{name}": sizes[name] for stack in ("encoder", "decoder") for name in sizes}
    config = transformers.M2M100Config(vocab_size=256_206, d_model=1024, **stacks)
    transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(directory)
    tokenizer = transformers.AutoTokenizer.from_pretrained("FacebookAI/xlm-roberta-base")
    tokenizer.save_pretrained(directory)
    return {}


def run_job(job: Json) -> Json:
    if "random_model" in job:
        return write_random_model(job["random_model"])
    if "generate" in job:
        return generate_outputs(job)
    return fine_tune_model(job) if "pairs" in job else translate_lines(job)


serve(run_job)
