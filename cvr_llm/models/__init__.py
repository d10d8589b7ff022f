"""Chat models, local and remote, encoders, and their downloads."""
