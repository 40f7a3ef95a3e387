"""The ``sb-espnet`` command: argument parsing and printing."""
