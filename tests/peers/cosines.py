"""Prints the cosine of each pair of lines, as sentence-transformers has it in fp32.

Usage: cosines.py SOURCE TARGET MODEL... Each model's cosines go on one line. A MODEL that starts
with `./` is first written: a small XLM-R with random weights and the published tokeniser.
"""

import sys
from pathlib import Path

import torch
import transformers
from sentence_transformers import SentenceTransformer


def write_random_model(directory: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained("FacebookAI/xlm-roberta-base")
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    config = transformers.XLMRobertaConfig(
        vocab_size=len(tokenizer), num_hidden_layers=2, max_position_embeddings=514, **sizes
    )
    config.initializer_range = 0.5
    torch.manual_seed(1)
    transformers.AutoModel.from_config(config).save_pretrained(f"{directory}-body")
    tokenizer.save_pretrained(f"{directory}-body")
    SentenceTransformer(f"{directory}-body", device="cpu").save(directory, create_model_card=False)


for name in sys.argv[3:]:
    if name.startswith("./"):
        write_random_model(name)
    model = SentenceTransformer(name, device="cpu")
    source, target = (
        model.encode(Path(file).read_text("utf-8").splitlines(), normalize_embeddings=True)
        for file in sys.argv[1:3]
    )
    print(*(source * target).sum(1))
