"""Files in and out: from whatever holds a table to named columns of cells, and back."""
