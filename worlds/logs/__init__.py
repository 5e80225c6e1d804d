"""Logs are read in three stages: `read_source`, `infer_schema` and `load_log`."""
