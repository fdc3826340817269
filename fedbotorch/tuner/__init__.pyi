from .tuner import Tuner as Tuner
