"""Other toolkits' formats, in and out.

importing.py                  a Hugging Face checkpoint as a run
exporting/to_transformers.py  a run as such a checkpoint
exporting/to_onnx.py          a run as ONNX graphs: networks.py builds and runtime.py runs them
families/                     how each family of checkpoints names its settings and weights
"""
