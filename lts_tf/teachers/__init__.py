"""What draws past tasks: the choices of `--teacher`."""
