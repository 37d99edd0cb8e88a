from .discovering import discover as discover
from .result import Discovery as Discovery
