"""A run on arrays, as in a notebook."""

from sklearn.datasets import load_digits

import lts_tf
from continual_tf import Task

digits = load_digits()
x, y = digits.images / 16, digits.target
low, high = y < 5, y >= 5
first = (x[low], y[low])  # 10% of each class is held out.
second = Task((x[high][100:], y[high][100:]), test=(x[high][:100], y[high][:100]), name="five to nine")

run = lts_tf.train(seq=[first], method="analytic", workdir="runs/arrays")
run = lts_tf.train(seq=[first, second], workdir="runs/arrays")  # Learns the second task only.
print(run.results["summary"]["accuracy"]["final"])
print(run.predict(x[:3]))
