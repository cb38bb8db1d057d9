"""The default beside the tools that people use for grouped tables and for panels of series."""
