"""Work ahead of a consumer on threads, in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Generator[Result, None, None]:
    """`map(function, items)`, with up to `thread_count` later results in progress.

    The consumer's thread iterates over `items`. Unlike `Executor.map`, this does not take them all
    at once.
    """
    pending = deque[Future[Result]]()
    with ThreadPoolExecutor(thread_count) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
