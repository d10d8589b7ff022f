"""Offline reports: results and their images in one self-contained HTML file."""
