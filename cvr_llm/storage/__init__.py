"""Databases, caches, atomic writes, tables and sorted directories."""
