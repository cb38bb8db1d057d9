from .model.explanation import Explanation as Explanation
from .model.fitting import fit as fit
from .model.saving import load as load
from .model.table_model import TableModel as TableModel
from .model.validating import validate as validate
from .model.validation import Validation as Validation
