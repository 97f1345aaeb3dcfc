"""TensorRT-LLM's two back ends behind one interface. `choice` finds the one that a request or a network is for."""
