"""How past tasks join the new one: the choices of `--replay`."""
