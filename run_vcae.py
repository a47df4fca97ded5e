"""Runs VCAE from a checkout; see `python run_vcae.py --help`."""

from vcae_tf.cli import main

if __name__ == "__main__":
    main()
