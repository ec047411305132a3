"""Writes PyTorch's logits, loss and gradients for the model and batch.json in a directory."""

import json
import sys
from pathlib import Path

from safetensors.torch import save_file
from transformer import PAD, Transformer, batch, mean_loss


def main(directory: Path) -> None:
    given = json.loads((directory / "batch.json").read_text())
    source, shifted, expected = batch(given["sources"], given["targets"])
    model = Transformer.load(directory)
    logits = model(source, shifted)
    loss = mean_loss(logits, expected, given["smoothing"])
    loss.backward()
    results = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    results |= {"logits": logits[expected != PAD].detach(), "loss": loss.detach().reshape(1)}
    save_file(results, directory / "pytorch.safetensors")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
