channels: [conda-forge]
dependencies: [python=3.11, pip, matplotlib-base, ml_dtypes, onednn, onnx, pytorch-cpu]
