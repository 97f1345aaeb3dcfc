"""The modules that all families share. Sharding and quantization live here."""
