"""Repack a SmolLM2 checkpoint (Llama architecture, BF16 safetensors) as a GGUF file.

llama.cpp's own converter needs PyTorch. The weights only have to be renamed and reordered, which the
standard library can do, so a first run installs no Python package.
"""

import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

GGUF_VERSION = 3
ALIGNMENT = 32
UINT32, INT32, FLOAT32, BOOL, STRING, ARRAY = 4, 5, 6, 7, 8, 9  # metadata types
F32, BF16 = 0, 30  # tensor types
NORMAL_TOKEN, CONTROL_TOKEN = 1, 3

TENSOR_NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "gate_proj": "ffn_gate",
    "up_proj": "ffn_up",
    "down_proj": "ffn_down",
}

Value = bool | int | float | str | list[int] | list[str]


@dataclass(frozen=True)
class Tensor:
    name: str  # as llama.cpp spells it
    shape: list[int]
    start: int  # in the safetensors file
    size: int

    @property
    def is_vector(self) -> bool:
        return len(self.shape) == 1


def convert(checkpoint: Path, target: Path) -> None:
    """Read config.json, tokenizer.json and model.safetensors in the folder `checkpoint`."""
    config = json.loads((checkpoint / "config.json").read_bytes())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    metadata: dict[str, Value] = {
        "general.architecture": "llama",
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": config["hidden_size"],
        "llama.block_count": config["num_hidden_layers"],
        "llama.feed_forward_length": config["intermediate_size"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.attention.layer_norm_rms_epsilon": float(config["rms_norm_eps"]),
        "llama.rope.dimension_count": head_size,
        "llama.rope.freq_base": float(config["rope_theta"]),
        "tokenizer.ggml.bos_token_id": config["bos_token_id"],
        "tokenizer.ggml.eos_token_id": config["eos_token_id"],
        **tokenizer_metadata(checkpoint / "tokenizer.json"),
    }
    with (checkpoint / "model.safetensors").open("rb") as source, target.open("wb") as out:
        tensors = list(list_tensors(source))
        out.write(pad(header(metadata, tensors)))
        for tensor in tensors:
            source.seek(tensor.start)
            data = source.read(tensor.size)
            if tensor.is_vector:
                data = widen(data)  # llama.cpp multiplies by norm weights only in F32
            elif tensor.name.endswith(("attn_q.weight", "attn_k.weight")):
                data = interleave_rotary_halves(data, tensor.shape[0], head_size)
            out.write(pad(data))


def tokenizer_metadata(path: Path) -> dict[str, Value]:
    tokenizer = json.loads(path.read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    control = {token["id"] for token in tokenizer["added_tokens"]}
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.ggml.tokens": sorted(vocabulary, key=vocabulary.get),
        "tokenizer.ggml.token_type": [
            CONTROL_TOKEN if token in control else NORMAL_TOKEN for token in range(len(vocabulary))
        ],
        "tokenizer.ggml.merges": tokenizer["model"]["merges"],
    }


def list_tensors(source: BinaryIO) -> Iterator[Tensor]:
    index_size = int.from_bytes(source.read(8), "little")
    index = json.loads(source.read(index_size))
    index.pop("__metadata__", None)
    for name, entry in index.items():
        parts = name.split(".")  # model.layers.7.mlp.up_proj.weight, or model.norm.weight
        block = f"blk.{parts[2]}." if parts[1] == "layers" else ""
        start, end = entry["data_offsets"]
        yield Tensor(
            f"{block}{TENSOR_NAMES[parts[-2]]}.weight", entry["shape"], 8 + index_size + start, end - start
        )


def header(metadata: dict[str, Value], tensors: list[Tensor]) -> bytes:
    parts = [b"GGUF", struct.pack("<IQQ", GGUF_VERSION, len(tensors), len(metadata))]
    parts += [pack_text(key) + pack_value(value) for key, value in metadata.items()]
    offset = 0
    for tensor in tensors:
        rank = len(tensor.shape)
        kind, size = (F32, 2 * tensor.size) if tensor.is_vector else (BF16, tensor.size)
        parts.append(pack_text(tensor.name))
        parts.append(struct.pack(f"<I{rank}QIQ", rank, *reversed(tensor.shape), kind, offset))
        offset += size + -size % ALIGNMENT
    return b"".join(parts)


def pack_value(value: Value) -> bytes:
    if isinstance(value, bool):
        return struct.pack("<I?", BOOL, value)
    if isinstance(value, int):
        return struct.pack("<II", UINT32, value)
    if isinstance(value, float):
        return struct.pack("<If", FLOAT32, value)
    if isinstance(value, str):
        return struct.pack("<I", STRING) + pack_text(value)
    kind = STRING if isinstance(value[0], str) else INT32
    items = (pack_text(item) if isinstance(item, str) else struct.pack("<i", item) for item in value)
    return struct.pack("<IIQ", ARRAY, kind, len(value)) + b"".join(items)


def pack_text(text: str) -> bytes:
    data = text.encode()
    return struct.pack("<Q", len(data)) + data


def pad(data: bytes) -> bytes:
    return data + bytes(-len(data) % ALIGNMENT)


def widen(data: bytes) -> bytes:
    """BF16 to F32: a BF16 number is the high half of an F32."""
    wide = bytearray(2 * len(data))
    wide[2::4], wide[3::4] = data[0::2], data[1::2]
    return bytes(wide)


def interleave_rotary_halves(data: bytes, row_count: int, head_size: int) -> bytes:
    """The checkpoint rotates row i of a head with row i + half; llama.cpp rotates neighbouring rows."""
    row_size, half = len(data) // row_count, head_size // 2
    rows = (
        head + row + shift
        for head in range(0, row_count, head_size)
        for row in range(half)
        for shift in (0, half)
    )
    return b"".join(data[row * row_size : (row + 1) * row_size] for row in rows)
