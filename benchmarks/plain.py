"""The baseline: LTS's networks from stock Keras layers and Adam, with a forward pass for each update."""

import keras
import tensorflow as tf
from keras import layers

from continual_tf.nn.layers import ACTIVATIONS
from lts_tf import losses
from lts_tf.losses import gaussian


def stock(network):
    model = keras.Sequential()
    for block in network.blocks:
        convolution = layers.Conv2D if block.kind == "conv" else layers.Conv2DTranspose
        wanted = [
            layers.Flatten() if block.kind == "dense" else block.grid and layers.Reshape(tuple(block.grid)),
            layers.Dense(block.width, use_bias=block.use_bias)
            if block.kind == "dense"
            else convolution(block.width, block.window, block.stride, "same", use_bias=block.use_bias),
            block.reshape and layers.Reshape(tuple(block.reshape)),
            block.norm and layers.BatchNormalization(momentum=0.9, scale=block.norm == "full"),
            layers.Activation(ACTIVATIONS[block.activation]),
            block.pool and layers.MaxPool2D(),
            block.dropout and layers.Dropout(block.dropout),
        ]
        for layer in filter(None, wanted):
            model.add(layer)
    return model


def plain_step(learner):
    """A function that takes one step on a fixed batch."""
    student, teacher = learner.student, learner.teacher
    nets = {
        name: stock(net) for name, net in {**student.networks(), "G": teacher.generator, "D": teacher.critic}.items()
    }
    x, domains = tf.random.uniform([64, *learner.layout.shape]), tf.one_hot([0, 1] * 32, 4)
    targets = {"domain_encoder": domains, "class_encoder": tf.one_hot([0, 1] * 32, 10)}
    encoders = [name for name in targets if name in nets]

    def run(name, inputs):
        return nets[name](inputs, training=True)

    def fake():
        return run("G", tf.concat([tf.random.uniform([64, learner.family.noise], -1, 1), domains], 1))

    def critic():
        made, share = fake(), tf.random.uniform([])
        mixed = share * x + (1 - share) * made
        with tf.GradientTape() as tape:
            tape.watch(mixed)
            score = run("D", mixed)
        penalty = losses.gradient_penalty("height", tape.gradient(score, mixed))
        return losses.critic_loss("wasserstein", run("D", x), run("D", made)) + 10 * penalty

    def vae():
        posterior, logits = gaussian(run("latent_encoder", x)), [run(name, x) for name in encoders]
        codes = [
            posterior.sample(),
            *(losses.gumbel_softmax(each, tf.random.uniform(each.shape), 0.1) for each in logits),
        ]
        kl = losses.gaussian_kl(posterior, losses.domain_prior("index", tf.argmax(logits[0], 1), student.latents))
        return tf.reduce_mean(losses.squared_error(x, run("decoder", tf.concat(codes, 1))) + kl)

    updates = [
        (critic, ["D"]),
        (lambda: -tf.reduce_mean(run("D", fake())), ["G"]),
        (vae, ["latent_encoder", "decoder"]),
    ]
    updates += [
        (lambda n=n: tf.reduce_mean(losses.cross_entropy("sigmoid", targets[n], run(n, x))), [n]) for n in encoders
    ]
    adams = [keras.optimizers.Adam(2e-4, 0.5) for _ in updates]

    @tf.function
    def step():
        for (loss, names), adam in zip(updates, adams, strict=True):
            with tf.GradientTape() as tape:
                value = loss()
            weights = [weight for name in names for weight in nets[name].trainable_weights]
            adam.apply(tape.gradient(value, weights), weights)
        return value

    return lambda: step().numpy()
