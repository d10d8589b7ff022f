"""Image decoding, and the crops and tiles of a decoded image."""
