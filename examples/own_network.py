"""Your own network: any Keras model can be the class encoder."""

import keras
from keras import layers

import lts_tf


def make(shape, outputs):
    """It is called again, with more outputs, when classes arrive."""
    return keras.Sequential(
        [
            keras.Input(shape),
            layers.Conv2D(16, 3, strides=2),
            layers.BatchNormalization(momentum=0.9),
            layers.ReLU(),
            layers.Flatten(),
            layers.Dropout(0.2),
            layers.Dense(outputs),
        ]
    )


run = lts_tf.train(
    seq=["digits", "glyphs"],
    separate_classes=True,
    recipe="fast",
    class_encoder=make,
    max_steps=300,
    workdir="runs/own_network",
)
print(run.results["summary"]["accuracy"]["final"])
run.learner.student.class_encoder.save("runs/own_network/class_encoder.keras")
