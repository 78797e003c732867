import pytest

from geoseg.prefetch import map_ahead


def test_results_keep_their_order_and_few_items_are_taken_early():
    items = iter(range(100))
    results = map_ahead(lambda item: 2 * item, items, 3)
    assert next(results) == 0 and next(items) == 4
    assert list(results) == [2 * item for item in range(1, 100) if item != 4]


def test_an_error_reaches_the_consumer():
    with pytest.raises(ZeroDivisionError):
        list(map_ahead(lambda item: 1 / item, range(-5, 5), 2))
