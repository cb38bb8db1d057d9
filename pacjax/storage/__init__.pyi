from .model_file import load as load
from .model_file import load_calibrated as load_calibrated
from .model_file import save as save
