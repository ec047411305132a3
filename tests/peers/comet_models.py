"""Writes small COMET models with random weights, in the published layout, and prints their scores.

Usage: comet_models.py SOURCE TRANSLATION REFERENCE. It needs unbabel-comet.
"""

import json
import sys
from pathlib import Path

import pytorch_lightning
import torch
import transformers
import yaml
from comet import load_from_checkpoint
from comet.models import ReferencelessRegression, RegressionMetric, UnifiedMetric

MODELS = {
    "comet": (RegressionMetric, {"layer_transformation": "sparsemax", "layer_norm": False}),
    "referenceless": (ReferencelessRegression, {}),
    "kiwi": (UnifiedMetric, {"input_segments": ["mt", "src"], "layer_norm": False}),
}

encoder = str(Path("encoder").resolve())
tokenizer = transformers.AutoTokenizer.from_pretrained("FacebookAI/xlm-roberta-base")
tokenizer.save_pretrained(encoder)
sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
transformers.XLMRobertaConfig(
    vocab_size=len(tokenizer), num_hidden_layers=3, max_position_embeddings=66, **sizes
).save_pretrained(encoder)

texts = (Path(name).read_text("utf-8").splitlines() for name in sys.argv[1:])
samples = [dict(zip(("src", "mt", "ref"), row, strict=True)) for row in zip(*texts, strict=True)]
scores = {}
for name, (model_class, options) in MODELS.items():
    torch.manual_seed(1)
    model = model_class(
        pretrained_model=encoder, hidden_sizes=[20, 12], load_pretrained_weights=False, **options
    )
    for parameter in model.parameters():
        parameter.data.add_(0.4 * torch.randn_like(parameter))
    path = Path(name, "checkpoints/model.ckpt")
    trainer = pytorch_lightning.Trainer(logger=False, accelerator="cpu")
    trainer.strategy.connect(model)
    trainer.save_checkpoint(path, weights_only=True)
    Path(name, "hparams.yaml").write_text(yaml.safe_dump(dict(model.hparams)))
    loaded = load_from_checkpoint(str(path))
    scores[name] = loaded.predict(samples, gpus=0, num_workers=0, progress_bar=False).scores
print(json.dumps(scores))
