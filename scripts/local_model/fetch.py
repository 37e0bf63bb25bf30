"""Put a small open model in the cache, unless it is there already, and print the path of its GGUF file."""

import argparse
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

from convert import convert
from download import DownloadError, RefusedError, download

QWEN = "Qwen/Qwen3-1.7B-GGUF"
QWEN_FILE = "Qwen3-1.7B-Q8_0.gguf"
SMOLLM = "HuggingFaceTB/SmolLM2-360M-Instruct"
SMOLLM_FILE = "SmolLM2-360M-Instruct.gguf"
# Pinned because convert.py reads only this layout, and tools.jinja is tuned to these weights.
SMOLLM_REVISION = "a10cc1512eabd3dde888204e902eca88bddb4951"


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def fetch_qwen(cache: Path) -> Path:
    model = cache / QWEN_FILE
    if not model.exists():
        say(f"Fetching {QWEN} (1.8 GB, Apache-2.0) into {cache}")
        download(QWEN, "main", model)
    return model


def fetch_smollm(cache: Path, quantizer: str | None) -> Path:
    model = cache / SMOLLM_FILE
    if model.exists():
        return model
    say(f"Fetching {SMOLLM} (0.7 GB, Apache-2.0) into {cache}")
    checkpoint = cache / "smollm2-checkpoint"
    checkpoint.mkdir(exist_ok=True)
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        download(SMOLLM, SMOLLM_REVISION, checkpoint / name)
    say("Converting it to GGUF")
    draft = checkpoint / "bf16.gguf"
    convert(checkpoint, draft)
    if quantizer:  # without it the model still runs, at twice the size
        smaller = checkpoint / "q8_0.gguf"
        result = subprocess.run([quantizer, draft, smaller, "Q8_0"], capture_output=True, check=False)
        if result.returncode:
            say(result.stderr[-1000:].decode(errors="replace"))
            sys.exit(f"llama-quantize failed. Check the free space, or delete {checkpoint} and try again.")
        draft = smaller
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    draft.replace(model)
    shutil.rmtree(checkpoint)
    return model


def fetch_best(cache: Path, quantizer: str | None) -> Path:
    try:
        return fetch_qwen(cache)
    except DownloadError as error:
        # A broken connection is no reason to start a second download, only to use what is here.
        if not isinstance(error, RefusedError) and not (cache / SMOLLM_FILE).exists():
            raise
        say(f"{error}\nFalling back to {SMOLLM}, which is much weaker: expect wrong answers.")
        return fetch_smollm(cache, quantizer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=("auto", "qwen3", "smollm2"))
    parser.add_argument("cache", type=Path)
    parser.add_argument("--quantizer", help="the path of llama-quantize")
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    with (args.cache / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("Waiting for another run to finish fetching")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if args.model == "qwen3":
            print(fetch_qwen(args.cache))
        elif args.model == "smollm2":
            print(fetch_smollm(args.cache, args.quantizer))
        else:
            print(fetch_best(args.cache, args.quantizer))


if __name__ == "__main__":
    try:
        main()
    except RefusedError as refusal:
        sys.exit(f"{refusal}\nSet BATCHCODE_LOCAL_MODEL to the path of a tool-trained GGUF file.")
    except (DownloadError, OSError) as failure:
        sys.exit(f"{failure}\nRun the command again to carry on from here.")
    except KeyboardInterrupt:
        say("\nInterrupted. Run the command again to carry on from here.")
        sys.exit(130)
