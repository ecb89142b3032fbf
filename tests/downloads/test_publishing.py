import msgspec
import pytest
import trio
from msgspec.structs import replace

from hostactors.limits.downloads import DOWNLOAD_LIMITS
from hostactors.resources import resources
from hostactors.util.errors import RefusedError
from tests.downloads.harness import (
    block_forever,
    make_captured_resource,
    make_collection,
    make_minimal_plugin,
    make_resource,
    open_harness,
)

OUTSIDE = "http://127.0.0.2/f"


def add_tracks(resource, count):
    return resource | {"tracks": [resource["tracks"][0] | {"id": str(index)} for index in range(count)]}


async def test_message_skips_only_its_invalid_resources(harness):
    resource_fields = [
        make_resource("a"),
        make_resource("b", size=1.5),
        make_resource("c", "nowhere"),
        make_resource("d", OUTSIDE),
    ]
    assert [resource.title for resource in await harness.publish_resources(*resource_fields)] == ["a", "d"]
    harness.plugin = make_minimal_plugin()
    assert await harness.publish_resources(make_resource("e")) == []


async def test_duplicate_is_merged_by_group_key_or_dropped(harness):
    [first_resource, _] = await harness.publish_resources(
        make_resource("g"), make_resource(None, title="single")
    )
    [merged_resource] = await harness.publish_resources(
        make_resource("g", id="second"), make_resource(None, title="again")
    )
    assert (merged_resource.id, merged_resource.lifecycle.discovered_at) == (
        first_resource.id,
        first_resource.lifecycle.discovered_at,
    )
    assert [
        (listed_resource.title, len(listed_resource.tracks))
        for listed_resource in await harness.list_resources()
    ] == [
        ("single", 1),
        ("g", 2),
    ]


async def test_concurrent_publications_lose_no_track(harness):
    async with trio.open_nursery() as nursery:
        for name in "abcdefgh":
            nursery.start_soon(harness.publish_resources, make_resource("g", id=name))
    assert len((await harness.list_resources())[0].tracks) == 8


async def test_children_are_listed_under_their_parent_in_its_order(harness):
    indexes = {"none": {}, "ten": {"collectionIndex": 10}, "two": {"collectionIndex": 2}}
    await harness.publish_resources(
        *(
            make_resource(key, parent="c", resource={"metadata": resource_fields})
            for key, resource_fields in indexes.items()
        )
    )
    assert len(await harness.list_resources()) == 3
    await harness.publish_resources(make_collection("c"), make_resource("other"))
    first_page, second_page = [
        await harness.resource_service.catalogue.list_page(offset, 1) for offset in (0, 1)
    ]
    assert (first_page.total, first_page.record_count, first_page.next_offset, second_page.next_offset) == (
        2,
        5,
        1,
        0,
    )
    assert [child.title for child in second_page.items[0].children] == ["two", "ten", "none"]


async def test_large_publication_or_listing_does_not_block_the_store(harness, monkeypatch):
    def record_calls(step):
        def call_and_record(*arguments):
            steps_by_job[-1] += 1
            return step(*arguments)

        return call_and_record

    def submit_job(job):
        steps_by_job.append(0)
        return enqueue_job(job)

    steps_by_job, enqueue_job, chunk_size = [], harness.store._send, DOWNLOAD_LIMITS.records_per_store_job_max
    monkeypatch.setattr(harness.store, "_send", submit_job)
    for name in ("redact_resource", "validate_resource"):
        monkeypatch.setattr(resources, name, record_calls(getattr(resources, name)))
    titles = [str(index) for index in range(3 * chunk_size)]
    children = [make_resource(title, parent="c") for title in titles]
    assert (
        len(await harness.publish_resources(make_collection("c"), *children, make_collection("c")))
        == len(titles) + 1
    )
    [listed_resource] = await harness.list_resources()
    assert [child.title for child in listed_resource.children] == titles and max(steps_by_job) == chunk_size


async def test_message_cannot_make_a_cycle(harness):
    await harness.publish_resources(
        make_collection("a", parentGroupKey="b"), make_collection("b", parentGroupKey="a")
    )
    assert [resource.title for resource in await harness.list_resources()] == ["a"]


async def test_headers_are_not_listed_and_secret_ones_are_not_stored(tmp_path):
    headers = {"X-Sign": "hush-1", "Authorization": "hush-2", "Referer": "plain"}
    async with open_harness(tmp_path) as harness:
        [resource] = await harness.publish_resources(
            make_resource("g", headers=headers, nonPersistentHeaders=["x-sign"])
        )
        await harness.publish_resources(make_resource("g", id="other"))
        assert (await harness.resource_service.get_entry(resource.id)).resource.tracks[0].headers == headers
        assert b"plain" not in msgspec.json.encode(await harness.list_resources())
        assert not any(b"hush" in path.read_bytes() for path in tmp_path.glob("db*"))
    async with open_harness(tmp_path) as harness:
        assert (await harness.resource_service.get_entry(resource.id)).resource.tracks[0].headers == {
            "Referer": "plain"
        }


async def test_duplicate_without_a_group_key_restores_headers_after_a_restart(tmp_path):
    for value in ("before", "after"):
        async with open_harness(tmp_path) as harness:
            [resource] = await harness.publish_resources(make_resource(None, headers={"Cookie": value}))
            assert (await harness.resource_service.get_entry(resource.id)).resource.tracks[0].headers == {
                "Cookie": value
            }


async def test_full_catalogue_evicts_the_oldest_resource_without_an_active_download(tmp_path):
    async with open_harness(tmp_path, resources_max=3) as harness:
        harness.hook_functions["createDownloadPlan"] = block_forever
        await harness.start_download(make_resource("busy"))
        for key in "abcd":
            await harness.publish_resources(make_resource(key))
        listed_resources = await harness.list_resources()
        assert [resource.title for resource in listed_resources] == ["d", "c", "busy"]
        assert (
            await harness.resource_service.catalogue.remove_resources(
                [resource.id for resource in listed_resources]
            )
            == 2
        )


@pytest.mark.parametrize(
    ("invalid_resource", "rule"),
    [
        ([make_resource(None)], "groupKey"),
        ([make_resource("b", size=1.5)], "malformed"),
        ([make_resource("b", extension="x")], "extension"),
        ([make_resource("b", OUTSIDE)], "plugin sites test.site --add 127.0.0.2"),
        ([make_resource("b", parent="nobody")], "matches no resource"),
        ([make_collection("b", parentGroupKey="c"), make_collection("c", parentGroupKey="b")], "cycle"),
        ([make_resource("b"), make_resource("b", id="second")], "exactly one track"),
        ([make_collection(str(index)) for index in range(100)], "resource limit is 100, got 1"),
        ([add_tracks(make_resource("b"), 128)], "track limit is 128"),
        ([add_tracks(make_captured_resource("b", "k"), 101)], "artifact limit is 100"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_result_is_published_atomically(harness, invalid_resource, rule):
    record = await harness.begin_execution()
    with pytest.raises(RefusedError, match=rule):
        await harness.submit_result(record, make_resource("good"), *invalid_resource)
    assert (
        await harness.list_resources() == []
        and (await harness.history.get_execution(record.execution_id)).resource_ids == ()
    )


async def test_results_plan_must_stay_inside_the_domains_too(harness):
    async def create_plan(resource):
        return {"inputs": [{"id": "a", "executor": "http-file", "url": OUTSIDE}]}

    harness.hook_functions["createDownloadPlan"] = create_plan
    with pytest.raises(RefusedError, match="outside the plugin's domains"):
        await harness.run_resolve(make_resource("g"))


@pytest.mark.parametrize(
    ("operation_id", "resource_fields", "rule"),
    [
        ("read", [make_resource("a")], "effect publish"),
        ("list", [make_resource("a")], "effect download"),
        ("resolve", [], "1 to 4"),
        ("resolve", [make_resource(key) for key in "abcde"], "1 to 4"),
        ("resolve", [make_resource("a", resource={"requiredTracks": ["audio"]})], "no source yet"),
    ],
)
async def test_refused_auto_download_publishes_nothing(harness, operation_id, resource_fields, rule):
    with pytest.raises(RefusedError, match=rule):
        await harness.run_resolve(*resource_fields, operation_id=operation_id, auto_download=True)
    assert await harness.list_resources() == []


async def test_messages_resources_stay_although_its_auto_download_is_refused(harness):
    with pytest.raises(RefusedError, match="groupKey"):
        await harness.publish_resources(make_resource(None, title="kept"), auto_download=True)
    assert [resource.title for resource in await harness.list_resources()] == ["kept"]
    assert await harness.resource_service.tasks.list_tasks(0, 10) == []


async def test_host_overwrites_a_results_source_and_dedupe_key(harness):
    await harness.run_resolve(
        make_resource("g", resource={"dedupeKey": "mine", "source": {"pageUrl": "http://elsewhere.test/"}})
    )
    [resource] = await harness.list_resources()
    assert resource.source.page_url == "http://127.0.0.1/page" and resource.dedupe_key != "mine"


async def test_cancel_while_plans_are_checked_publishes_nothing(harness):
    async def create_plan(resource):
        if resource["title"] == "last":
            scope.cancel()

    harness.hook_functions["createDownloadPlan"] = create_plan
    with trio.CancelScope() as scope:
        await harness.run_resolve(make_resource("first"), make_resource("last"), auto_download=True)
    assert scope.cancelled_caught and await harness.list_resources() == []


async def test_effects_after_a_cancel_are_associated_without_changing_the_state(harness, server, monkeypatch):
    record, publish_resources = (
        await harness.begin_execution(),
        harness.resource_service.catalogue.publish_resources,
    )

    async def cancel_during_call(*arguments):
        scope.cancel()
        await harness.history.save_record(
            replace(record, state="cancelled", certainty="unknown"), held=False, sync=False
        )
        return await publish_resources(*arguments)

    monkeypatch.setattr(harness.resource_service.catalogue, "publish_resources", cancel_during_call)
    with trio.CancelScope() as scope:
        await harness.submit_result(record, make_resource("g", server.add("/f", b"x")), auto_download=True)
    execution = await harness.history.get_execution(record.execution_id)
    assert (execution.state, len(execution.resource_ids), execution.artifact_ids) == ("cancelled", 1, ())
    assert (await harness.wait_for_task(*execution.download_task_ids)).state == "completed"


async def test_actions_input_is_the_saved_one_and_only_for_its_own_operation(harness):
    [resource] = await harness.publish_resources(
        make_collection("c", actions=[{"id": "more", "data": {"id": "7"}}, {"id": "decrypt"}])
    )
    request_arguments = {
        "plugin_id": "test.site",
        "operation_id": "list",
        "resource_id": resource.id,
        "action_id": "more",
    }
    assert await harness.resource_service.get_action_input(**request_arguments) == b'{"id":"7"}'
    for change in [{name: "other"} for name in request_arguments] + [
        {"operation_id": "resolve"},
        {"action_id": "decrypt"},
    ]:
        with pytest.raises(RefusedError) as error:
            await harness.resource_service.get_action_input(**request_arguments | change)
        assert error.value.code == "invalid_resource"
