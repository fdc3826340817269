"""Predicts what a federation would cost and gain, before any data is touched."""
