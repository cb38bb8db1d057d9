from .exporting import export_adapt_and_predict as export_adapt_and_predict
from .exporting import export_predict as export_predict
from .model_file import load as load
from .model_file import load_calibrated as load_calibrated
from .model_file import save as save
from .posteriors import load_posterior as load_posterior
from .posteriors import save_posterior as save_posterior
