"""RapidOCR reading a picture, with its own sessions and then with `tuner.Model` in their place.

    pip install rapidocr-onnxruntime
    python -m benchmarks.rapid_ocr [PICTURE] [--device cpu] [--dtype float16] [--table TABLES]

Nothing of RapidOCR changes but the class that it opens its three models with. The default picture is a figure of the
manual. It exits with 1 unless both read the same text.
"""

import argparse
import sys
import time
import unittest.mock
from pathlib import Path

import rapidocr_onnxruntime
from rapidocr_onnxruntime.utils import infer_engine

import tuner


def read(picture: Path, name: str) -> list[str]:
    reader = rapidocr_onnxruntime.RapidOCR()
    for attempt in ("first", "second"):
        start = time.perf_counter()
        lines, _ = reader(str(picture))
        print(f"{name}, {attempt} reading: {time.perf_counter() - start:.2f} s")
    return [text for _, text, _ in lines or ()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("picture", type=Path, nargs="?", default=Path(__file__).parents[1] / "docs" / "algorithms.png")
    for flag in ("--table", "--dtype", "--device"):
        parser.add_argument(flag)
    flags = parser.parse_args()

    def session(path: str, **ignored: object) -> tuner.Model:
        return tuner.Model(path, flags.table, device=flags.device, dtype=flags.dtype)

    theirs = read(flags.picture, "ONNX Runtime")
    with unittest.mock.patch.object(infer_engine, "InferenceSession", session):
        ours = read(flags.picture, "tuner.Model")

    print(f"{len(theirs)} lines: {theirs}")
    print("tuner.Model reads the same" if ours == theirs else f"tuner.Model reads {ours}")
    sys.exit(ours != theirs or not theirs)


if __name__ == "__main__":
    main()
