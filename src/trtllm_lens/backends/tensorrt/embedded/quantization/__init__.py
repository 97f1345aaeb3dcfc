"""What each `quant_algo` does to weights, to GEMMs and to the activations between them."""
