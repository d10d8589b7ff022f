"""Video decoding: evenly spaced frames, frames at given times, and thumbnail streams."""
