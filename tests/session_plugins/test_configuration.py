import base64
import sqlite3
import stat

import pytest

from hostactors.commands.registry import Caller, Role
from tests.support.sessions import FIELDS, PROBE, assert_refused, gather_results

SECRET = "sk-live/4f9a+secret=="
READ_TOKEN_CODE = "return [...(context.configuration.token ?? '')].join(' ')"


async def read_plugin_token(harness, bot="default"):
    return (await (await harness.open_session(bot)).run_code(READ_TOKEN_CODE)).replace(" ", "")


async def test_public_configuration_has_defaults_and_omits_secret_values(harness):
    await harness.install_plugin()
    state = await harness.save_configuration(values={"count": 3}, secrets={"token": SECRET})
    assert state["configuration"] == {
        "values": {"greeting": "Hello", "count": 3},
        "configuredSecrets": ["token"],
    }
    assert SECRET not in str(state)


async def test_bots_have_separate_configuration_and_module_state(harness):
    await harness.install_plugin()
    await harness("add_bot", name="other")
    await harness.save_configuration(values={"greeting": "One"}, secrets={"token": SECRET})
    await harness.save_configuration(bot="other", enabled=True)
    count = (
        "shared.calls = (shared.calls ?? 0) + 1; return [shared.calls, Object.values(context.configuration)]"
    )
    assert await (await harness.open_session()).run_code(count) == [1, ["One", "[secret]"]]
    assert await (await harness.open_session()).run_code(count) == [2, ["One", "[secret]"]]
    assert await (await harness.open_session("other")).run_code(count) == [1, ["Hello"]]


async def test_secret_is_unchanged_when_omitted_or_empty_and_deleted_by_null(harness):
    await harness.install_plugin()
    await harness.save_configuration(secrets={"token": SECRET})
    await harness.save_configuration(values={"count": 1})
    await harness.save_configuration(secrets={"token": ""})
    assert await read_plugin_token(harness) == SECRET
    assert (await harness.save_configuration(secrets={"token": None}))["configuration"][
        "configuredSecrets"
    ] == []
    assert await read_plugin_token(harness) == ""


async def test_null_value_restores_default_or_removes_value(harness):
    await harness.install_plugin()
    await harness.save_configuration(values={"greeting": "Hi", "count": 2})
    state = await harness.save_configuration(values={"greeting": None, "count": None})
    assert state["configuration"]["values"] == {"greeting": "Hello"}


async def test_invalid_configuration_update_saves_nothing(harness):
    await harness.install_plugin()
    state_before = await harness.get_state()
    for configuration in (
        {"values": {"greeting": "Fine", "other": 1}},
        {"values": {"token": SECRET}},
        {"secrets": {"greeting": "Hi"}},
        {"secrets": {"token": 5}},
        *({"values": {"count": count}} for count in (0, 1.5, "2", True, [])),
        {"values": {"greeting": "😀" * 11}},
    ):
        with assert_refused("invalid_configuration") as error_info:
            await harness.save_configuration(**configuration)
        assert SECRET not in error_info.value.message
    assert await harness.get_state() == state_before


async def test_save_requires_current_revision_and_manifest_hash(harness):
    await harness.install_plugin(enabled=False)
    current_revisions = await harness.get_revisions()
    assert current_revisions["expectedRevision"] == 0
    with assert_refused("invalid_update"):
        await harness("save_bot_plugin", **current_revisions)
    with assert_refused("manifest_changed"):
        await harness("save_bot_plugin", **current_revisions | {"manifestHash": "0" * 64}, enabled=True)
    assert (await harness("save_bot_plugin", **current_revisions, enabled=True))["revision"] == 1
    with assert_refused("stale_revision"):
        await harness("save_bot_plugin", **current_revisions, enabled=False)


async def test_concurrent_saves_commit_exactly_once(harness):
    await harness.install_plugin()
    current_revisions = await harness.get_revisions()

    async def try_save(count):
        try:
            return await harness(
                "save_bot_plugin", **current_revisions, configuration={"values": {"count": count}}
            )
        except Exception as error:
            return error.code

    results = await gather_results(*(try_save(count) for count in range(1, 9)))
    assert results.count("stale_revision") == 7
    assert await harness.get_state() in results


async def test_manifest_change_stops_plugin_until_configuration_is_saved(harness):
    await harness.install_plugin()
    await harness.update_plugin(description="Same version, other words.")
    state = await harness.get_state()
    assert (state["needsReview"], state["runtime"]["status"]) == (True, "needs_review")
    assert (await harness.open_session()).skipped[PROBE]["code"] == "needs_review"
    output = await (await harness.open_session()).run_code("return 1")
    assert output["message"].endswith("Ask the user to review and accept the change.")
    with assert_refused("needs_review", "hostactors plugin enable test.probe"):
        await harness.save_configuration(enabled=True)
    assert (await harness.save_configuration(enabled=False))["needsReview"]
    assert not (await harness.save_configuration(enabled=True, values={}))["needsReview"]
    assert (await harness.open_session()).names == ["run", "write"]


async def test_required_fields_are_enforced_only_when_enabled(harness):
    await harness.install_plugin(enabled=False, config=[field | {"required": True} for field in FIELDS])
    await harness.save_configuration(values={"greeting": " "})
    with assert_refused("invalid_configuration", "requires greeting, count, token"):
        await harness.save_configuration(enabled=True)
    await harness.save_configuration(
        enabled=True, values={"greeting": None, "count": 1}, secrets={"token": SECRET}
    )
    with assert_refused("invalid_configuration", "requires token"):
        await harness.save_configuration(secrets={"token": None})
    state = await harness("save_bot_plugin", pluginId=PROBE, expectedRevision=2, enabled=False)
    assert state["runtime"]["status"] == "disabled"


async def test_secret_cannot_be_decrypted_for_another_bot(stopped_harness):
    async with stopped_harness.run_host() as harness:
        await harness.install_plugin()
        await harness("add_bot", name="other")
        await harness.save_configuration(secrets={"token": SECRET})
        await harness.save_configuration(bot="other", enabled=True, secrets={"token": "another secret"})
    db = sqlite3.connect(harness.home.database_file)
    with db:
        db.execute(
            "UPDATE bot_plugins SET sealed_secrets ="
            " (SELECT sealed_secrets FROM bot_plugins WHERE revision = 2)"
        )
    db.close()
    async with stopped_harness.run_host() as harness:
        assert await read_plugin_token(harness) == SECRET
        assert (await harness.open_session("other")).skipped[PROBE]["code"] == "secret_unreadable"


async def test_secret_can_be_reentered_after_key_loss(stopped_harness):
    key = stopped_harness.home.path / "secrets.key"
    async with stopped_harness.run_host() as harness:
        await harness.install_plugin()
        await harness.save_configuration(secrets={"token": SECRET})
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    key.unlink()
    async with stopped_harness.run_host() as harness:
        assert "plugin config test.probe token" in (await harness.open_session()).skipped[PROBE]["message"]
        assert (await harness.get_state())["runtime"]["status"] == "error"
        assert (await harness.save_configuration(secrets={"token": "a-new-one"}))["runtime"][
            "status"
        ] == "ready"
        assert await read_plugin_token(harness) == "a-new-one"


async def test_secret_redeclared_as_plain_value_is_not_revealed(harness):
    await harness.install_plugin()
    await harness.save_configuration(secrets={"token": SECRET})
    await harness.update_plugin(config=[FIELDS[2] | {"secret": False}])
    assert (await harness.get_state())["configuration"] == {"values": {}, "configuredSecrets": []}
    await harness.save_configuration(values={})
    assert await read_plugin_token(harness) == ""


async def test_uninstall_disables_plugin_for_all_bots_and_retains_configuration(stopped_harness):
    async with stopped_harness.run_host() as harness:
        await harness.install_plugin()
        await harness("add_bot", name="other")
        await harness.save_configuration(bot="other", enabled=True, values={"count": 4})
        await harness("set_plugin_confinement", pluginId=PROBE, confined=False)
        await harness("remove_plugin", pluginId=PROBE)
        await harness.install_plugin(enabled=False)
        states = [await harness.get_state(bot=bot) for bot in ("default", "other")]
    assert [(state["enabled"], state["revision"], state["confined"]) for state in states] == [
        (False, 2, True)
    ] * 2
    assert states[1]["configuration"]["values"]["count"] == 4
    async with stopped_harness.run_host() as harness:
        assert [await harness.get_state(bot=bot) for bot in ("default", "other")] == states


@pytest.mark.parametrize("step", ["update", "reinstall"])
async def test_new_code_receives_secrets_only_after_approved_review(harness, step):
    await harness.install_plugin()
    await harness.save_configuration(secrets={"token": SECRET})
    directory = harness.write_plugin(hooks="/* new code */")
    if step == "update":
        review = await harness("review_plugin_update", pluginId=PROBE)
    else:
        await harness("remove_plugin", pluginId=PROBE)
        review = await harness("review_plugin_install", source=str(directory))
    assert review["items"][0]["concerns"] == [
        "This code will receive the secrets that are saved for the Bot default."
    ]
    with assert_refused("review_required"):
        await harness("apply_plugin_review", reviewId=review["reviewId"])
    await harness.approve_review(review)
    await harness.save_configuration(enabled=True)
    assert await read_plugin_token(harness) == SECRET


async def test_secret_saved_after_review_makes_review_stale(harness):
    await harness.install_plugin()
    harness.write_plugin(hooks="/* new code */")
    review = await harness("review_plugin_update", pluginId=PROBE)
    assert not review["needsApproval"]
    await harness.save_configuration(secrets={"token": SECRET})
    with assert_refused("stale_revision"):
        await harness.approve_review(review)


async def test_secret_saved_during_update_commit_requires_review(harness, monkeypatch):
    await harness.install_plugin()
    harness.write_plugin(hooks="/* new code */")
    review = await harness("review_plugin_update", pluginId=PROBE)
    original_write = harness.host.store.write

    async def save_then_write(job):
        monkeypatch.undo()
        await harness.save_configuration(secrets={"token": SECRET})
        return await original_write(job)

    monkeypatch.setattr(harness.host.store, "write", save_then_write)
    await harness.approve_review(review)
    assert (await harness.open_session()).skipped[PROBE]["code"] == "needs_review"


async def test_secrets_are_masked_in_results_descriptions_and_output(harness):
    await harness.install_plugin(
        session="{ tools: [...probes(context), tool('t', { description: context.configuration.token })] }"
    )
    cookie = f'SESSDATA={SECRET}; note="quoted"'
    await harness.save_configuration(secrets={"token": cookie})
    session = await harness.open_session()
    assert session.tools[2]["description"] == "[test.probe] [secret]"
    result = await session.run_code("""
        const { token } = context.configuration;
        const part = token.split(";")[0].slice(9);
        return { [token]: [`a ${token}`, encodeURIComponent(token), JSON.stringify(token), `?s=${part}`] };
    """)
    assert result == {"[secret]": ["a [secret]", "[secret]", '"[secret]"', "?s=[secret]"]}
    assert (await session.run_code("return btoa(context.configuration.token)")).rstrip("=") == "[secret]"
    await session.run_code("throw new Error(context.configuration.token)")
    assert "Error: [secret]" in await harness.get_output()


async def test_secret_is_masked_in_url_and_base64_encodings(harness):
    await harness.install_plugin()
    await harness.save_configuration(secrets={"token": 'left ~+/=&é"\\\x01|right'})
    encodings = await (await harness.open_session()).run_code("""
        const { token } = context.configuration;
        const basic = (user) => Buffer.from(`${user}:${token}`).toString("base64");
        return [
          `${new URLSearchParams({ key: token })}`, new URL(`https://example.org/?key=${token}`).href,
          encodeURI(token), basic("a"), basic("ab"), basic("abc"),
        ];
    """)
    assert [encoding for encoding in encodings if "[secret]" not in encoding] == []


async def test_short_or_numeric_secret_is_masked_as_whole_value(harness):
    await harness.install_plugin()
    for secret, result, masked_result in [
        ('a"', """['a"', 'a" b']""", ["[secret]", 'a" b']),
        ("123456", "[123456, 7]", ["[secret]", 7]),
    ]:
        await harness.save_configuration(secrets={"token": secret})
        assert await (await harness.open_session()).run_code(f"return {result}") == masked_result


async def test_data_directory_contains_no_plaintext_secret_input_or_result(harness):
    telegram = "123456:telegram-token"
    await harness.install_plugin()
    await harness.save_configuration(secrets={"token": SECRET})
    await harness("set_telegram_token", token=telegram)
    assert harness.host.bots.get_telegram_token("default") == telegram
    assert (
        await (await harness.open_session()).run_code("return 'private' + ' words' /* typed */", tool="write")
        == "private words"
    )
    stored_bytes = b"".join(path.read_bytes() for path in harness.home.path.rglob("*") if path.is_file())
    assert b"test.probe" in stored_bytes
    for secret in (SECRET, telegram, "private words", "/* typed */"):
        assert secret.encode() not in stored_bytes
        assert base64.b64encode(secret.encode())[:-4] not in stored_bytes


async def test_bot_removal_stops_sessions_and_deletes_configuration(harness):
    await harness.install_plugin()
    await harness("add_bot", name="Other")
    with assert_refused("already_exists"):
        await harness("add_bot", name="OTHER")
    await harness.save_configuration(bot="other", enabled=True, secrets={"token": SECRET})
    session = await harness.open_session("other")
    await harness("remove_bot", bot="other")
    assert (await session.run_code("return 1"))["error"] == "plugin_stopped"
    await harness("add_bot", name="other")
    assert (await harness.get_state(bot="other"))["revision"] == 0
    with assert_refused("invalid_arguments"):
        await harness("remove_bot", bot="default")


@pytest.mark.parametrize(
    "command",
    [
        "add_bot",
        "get_bot_plugin",
        "save_bot_plugin",
        "get_plugin_output",
        "set_plugin_confinement",
        "start_login",
    ],
)
async def test_automation_credential_cannot_run_admin_commands(harness, command):
    with assert_refused("forbidden"):
        await harness(command, caller=Caller(Role.AUTOMATION))
