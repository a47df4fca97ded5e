"""Runs LTS from a checkout; see `python run_lts.py --help`."""

from lts_tf.cli import main

if __name__ == "__main__":
    main()
