"""Image file formats. Each module defines an `ImageFormat`, and `registry` lists them."""
