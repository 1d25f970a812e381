"""Pretrained networks: the names of real ones, and tiny untrained ones in folders."""

import json

import torch
import transformers

DINO, RESNET = "facebook/dinov2-small", "microsoft/resnet-50"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def tiny_dino(folder, seed=0):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(folder)
    scaling = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(scaling))
    return str(folder)
