"""A compact model as an ONNX graph or a C file, with the encoding of its columns."""
