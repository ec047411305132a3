"""fp32 safetensors files, which PyTorch alone can't read or write."""

import json
from pathlib import Path

import torch
from torch import Tensor


def load(path: Path) -> dict[str, Tensor]:
    content = bytearray(path.read_bytes())
    start = 8 + int.from_bytes(content[:8], "little")
    values = torch.frombuffer(content[start:], dtype=torch.float32)
    return {
        name: values[entry["data_offsets"][0] // 4 : entry["data_offsets"][1] // 4]
        for name, entry in json.loads(content[8:start]).items()
        if name != "__metadata__"
    }


def save(tensors: dict[str, Tensor], path: Path) -> None:
    entries, end = {}, 0
    for name, tensor in tensors.items():
        start, end = end, end + tensor.nbytes
        entries[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": [start, end]}
    header, content = json.dumps(entries).encode(), bytearray(end)
    flat = [tensor.flatten() for tensor in tensors.values()]
    torch.cat(flat, out=torch.frombuffer(content, dtype=torch.float32))
    path.write_bytes(len(header).to_bytes(8, "little") + header + content)
