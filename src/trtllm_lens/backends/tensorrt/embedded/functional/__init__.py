"""The lowest level of the front end: tensors, and the TensorRT layers and plugins that make them."""
