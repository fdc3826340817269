from .interface import simulate as simulate
from .result import SimulationResult as SimulationResult
