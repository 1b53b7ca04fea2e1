"""Long work that shares the event loop: a generator that yields wherever it can pause."""

import asyncio
from collections.abc import Generator
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")
Steps = Generator[None, None, T]

SLICE = 0.0005


def at_once(steps: Steps[T]) -> T:
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        result: T = stop.value
        return result


async def in_slices(steps: Steps[T]) -> T:
    pause_at = perf_counter() + SLICE
    try:
        while True:
            next(steps)
            if perf_counter() > pause_at:
                await asyncio.sleep(0)
                pause_at = perf_counter() + SLICE
    except StopIteration as stop:
        result: T = stop.value
        return result
