from .fitting import fit as fit
from .model import TableModel as TableModel
from .model import load as load
