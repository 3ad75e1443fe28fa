import pytest

from mmc_jax.prefetch import prefetch, read_ahead


@pytest.mark.parametrize("wrap", [prefetch, read_ahead])
@pytest.mark.parametrize("items", [[], [None], [3, None, 1, 0, 2]])
def test_items_keep_their_order(wrap, items):
    assert list(wrap(items)) == items


def test_error_follows_the_items_before_it():
    iterator = prefetch(1 // divisor for divisor in (1, 1, 0, 1))
    assert [next(iterator), next(iterator)] == [1, 1]
    with pytest.raises(ZeroDivisionError):
        next(iterator)


def test_closed_iterator_has_read_at_most_its_depth_ahead():
    source = iter(range(100))
    iterator = prefetch(source, depth=3)
    next(iterator)
    iterator.close()
    assert 1 <= next(source) <= 4
