"""Reading an ONNX file: its nodes, its inputs' sizes, and each tensor's shape."""
