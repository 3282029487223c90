"""
Find overlapping pulses in a noisy signal
=========================================

A signal is a sum of three known pulse shapes, at unknown times and amplitudes. Its convolutional
code has one map for each shape, with a spike wherever that pulse occurs, even if pulses overlap.
"""

import matplotlib.pyplot as plt
import numpy as np

from skadmm import ADMMConvolutionalCoder

LENGTH, NOISE = 600, 0.05

t = np.linspace(-3, 3, 41)
pulses = {
    "Ricker": (1 - 4 * t**2) * np.exp(-2 * t**2),
    "Ringing": np.exp(-(t + 3) / 2) * np.sin(7 * (t + 3)),
    "Chirp": np.exp(-(t**2) / 4) * np.sin(1.2 * (t + 4) ** 2),
}
filters = np.array([pulse / np.linalg.norm(pulse) for pulse in pulses.values()])

rng = np.random.default_rng(0)
spikes = np.zeros((3, LENGTH))
for row in spikes:
    row[rng.choice(LENGTH, 6, replace=False)] = rng.choice([-1, 1], 6) * rng.uniform(1, 2, 6)
clean = sum(np.convolve(row, taps, "same") for row, taps in zip(spikes, filters, strict=True))
noisy = clean + NOISE * rng.normal(size=LENGTH)

# Noise alone seldom correlates with a filter by more than three times its deviation.
coder = ADMMConvolutionalCoder(filters, alpha=3 * NOISE)
codes = coder.fit_transform([noisy])
maps = codes.reshape(3, *coder.code_shape_)
times = np.arange(maps.shape[1]) - len(t) // 2  # a map extends half a filter beyond each end

figure, axes = plt.subplots(
    4, sharex=True, figsize=(10, 6.5), height_ratios=[2, 1, 1, 1], layout="constrained"
)
axes[0].plot(noisy, color="0.7", linewidth=1, label="signal")
axes[0].plot(coder.inverse_transform(codes)[0], linewidth=1, label="reconstruction")
for axis, name, code, expected in zip(axes[1:], pulses, maps, spikes, strict=True):
    axis.vlines(times, 0, code, label="code")
    axis.plot(
        expected.nonzero()[0],
        expected[expected != 0],
        "o",
        color="C1",
        fillstyle="none",
        label="true pulse",
    )
    axis.axhline(0, color="0.7", linewidth=0.5)
    axis.set(ylabel=name, ylim=(-2.4, 2.4))
axes[-1].set_xlabel("sample")
handles = [handle for axis in axes[:2] for handle in axis.get_legend_handles_labels()[0]]
figure.legend(handles=handles, loc="outside upper center", ncols=4)
plt.show()
