"""Splits a stream of items into lists of bounded size."""

from collections.abc import Callable, Iterable, Iterator

type SizeLimit[Item] = tuple[Callable[[Item], int], int]  # a function that returns an item's size, and a batch's limit


def split_into_batches[Item](
    items: Iterable[Item], *size_limits: SizeLimit[Item], bypasses_batch: Callable[[Item], bool] | None = None
) -> Iterator[list[Item]]:
    """Yield `items` in non-empty lists. A list ends with the item that brings its size to any of `size_limits`.

    An item for which `bypasses_batch` is true is yielded immediately as a one-item list, before the incomplete batch.
    """
    size_functions = list(enumerate(get_size for get_size, _ in size_limits))
    max_sizes = [size_limit for _, size_limit in size_limits]
    batch: list[Item] = []
    remaining_sizes = max_sizes.copy()

    for item in items:
        if bypasses_batch and bypasses_batch(item):
            yield [item]
            continue

        batch.append(item)
        for index, get_size in size_functions:
            remaining_sizes[index] -= get_size(item)
            if remaining_sizes[index] <= 0:
                yield batch
                batch = []
                remaining_sizes = max_sizes.copy()
                break

    if batch:
        yield batch
