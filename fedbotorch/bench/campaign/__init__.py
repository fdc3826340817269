"""The whole product on real training, beside other tuners at equal epochs."""
