from .model.fitting import fit as fit
from .model.table_model import TableModel as TableModel
from .model.table_model import load as load
