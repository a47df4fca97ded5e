"""The command line and the Python API: starting, continuing and using a run."""
