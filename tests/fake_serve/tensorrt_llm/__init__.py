from . import executor as executor
