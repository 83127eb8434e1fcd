import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloche_sandbox.host import describe_plan
from cloche_sandbox.profile import (
    BUILT_IN,
    Profile,
    ProfileError,
    UnknownProfile,
    load_profile,
    profile_names,
)


def load(directory, text):
    (directory / "mine.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_profile("mine", directory)


def test_a_profile_adds_to_the_one_it_extends(tmp_path):
    (tmp_path / "base.toml").write_text(
        'extends = "strict"\nprograms = ["/usr/bin/git"]\nenv = { A = "1", B = "1" }\n'
        'limits = { memory = "1.5GiB", time = "2m" }'
    )
    profile = load(tmp_path, 'extends = "base"\nenv = { B = "2" }\nlimits = { time = "1500ms" }')
    assert profile.env == (("A", "1"), ("B", "2"))
    assert profile.programs == ("/bin/sh", "/usr/bin/env", "/usr/bin/git")
    assert (profile.limits.memory_bytes, profile.limits.time_s) == (3 << 29, 1.5)
    assert (profile.name, profile.child_processes) == ("mine", False)
    assert profile_names(tmp_path) == ["base", "default", "landlock", "mine", "strict"]
    assert Profile.from_settings("mine", json.loads(json.dumps(profile.settings()))) == profile


@pytest.mark.parametrize(
    ("text", "mentions"),
    [
        ("netwrok = 'none'", ["netwrok", "Did you mean `network`"]),
        ("network = 'Host'", ["network", "Did you mean `host`"]),
        ("limits = { memroy = '1GiB' }", ["limits.memroy", "Did you mean `memory`"]),
        ("limits = { memory = '512mib' }", ["limits.memory", "Did you mean `MiB`"]),
        ("limits = { time = 60 }", ["limits.time", "unit"]),
        ("limits = { time = '0s' }", ["limits.time", "from 1ms"]),
        ("limits = { processes = 2 }", ["limits.processes", "from 16"]),
        ("limits = { processes = true }", ["limits.processes", "whole number"]),
        ("require = ['memroy']", ["require", "Did you mean `memory`"]),
        ("network = 'host'\nrequire = ['network']", ["require", "cannot hold"]),
        ("programs = ['git']", ["programs", "absolute"]),
        ("programs = '/usr/bin/git'", ["programs", "a list"]),
        ("read_only = ['///proc']", ["read_only", "provides itself"]),
        ("read_only = ['/']", ["read_only", "provides itself"]),
        ("env = { CI = true }", ["env.CI", "a string"]),
        ("extends = 'defualt'", ["extends", "Did you mean `default`"]),
        ("extends = 'mine'", ["extends", "loop"]),
        ("extends = 'landlock'\nworld = 'overlay'", ["world", "landlock backend"]),
        ("network = ", ["Invalid value"]),
        ("network = 'none'".encode("utf-16"), ["UTF-8"]),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(tmp_path, text, mentions):
    with pytest.raises(ProfileError) as caught:
        load(tmp_path, text)
    assert not isinstance(caught.value, UnknownProfile)
    for mention in (str(tmp_path / "mine.toml"), *mentions):
        assert mention in str(caught.value)


def test_a_byte_order_mark_and_crlf_change_nothing(tmp_path):
    assert load(tmp_path, "\ufeffnetwork = 'none'\r\n\r\n") == load(tmp_path, "network = 'none'")


def test_a_name_cannot_leave_the_directory(tmp_path):
    (tmp_path / "outside.toml").write_text("")
    (tmp_path / "profiles").mkdir()
    with pytest.raises(UnknownProfile):
        load_profile("../outside", tmp_path / "profiles")


def test_a_file_cannot_replace_a_built_in_profile(tmp_path):
    (tmp_path / "strict.toml").write_text("network = 'host'")
    with pytest.raises(ProfileError, match="built in"):
        load_profile("strict", tmp_path)


@pytest.mark.parametrize("text", ["network = 'host'", "read_only = ['/opt/data']"])
def test_opening_the_host_is_not_replay_safe(tmp_path, text):
    assert load(tmp_path, "").replay_safe
    assert not load(tmp_path, text).replay_safe


_VALUES = st.recursive(
    st.text(max_size=8).map(json.dumps)
    | st.sampled_from(['"1GiB"', '"0.5s"', '"/a"', '"host"', "true", "99", "1e400", "2020-01-01"]),
    lambda inner: (
        inner.map("[{}]".format)
        | st.tuples(st.sampled_from(["time", "disk", "processes"]), inner).map(
            lambda pair: "{{ {} = {} }}".format(*pair)
        )
    ),
    max_leaves=3,
)


@given(st.sampled_from(["extends", *vars(BUILT_IN["default"])]), _VALUES)
def test_any_value_gives_a_profile_or_a_profile_error(tmp_path, key, value):
    with contextlib.suppress(ProfileError):
        profile = load(tmp_path, f"{key} = {value}")
        assert {profile} == {Profile.from_settings("mine", profile.settings())}


def test_the_plan_shows_what_the_profile_opens(tmp_path):
    assert "--unshare-net" in describe_plan(BUILT_IN["default"])
    assert "Landlock" in describe_plan(BUILT_IN["landlock"])
    plan = describe_plan(load(tmp_path, "network = 'host'\nread_only = ['/opt/data']"))
    assert "--unshare-net" not in plan
    assert "read-only host path: /opt/data" in plan
