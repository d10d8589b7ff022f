"""Zero-shot logits, from the similarity between file embeddings and label text embeddings."""
