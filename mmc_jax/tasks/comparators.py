"""The compiled `compare` stage of each few-shot network, for one frame and one support."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from mmc_jax.layers.compilation import compile_bound
from mmc_jax.layers.conv4d import CenterPivotConv4d, Correlation
from mmc_jax.layers.support_window import SupportWindow, find_window
from mmc_jax.models.fewshot import FewShotModel
from mmc_jax.models.hypercorrelation import Level, Pyramid, Support
from mmc_jax.models.matching import MatchingModel
from mmc_jax.models.squeeze import convolve_correlation


class EncodedSupport(NamedTuple):
    """One object of one support image. Each field has one item per level."""

    features: Pyramid
    masks: list[Array]
    windows: list[SupportWindow]  # Empty if the network reads the whole support.


class WindowedComparator:
    """Only each level's first convolution, a small program, is compiled per window shape."""

    def __init__(self, model: FewShotModel) -> None:
        self._first_convs = model.squeeze.get_first_convs()
        self._convolve_levels = [compile_bound(_convolve, conv) for conv in self._first_convs]
        self._finish_comparison = compile_bound(FewShotModel.finish_comparison, model)

    def find_windows(self, masks: list[Array]) -> list[SupportWindow]:
        windows = [
            find_window(np.asarray(mask)[0], conv.kernel_size, conv.support_stride)
            for mask, conv in zip(masks, self._first_convs, strict=True)
        ]
        return jax.device_put(windows)

    def convolve_correlations(
        self, features: Pyramid, support: EncodedSupport
    ) -> list[Correlation]:
        """Returns each level's first convolution of the frame's correlation with `support`."""
        levels = zip(self._convolve_levels, features, *support, strict=True)
        return [convolve(*arguments) for convolve, *arguments in levels]

    def compare(self, features: Pyramid, support: EncodedSupport) -> list[Array]:
        return self._finish_comparison(self.convolve_correlations(features, support))


class MatchingComparator:
    def __init__(self, model: MatchingModel) -> None:
        self.compare = compile_bound(_match, model)

    def find_windows(self, masks: list[Array]) -> list[SupportWindow]:
        return []


def _add_time_axis[T](features: T) -> T:
    return jax.tree.map(lambda x: x[None], features)


def _convolve(conv: CenterPivotConv4d, query: Level, *support: Any) -> Correlation:
    return convolve_correlation(conv, _add_time_axis(query), *support)


def _match(model: MatchingModel, features: Pyramid, support: EncodedSupport) -> list[Array]:
    return model.compare(_add_time_axis(features), Support(support.features, support.masks))
