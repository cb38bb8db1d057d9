from .model.explanation import Explanation as Explanation
from .model.fitting import fit as fit
from .model.table_model import TableModel as TableModel
from .model.table_model import load as load
from .model.validating import validate as validate
from .model.validation import Validation as Validation
