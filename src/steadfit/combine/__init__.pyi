from .comparing import compare as compare
from .result import Comparison as Comparison
from .unfamiliar import remember_inputs as remember_inputs
