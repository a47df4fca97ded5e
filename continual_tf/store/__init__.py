"""The run folder: checkpoints, results, TensorBoard and the export."""
