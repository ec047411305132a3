"""Times CTranslate2 from lines to lines, once the model is loaded, with one thread to a batch."""

import time

import ctranslate2

from .job import Json, by_length, encode, length_limit, serve, vocabulary

# The fastest of these batch sizes counts.
BATCHES = (32, 128)


def translate(job: Json) -> Json:
    vocab = vocabulary(job["direct"])
    ids = vocab.get_vocab()
    translator = ctranslate2.Translator(
        job["converted"],
        compute_type=job["precision"],
        inter_threads=job["threads"],
        intra_threads=1,
    )
    options = {"beam_size": job.get("beam", 1)}
    if sampling := job.get("sampling"):
        options["sampling_topk"] = sampling["top_k"]
        options["sampling_topp"] = sampling["top_p"]
        options["sampling_temperature"] = sampling["temperature"]

    def run(batch_size: int) -> Json:
        start = time.perf_counter()
        sources = encode(vocab, job["lines"])
        pending: dict[int, ctranslate2.AsyncTranslationResult] = {}
        for batch in by_length(sources, batch_size):
            pieces = [[*map(vocab.id_to_token, sources[index]), "</s>"] for index in batch]
            limit = length_limit(job, sources[batch[0]])
            results = translator.translate_batch(
                pieces, asynchronous=True, max_decoding_length=limit, **options
            )
            pending.update(zip(batch, results, strict=True))
        best = [pending[index].result().hypotheses[0] for index in range(len(sources))]
        texts = vocab.decode_batch([[ids[piece] for piece in pieces] for pieces in best])
        seconds = time.perf_counter() - start
        # CTranslate2 limits the length for a whole batch, and torna for each line.
        outputs = [
            text if len(pieces) < length_limit(job, source) else None
            for text, pieces, source in zip(texts, best, sources, strict=True)
        ]
        tokens = sum(len(pieces) + 1 for pieces in best)
        return {"tokens_per_second": tokens / seconds, "outputs": outputs}

    return max(map(run, BATCHES), key=lambda answer: answer["tokens_per_second"])


serve(translate)
