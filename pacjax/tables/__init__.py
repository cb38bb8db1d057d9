"""Models fitted to tables: DataFrames, and CSV, TSV, Parquet and Excel files.

The commands call these functions, so both give the same results. Names load on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
