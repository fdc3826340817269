"""Whole campaigns of real torch training, beside other tuners at equal epochs."""
