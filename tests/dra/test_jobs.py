import asyncio

from dra.jobs import Jobs


async def test_a_job_outlives_its_caller_and_the_next_caller_joins_it():
    jobs, go, runs = Jobs(), asyncio.Event(), []

    async def work():
        runs.append(1)
        await go.wait()
        return "done"

    jobs.start("u", "prepare", work).cancel()
    second = jobs.start("u", "prepare", work)
    go.set()
    assert await second == "done"
    assert runs == [1]


async def test_a_prepare_after_an_unprepare_does_not_join_the_one_before_it():
    jobs, order = Jobs(), []

    def job(kind):
        async def work():
            await asyncio.sleep(0)
            order.append(kind)

        return jobs.start("u", kind, work)

    await asyncio.gather(job("prepare"), job("unprepare"), job("prepare"))
    assert order == ["prepare", "unprepare", "prepare"]
