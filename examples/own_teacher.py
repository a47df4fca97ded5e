"""Your own teacher, a tiny flow-matching model: python own_teacher.py --teacher=flow --flow_steps=4"""

import math

import keras
import tensorflow as tf

import lts_tf
from continual_tf import Part, Settings, setting
from continual_tf.nn.models import forward
from continual_tf.optimizers import Adam
from lts_tf.cli import main
from lts_tf.teachers.base import Teacher


class FlowSettings(Settings):
    """Flow matching (--teacher=flow)"""

    flow_steps: int = setting(4, "Steps from noise to an image.", low=1)


class FlowTeacher(Teacher):
    def make_generator(self):
        """From a noisy image, its time and its condition, to the clean image."""
        pixels = math.prod(self.shape)
        hidden = [keras.layers.Dense(256, "silu") for _ in range(2)]
        return keras.Sequential(
            [keras.Input([pixels + 1 + self.conditions.width]), *hidden, keras.layers.Dense(pixels)]
        )

    def build(self):
        self.adam = Adam(self.generator)

    def clean(self, generator, noisy, time, conditions, context):
        asked = 10 * tf.one_hot(conditions, self.conditions.width)
        return forward(generator, tf.concat([noisy * time, time, asked], 1), context)

    def step(self, real, conditions, context):
        real = tf.reshape(real, [real.shape[0], -1])
        time = context.noise.uniform("time", [real.shape[0], 1])
        noisy = time * real + (1 - time) * context.noise.normal("start", real.shape)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(self.clean(self.generator, noisy, time, conditions, context) - real))
        self.adam.minimize(tape, loss, 2e-3 * (1 - context.progress))
        return {"flow": loss}

    def draw(self, generator, conditions, context):
        steps = self.config.flow_steps
        x = context.noise.normal("start", [tf.size(conditions), math.prod(self.shape)])
        for step in range(steps):
            time = tf.ones_like(x[:, :1]) * step / steps
            x += (self.clean(generator, x, time, conditions, context) - x) / (steps - step)
        return tf.reshape(tf.clip_by_value(x, self.low, 1), [-1, *self.shape])


lts_tf.TEACHERS["flow"] = Part(FlowTeacher, FlowSettings)
main()
