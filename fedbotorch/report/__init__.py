"""One HTML page for a privacy reviewer."""
