"""The networks that PyTorch defines for the benchmarks, with seeded random weights: exported, or as CUDA graphs.

It needs torch and torchvision, and transformers for the text models. Nothing is downloaded.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_OPSET = 17
_TOKENS = 128
_PICTURE = (3, 224, 224)
# The sizes of all-MiniLM-L6-v2 and bert-base-uncased, where their config.json differs from BertConfig's defaults.
_TEXT_MODELS: dict[str, dict[str, int]] = {
    "minilm": {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536},
    "bert_base": {},
}
TRANSFORMERS = (*_TEXT_MODELS, "vit_b_16")


def network(name: str) -> Any:
    """Return a text model, or one of torchvision's, as a module with one input and one output."""
    import torch
    import torchvision

    torch.manual_seed(0)
    if name in _TEXT_MODELS:
        return _text_model(_TEXT_MODELS[name]).eval()

    module = getattr(torchvision.models, name)()
    if name.startswith("vit"):  # Its last layer starts as zeros, which would hide any error.
        torch.nn.init.normal_(module.heads.head.weight, std=0.02)
    return module.eval()


def _text_model(sizes: dict[str, int]) -> Any:
    import torch
    import transformers

    def forward(input_ids: Any) -> Any:
        return module.bert(input_ids=input_ids).last_hidden_state

    config = transformers.BertConfig(attn_implementation="sdpa", **sizes)
    module = torch.nn.Module()
    module.bert = transformers.BertModel(config, add_pooling_layer=False)
    module.forward = forward
    return module


def export(name: str, path: Path) -> None:
    """Write a network in float32, with a symbolic batch. Its `input` is 128 tokens with no mask, or a picture."""
    import torch

    # The fast path is one operator, which has no ONNX form.
    torch.backends.mha.set_fastpath_enabled(False)
    x = torch.ones((2, _TOKENS), dtype=torch.int64) if name in _TEXT_MODELS else torch.zeros((2, *_PICTURE))
    names = {"input_names": ["input"], "output_names": ["output"]}
    batches = {"input": {0: "batch"}, "output": {0: "batch"}}
    torch.onnx.export(network(name), (x,), path, dynamo=False, opset_version=_OPSET, dynamic_axes=batches, **names)


def cuda_graphs(name: str, shape: tuple[int, ...]) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Yield each way to run a network in float16, as a function that replays its CUDA graph and waits."""
    import torch

    torch.backends.cudnn.benchmark = True
    torch._inductor.config.freezing = True
    if name in _TEXT_MODELS:
        x = torch.randint(1000, shape, device="cuda")
    else:
        x = torch.randn(shape, device="cuda", dtype=torch.half).to(memory_format=torch.channels_last)

    for label, function in _variants(name).items():
        with torch.no_grad():
            for _ in range(3):
                function(x)
            torch.cuda.synchronize()
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                function(x)
        yield label, lambda graph=graph, kept=(function, x): (graph.replay(), torch.cuda.synchronize())


def _variants(name: str) -> dict[str, Any]:
    import torch
    from torch.fx.experimental.optimization import fuse

    modules = {"PyTorch graph": network(name)}
    if name not in TRANSFORMERS:
        modules["PyTorch graph, folded"] = fuse(network(name))
    on_gpu = {label: each.cuda().half().to(memory_format=torch.channels_last) for label, each in modules.items()}
    return on_gpu | {"torch.compile": torch.compile(list(on_gpu.values())[-1])}
