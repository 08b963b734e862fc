"""The cosine between our embeddings of real, padded sentences and ONNX Runtime's, for all-MiniLM-L6-v2.

    python -m benchmarks.embeddings model.onnx [model_q4.onnx ...] [--device gpu] [--tokenizer tokenizer.json]

Each file runs in float32 and in float16. An embedding is the mean over a sentence's own tokens, as in
sentence-transformers. It needs the package tokenizers, which fetches the tokenizer from Hugging Face where no file is
given. It exits with 1 where a cosine is under 0.999.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import onnxruntime

import tuner
from tuner.core import Array, Arrays

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_LEAST_COSINE = 0.999
_SENTENCES = [
    "Yes.",
    "The cat sat on the mat.",
    "How do I reset the password of my router?",
    "OpenCL kernels run on phones, desktop GPUs and ordinary processors.",
    "Shares fell by 3.2% on Tuesday, after the bank raised its rates for the fifth time in a year.",
    "¿Dónde está la estación de tren más cercana?",
    "Whisk the eggs with the sugar until they are pale, fold in the flour, and bake for twenty minutes at 180 degrees.",
    "It had rained all night, and by the time we reached the pass the road had become a river, so we left the car "
    "under a ledge, shouldered what we could carry, and walked the last nine miles to the village in silence.",
]


def tokenized(tokenizer_file: Path | None) -> Arrays:
    """Return the model's inputs, with every sentence padded to the longest."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(tokenizer_file)) if tokenizer_file else Tokenizer.from_pretrained(_REPOSITORY)
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # tokenizers 1.0 needs that.

    # The file may pad to a length of its own, with the token 0.
    sentences = [np.trim_zeros(np.array(tokenizer.encode(each).ids, np.int64), "b") for each in _SENTENCES]
    longest = max(map(len, sentences))
    ids = np.stack([np.pad(each, (0, longest - len(each))) for each in sentences])
    return {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64), "token_type_ids": np.zeros_like(ids)}


def unit_embeddings(states: Array, mask: Array) -> Array:
    sums = (states.astype(np.float64) * mask[..., None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--tokenizer", type=Path)
    parser.add_argument("--device")
    parser.add_argument("--table")
    flags = parser.parse_args()

    feed = tokenized(flags.tokenizer)
    mask = feed["attention_mask"]
    print(f"{len(mask)} sentences of {mask.sum(axis=1).min()} to {mask.shape[1]} tokens")

    least_cosines = []
    for path in flags.models:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        wanted = unit_embeddings(session.run(None, feed)[0], mask)
        for dtype in ("float32", "float16"):
            model = tuner.Model(path, flags.table, device=flags.device, dtype=dtype)
            got = unit_embeddings(model.run(None, feed)[0], mask)
            least_cosines.append((got * wanted).sum(axis=1).min())
            print(f"{path.name}, {dtype}: least cosine {least_cosines[-1]:.7f}")
    sys.exit(not all(each >= _LEAST_COSINE for each in least_cosines))


if __name__ == "__main__":
    main()
