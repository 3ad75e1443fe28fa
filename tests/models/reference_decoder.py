"""The MMC decoder in plain NumPy, for one clip, with loops over heads and positions.

It shares no code with the product. Weights have PyTorch's layout, (out, in).
"""

import math

import numpy as np
from scipy.special import softmax


def compute_position_code(frame_count, height, width, channels):
    axis_channels = 2 * (channels // 6)
    lengths = (frame_count, height, width)
    code = np.zeros((*lengths, channels))
    for position in np.ndindex(*lengths):
        for axis in range(3):
            angle = 2 * math.pi * (position[axis] + 1) / (lengths[axis] + 1e-6)
            for j in range(axis_channels // 2):
                phase = angle / 10000 ** (2 * j / axis_channels)
                code[position][axis * axis_channels + 2 * j] = math.sin(phase)
                code[position][axis * axis_channels + 2 * j + 1] = math.cos(phase)
    return code.reshape(-1, channels)


def resize_frames(x, height, width):
    for axis, length in ((1, height), (2, width)):
        positions = (np.arange(length) + 0.5) * x.shape[axis] / length - 0.5
        x = np.apply_along_axis(lambda v, p=positions: np.interp(p, np.arange(len(v)), v), axis, x)
    return x


class ReferenceDecoder:
    def __init__(self, weights, head_count, printed):
        self.weights = {name: value.astype(np.float64) for name, value in weights.items()}
        self.head_count = head_count
        self.printed = printed

    def project(self, name, x):
        return x @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0)

    def normalize(self, name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def attend(self, name, queries, keys, values):
        """Equation 1."""
        channels = queries.shape[-1]
        q, k, v = (
            np.split(self.project(f"{name}.{role}", x), self.head_count, axis=-1)
            for role, x in (("query", queries), ("key", keys), ("value", values))
        )
        scale = math.sqrt(channels if self.printed else channels / self.head_count)
        heads = [softmax(q[i] @ k[i].T / scale, axis=-1) @ v[i] for i in range(self.head_count)]
        joined = np.concatenate(heads, axis=-1)
        return joined if self.printed else self.project(f"{name}.output", joined)

    def run_step(self, step, x, code, context, context_code, self_attention):
        name = f"layers.{step}"
        if self.printed:
            return self.attend(f"{name}.cross_attention", x + code, context + context_code, context)
        if self_attention:
            attended = self.attend(f"{name}.self_attention", x + code, x + code, x)
            x = self.normalize(f"{name}.self_norm", x + attended)
        attended = self.attend(f"{name}.cross_attention", x + code, context + context_code, context)
        x = self.normalize(f"{name}.cross_norm", x + attended)
        hidden = np.maximum(self.project(f"{name}.expand", x), 0)
        return self.normalize(f"{name}.output_norm", x + self.project(f"{name}.contract", hidden))

    def get_level_code(self, level, shape):
        return self.weights["level_code"][level] + compute_position_code(*shape)

    def decode_pixels(self, levels, visits, self_attention):
        """Equations 2 and 3, in the order `visits`."""
        original = [self.project(f"projections.{p}", x) for p, x in enumerate(levels)]
        current = list(original)
        memory, memory_code = self.weights["memory"], self.weights["memory_code"]
        for step, p in enumerate(visits):
            shape = current[p].shape
            tokens, code = current[p].reshape(-1, shape[-1]), self.get_level_code(p, shape)
            output = self.run_step(step, tokens, code, memory, memory_code, self_attention)
            output = output.reshape(shape)
            if step + 1 < len(visits):
                following = visits[step + 1]
                base = current[following] if self.printed else original[following]
                current[following] = base + resize_frames(output, *base.shape[1:3])
        return output if self.printed else self.normalize("final_norm", output)

    def decode_queries(self, levels, visits):
        """Equation 4, and the read-out."""
        maps = [self.project(f"projections.{p}", x) for p, x in enumerate(levels)]
        queries, channels = self.weights["memory"], maps[0].shape[-1]
        for step, p in enumerate(visits):
            tokens, code = maps[p].reshape(-1, channels), self.get_level_code(p, maps[p].shape)
            queries = self.run_step(step, queries, self.weights["memory_code"], tokens, code, True)
        if not self.printed:
            queries = self.normalize("final_norm", queries)
        similarities = maps[2] @ queries.T / math.sqrt(channels)
        return self.project("readout", np.concatenate([maps[2], similarities], axis=-1))
