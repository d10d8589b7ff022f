"""Discovery and decoding of images, PDFs, videos and 3D shapes, as upright sRGB frames."""

# Part of every cache key that identifies pixels. Increment it when decoding or rendering changes.
VERSION = 1
