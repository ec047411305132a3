"""Times LaBSE's cosines in sentence-transformers or in CTranslate2, once the model is loaded."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from .job import Json, by_length, serve

Vectors = NDArray[np.float32]
Embed = Callable[[list[str]], Vectors]
BATCH = 32


# Each library is imported only when used, so that the peak memory is its own.
def sentence_transformers(job: Json) -> Embed:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(job["threads"])
    model = SentenceTransformer(job["model"], device="cpu").to(getattr(torch, job["precision"]))
    return lambda lines: (
        model.encode(lines, batch_size=BATCH, convert_to_tensor=True).float().numpy()
    )


def ctranslate(job: Json) -> Embed:
    import ctranslate2
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    vocab = Tokenizer.from_file(hf_hub_download(job["model"], "tokenizer.json"))
    vocab.no_padding()
    vocab.enable_truncation(256)
    dense = load_file(hf_hub_download(job["model"], "2_Dense/model.safetensors"))
    encoder = ctranslate2.Encoder(
        job["converted"],
        compute_type=job["precision"],
        inter_threads=job["threads"],
        intra_threads=1,
    )

    def embed(lines: list[str]) -> Vectors:
        ids = [encoding.ids for encoding in vocab.encode_batch(lines)]
        first_states = np.zeros((len(lines), len(dense["linear.bias"])), np.float32)

        def run(indices: list[int]) -> None:
            output = encoder.forward_batch([ids[index] for index in indices])
            first_states[indices] = np.array(output.last_hidden_state)[:, 0]

        with ThreadPoolExecutor(job["threads"]) as pool:
            list(pool.map(run, by_length(ids, BATCH // 2)))
        return np.asarray(np.tanh(first_states @ dense["linear.weight"].T + dense["linear.bias"]))

    return embed


def cosines(job: Json) -> Json:
    embed = (ctranslate if job["library"] == "CTranslate2" else sentence_transformers)(job)
    lines = [line for pair in job["pairs"] for line in pair]
    embed(lines[:4])
    start = time.perf_counter()
    vectors = embed(lines)
    seconds = time.perf_counter() - start
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return {"seconds": seconds, "cosines": (vectors[::2] * vectors[1::2]).sum(1).tolist()}


serve(cosines)
