"""The encoder: a CLIP or SigLIP checkpoint that embeds images and texts."""

# Increment when the same weights and inputs give different embeddings. It invalidates the index.
VERSION = 2
