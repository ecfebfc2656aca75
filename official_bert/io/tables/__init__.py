"""Reads tables as people save them: CSV, TSV, JSON Lines and xlsx. No TensorFlow is needed.

table = open_table(path, names=["article", "highlights"])
article = table.column("article")
for row in table:
    print(table.where(row), row.cells[article])
"""

from official_bert.io.tables.cells import as_list
from official_bert.io.tables.opening import open_table
from official_bert.io.tables.table import Row, Table

__all__ = ["Row", "Table", "as_list", "open_table"]
