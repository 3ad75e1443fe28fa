import jax
import numpy as np

from mmc_jax.layers.edge_filter import smooth_along_edges


def test_boundary_moves_onto_a_nearby_colour_edge():
    columns = np.broadcast_to(np.arange(24), (5, 24))
    logits, image = np.clip(columns - 13.5, -6, 6), np.dstack([columns >= 13] * 3)
    actual = jax.jit(smooth_along_edges)(np.float32(logits), np.float32(image))
    np.testing.assert_array_equal(actual > 0, columns >= 13)
    np.testing.assert_allclose(actual[:, 13], np.mean([-0.5, 0.5, 1.5, 2.5]), atol=1e-6)
