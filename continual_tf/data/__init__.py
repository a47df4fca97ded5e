"""From the names in `--seq` to batches of uint8 images. Only the TFDS reader imports TensorFlow."""
