"""The population and its cycle. Start reading at `run.py`."""
