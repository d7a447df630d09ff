"""Training `amdprog/retina/weights/layers.onnx`, the network for layers and lesions."""
