import asyncio
import threading
from pathlib import Path

import pytest

from dra.host import threads
from tests.dra.rig import until


async def test_a_pool_keeps_a_thread_and_makes_more_while_calls_are_stuck():
    pool = threads.Pool()
    assert await pool.call(threading.get_native_id) == await pool.call(threading.get_native_id)
    together = threading.Barrier(20, timeout=60)
    places = await asyncio.gather(*(pool.call(together.wait) for _ in range(20)))
    assert sorted(places) == list(range(20))


async def test_a_pools_threads_end_with_it():
    pool = threads.Pool()
    task = Path("/proc/self/task", str(await pool.call(threading.get_native_id)))
    assert task.exists()
    del pool
    await until(lambda: not task.exists())


@pytest.mark.parametrize("call", [threads.call, threads.Pool().call], ids=["own", "pool"])
async def test_a_cancelled_caller_waits_until_its_change_has_landed(call):
    began, go_on = threading.Event(), threading.Event()
    task = asyncio.create_task(call(lambda: (began.set(), go_on.wait(60))))
    await until(began.is_set)
    task.cancel()
    for _ in range(10):
        await asyncio.sleep(0)
    assert not task.done()
    go_on.set()
    with pytest.raises(asyncio.CancelledError):
        await task
