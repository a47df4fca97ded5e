"""How the student learns classes: the choices of `--features`."""
