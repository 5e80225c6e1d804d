"""Claims, studies, the study runner and the report that `reproduce` writes."""
