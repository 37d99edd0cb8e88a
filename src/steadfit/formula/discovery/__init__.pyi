from .pipeline import discover as discover
from .result import Discovery as Discovery
