"""Directories that `--sort-into` fills, and their journals."""
