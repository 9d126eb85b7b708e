"""Files: text as people save it, tables, records, items, and the output folder that every command writes."""
