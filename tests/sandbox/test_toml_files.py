"""The three kinds of TOML file, which share one reader."""

import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloche.core.errors import Refusal
from cloche.plans.settings import parse_settings
from cloche.server.config import ConfigError, load_config
from cloche_sandbox.profile import ProfileError, load_profile

# A sound file of each kind, with a letter outside ASCII on its second line.
SOUND = {
    "cloche": 'runner = "node"\nenv = { NAME = "José" }\n',
    "config": 'slots = 3\nbubblewrap = "/home/José/bwrap"\n',
    "mine": 'network = "none"\nenv = { NAME = "José" }\n',
}
ERRORS = Refusal, ConfigError, ProfileError


def read(directory, name, data):
    (path := directory / f"{name}.toml").write_bytes(data)
    if name == "cloche":
        return parse_settings(str(path), data)
    return load_config(path) if name == "config" else load_profile(name, directory)


def mistake(directory, name, data):
    with pytest.raises(ERRORS) as caught:
        read(directory, name, data)
    file, _, said = str(caught.value).partition(": ")
    assert file == f"{directory}/{name}.toml"
    return said


@pytest.mark.parametrize("name", SOUND)
def test_a_file_saved_on_windows_says_the_same(tmp_path, name):
    saved = read(tmp_path, name, SOUND[name].replace("\n", "\r\n").encode("utf-8-sig"))
    assert saved == read(tmp_path, name, SOUND[name].encode())
    assert "José" in repr(saved)


@pytest.mark.parametrize("name", SOUND)
@pytest.mark.parametrize("encoding", ["cp1252", "mac-roman", "utf-16", "utf-16-le", "utf-32"])
def test_a_file_that_is_not_utf8_is_refused_with_the_cause(tmp_path, name, encoding):
    said = mistake(tmp_path, name, SOUND[name].encode(encoding))
    assert said.endswith("Save the file as UTF-8.")
    assert encoding.startswith("utf") or said.startswith("line 2 ")


def test_utf16_of_plain_ascii_is_named_too(tmp_path):
    assert "UTF-16" in mistake(tmp_path, "cloche", 'runner = "node"'.encode("utf-16-le"))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("cloche", "exlude = []", "unknown key `exlude`. Did you mean `exclude`? Choose from: "),
        ("cloche", "files = [1]", "`files`: each item must be a string, in quotes, not 1."),
        ("cloche", "runner = 2020-01-01", "`runner`: must be a string, in quotes, not "),
        ("cloche", "env = { PORT = 3000 }", "`env.PORT`: must be a string, in quotes, not 3000."),
        ("cloche", '"\\u001b[2J" = 1', "unknown key `\\x1b[2J`. Choose from: "),
        ("config", "[identities.a]\ncall = []", "unknown key `identities.a.call`. Did you mean `c"),
        ("config", 'slots = "2"', "`slots`: must be a whole number, not '2'."),
        ("config", "slots = 2.0", "`slots`: must be a whole number, not 2.0."),
        ("config", "warm = 1", "`warm`: must be true or false, not 1."),
        ("config", "metrics_port = 70000", "`metrics_port`: must be from 1 to 65535, not 70000."),
        ("config", "identities = { a = 1 }", "`identities.a`: must be a table, not 1."),
        ("config", "[identities.a]\nworker = true\nroots = []", "`identities.a`: a worker takes"),
        ("mine", "limits = { tme = '1s' }", "unknown key `limits.tme`. Did you mean `time`?"),
        ("mine", "usual_programs = false", "unknown key `usual_programs`."),
        ("mine", "network = ''", "`network`: unknown value"),
        pytest.param("cloche", "#" * 2**20 + "\n", "it is larger than 1 MiB.", id="large"),
    ],
)
def test_a_mistake_names_the_key_and_the_fix(tmp_path, name, text, expected):
    assert mistake(tmp_path, name, text.encode()).startswith(expected)


_KEYS = st.sampled_from(
    ["env", "files", "runner", "node_arguments", "identities", "a", "roots", "slots", "limits"]
)
_VALUES = st.recursive(
    st.text(max_size=8).map(json.dumps)
    | st.sampled_from(["true", "-1", "9" * 400, "nan", "2020-01-01", "[" * 300 + "]" * 300]),
    lambda inner: inner.map("[{}]".format) | st.builds("{{ {} = {} }}".format, _KEYS, inner),
    max_leaves=3,
)


@given(st.sampled_from(sorted(SOUND)), _KEYS, _VALUES)
def test_any_value_is_read_or_gets_one_short_printable_line(tmp_path, name, key, value):
    try:
        read(tmp_path, name, f"{key} = {value}".encode())
        said = ""
    except ERRORS as error:
        said = str(error)
    assert said.isprintable()
    assert len(said) < 700


def test_nothing_imports_pydantic_until_there_is_a_file():
    modules = "cloche.cli.main, cloche.server.daemon, cloche_sandbox.linux.launcher"
    script = f"import sys, {modules}; sys.exit('pydantic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
