"""Writes one HTML page for a privacy reviewer."""
