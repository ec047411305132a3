"""Translates standard input with CTranslate2, as a user's shortest script would.

Usage: first_line.py EXPORTED_MODEL COMPUTE_TYPE THREADS OUTPUT_TOKENS
"""

import sys

import ctranslate2
from tokenizers import Tokenizer

model, compute_type, threads, output_tokens = sys.argv[1:]
tokenizer = Tokenizer.from_file(f"{model}/tokenizer.json")
translator = ctranslate2.Translator(model, compute_type=compute_type, intra_threads=int(threads))
for line in sys.stdin:
    source = tokenizer.encode(line.strip()).tokens
    results = translator.translate_batch(
        [source], beam_size=5, max_decoding_length=int(output_tokens)
    )
    print("".join(results[0].hypotheses[0]).strip())
