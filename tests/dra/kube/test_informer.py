import asyncio

import pytest
from aiohttp import web

from dra.kube.compaction import Compactor
from dra.kube.errors import ApiError
from dra.kube.informer import Informer
from dra.kube.objects import CONFIG_MAPS, ConfigMap, Metadata
from tests.dra.kube.scripted import config_map, events, listing, scripted
from tests.dra.rig import until

ODD = {"data": ["a", "list"]}


async def follow(folder, *answers):
    changed = []
    async with scripted(folder, *answers) as (kube, seen):
        informer = Informer(kube, CONFIG_MAPS, on_change=changed.append)
        task = asyncio.create_task(informer.run())
        await until(lambda: len(seen) > len(answers) or task.done())
        assert not task.done()
        task.cancel()
    return informer, changed, seen[-1][1]["resourceVersion"]


async def test_an_unreadable_object_hides_no_other_and_is_not_taken_for_gone(tmp_path, caplog):
    answer = listing(3, config_map("a", 1), config_map("odd", 2, **ODD), config_map("b", 3))
    async with scripted(tmp_path, answer) as (kube, _):
        found = await kube.list(CONFIG_MAPS)
    assert [item.metadata.name for item in found] == ["a", "b"]
    assert "the ConfigMap odd cannot be read" in caplog.text
    with pytest.raises(ApiError, match=r"odd cannot be read.*\$\.data"):
        found.whole()


async def test_a_watch_goes_on_while_objects_turn_unreadable_and_back(tmp_path):
    first = [config_map(name, 1, **ODD) for name in ("stays", "mended", "deleted")]
    informer, changed, version = await follow(
        tmp_path,
        listing(2, *first, config_map("spoilt", 2)),
        events(
            ("MODIFIED", config_map("spoilt", 3, **ODD)),
            ("MODIFIED", config_map("mended", 4)),
            ("DELETED", config_map("deleted", 5, **ODD)),
            ("ADDED", config_map("new", 6)),
        ),
    )
    assert (set(informer.items), set(informer.unreadable)) == (
        {"mended", "new"},
        {"stays", "spoilt"},
    )
    assert [key for key in ("stays", "spoilt", "deleted") if informer.lacks(key)] == ["deleted"]
    assert (changed[4:], version) == (["spoilt", "mended", "deleted", "new"], "6")


async def test_a_watch_that_has_expired_lists_again(tmp_path, caplog):
    informer, _, version = await follow(
        tmp_path,
        listing(1, config_map("old", 1)),
        events(("ERROR", {"code": 410, "message": "too old resource version"})),
        listing(9, config_map("new", 9)),
    )
    assert (set(informer.items), informer.error, version) == ({"new"}, None, "9")
    assert "cannot watch" not in caplog.text


async def test_indexes_and_handlers_follow_a_watch_and_a_new_list(tmp_path):
    def painted(name, version, colour):
        return config_map(name, version, data={"colour": colour})

    answers = (
        listing(4, *(painted(name, 1, "red") for name in ("moved", "spoilt", "gone", "missed"))),
        events(
            ("MODIFIED", painted("moved", 5, "blue")),
            ("MODIFIED", config_map("spoilt", 6, **ODD)),
            ("DELETED", painted("gone", 7, "red")),
            ("ERROR", {"code": 410, "message": "too old resource version"}),
        ),
        listing(9, painted("moved", 5, "blue"), painted("new", 9, "red")),
    )
    copy = {}

    def handle(key, old, new):
        assert copy.get(key) == old
        assert not new or new in by_colour[new.data["colour"]]
        copy[key] = new

    async with scripted(tmp_path, *answers) as (kube, seen):
        informer = Informer(kube, CONFIG_MAPS)
        by_colour = informer.add_index(lambda item: [item.data["colour"]])
        informer.add_handler(handle)
        task = asyncio.create_task(informer.run())
        await until(lambda: len(seen) > len(answers) or task.done())
        assert not task.done()
        task.cancel()
    assert {key: item for key, item in copy.items() if item} == informer.items
    assert [by_colour[colour] for colour in ("red", "blue")] == [[copy["new"]], [copy["moved"]]]


async def test_a_list_keeps_a_write_made_meanwhile_and_drops_what_a_restore_undid(tmp_path, mocker):
    def written(name, version):
        return ConfigMap(Metadata(name, resource_version=str(version)))

    async with scripted(tmp_path, listing(5, config_map("old", 1))) as (kube, seen):
        informer, snapshot = Informer(kube, CONFIG_MAPS), kube.snapshot
        informer.note(written("undone", 90))

        async def overtaken(*args, **keys):
            informer.note(written("ours", 6))
            return await snapshot(*args, **keys)

        mocker.patch.object(kube, "snapshot", overtaken)
        task = asyncio.create_task(informer.run())
        await until(lambda: len(seen) > 1)
        task.cancel()
    assert set(informer.items) == {"old", "ours"}


async def test_other_tasks_run_amid_a_long_list_and_see_nothing_gone_until_its_end(tmp_path):
    many = [config_map(f"map{number}", 2) for number in range(300)]
    answers = (
        listing(1, config_map("old", 1)),
        events(("ERROR", {"code": 410, "message": "too old resource version"})),
        listing(9, *many),
    )
    async with scripted(tmp_path, *answers) as (kube, _):
        informer = Informer(kube, CONFIG_MAPS)
        everything = informer.add_index(lambda item: [""])
        task, sizes = asyncio.create_task(informer.run()), set()
        await until(lambda: informer.synced)
        async with asyncio.timeout(30):
            while not informer.lacks("old"):
                assert everything[""] == list(informer.items.values())
                sizes.add(len(informer.items))
                if len(informer.items) > 1:  # the answer to a write of something deleted since
                    informer.note(ConfigMap(Metadata("deleted", resource_version="8")))
                await asyncio.sleep(0)
        task.cancel()
    assert len(sizes) > 3
    assert set(informer.items) == {body["metadata"]["name"] for body in many}


async def test_lists_and_events_share_their_parts_and_a_new_list_copies_nothing(tmp_path):
    first, second = (config_map(name, 2, data={"colour": "red"}) for name in "ab")
    answers = (
        listing(1, first),
        events(("ADDED", second), ("ERROR", {"code": 410, "message": "too old resource version"})),
        listing(9, first, second),
    )
    told = []
    async with scripted(tmp_path, *answers) as (kube, seen):
        kube.compactor = Compactor()
        informer = Informer(kube, CONFIG_MAPS)
        informer.add_handler(lambda key, old, new: told.append(new))
        task = asyncio.create_task(informer.run())
        await until(lambda: len(seen) > len(answers))
        task.cancel()
    assert list(map(id, told)) == list(map(id, informer.items.values()))
    assert told[0].data is told[1].data


@pytest.mark.parametrize(("size", "limit"), [(1, 1000), (10_000, 103), (100_000, 20)])
async def test_a_page_has_fewer_objects_the_larger_they_are(tmp_path, size, limit):
    page = {
        "metadata": {"resourceVersion": "1", "continue": "next"},
        "items": [config_map("a", 1, data={"text": "x" * size})],
    }
    async with scripted(tmp_path, web.json_response(page), listing(1)) as (kube, seen):
        await kube.list(CONFIG_MAPS)
    assert seen[1][1]["limit"] == str(limit)
