"""3D shapes: parsers for point clouds and meshes, and a software renderer."""
