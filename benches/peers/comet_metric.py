"""Writes a COMET model with random weights, or times unbabel-comet on it once it is loaded."""

import time
from pathlib import Path

import pytorch_lightning
import torch
import yaml
from comet import load_from_checkpoint
from comet.models import RegressionMetric

from .job import Json, serve

CHECKPOINT = "checkpoints/model.ckpt"


def write_model(directory: Path) -> Json:
    """wmt22-comet-da's settings, on XLM-R base in place of large."""
    torch.manual_seed(1)
    model = RegressionMetric(
        pretrained_model="FacebookAI/xlm-roberta-base",
        layer_transformation="sparsemax",
        layer_norm=False,
        load_pretrained_weights=False,
    )
    trainer = pytorch_lightning.Trainer(logger=False, accelerator="cpu")
    trainer.strategy.connect(model)
    trainer.save_checkpoint(directory / CHECKPOINT, weights_only=True)
    (directory / "hparams.yaml").write_text(yaml.safe_dump(dict(model.hparams)))
    return {}


def score_rows(job: Json) -> Json:
    torch.set_num_threads(job["threads"])
    model = load_from_checkpoint(str(Path(job["model"], CHECKPOINT)))
    samples = [dict(zip(("src", "mt", "ref"), row, strict=True)) for row in job["rows"]]
    start = time.perf_counter()
    scores = model.predict(samples, gpus=0, num_workers=0, progress_bar=False).scores
    return {"seconds": time.perf_counter() - start, "scores": scores}


serve(lambda job: score_rows(job) if "rows" in job else write_model(Path(job["model"])))
