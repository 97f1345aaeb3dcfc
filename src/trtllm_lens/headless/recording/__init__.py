"""A PyTorch module, run on the meta device, as a `Network`. Nothing here knows whose module it is."""
