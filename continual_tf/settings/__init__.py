"""Settings, the flags made from them, and the packaged experiments. Nothing here imports TensorFlow."""
