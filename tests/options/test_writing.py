"""What the client writes of the files whose paths and bytes test code chose."""

import hashlib
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloche.client.inline_snapshots import with_snapshots
from cloche.client.writing import NotWritten, write_output, write_snapshot
from cloche.core.limits import LIMITS
from cloche.v1.result_pb2 import PURPOSE_OUTPUT, KeptFile
from tests.support import PASSING, make_repo, write

CALL = "expect(1).toMatchInlineSnapshot({});\n"
LITTERING = """
const fs = require('node:fs');
require('node:test')('litters', () => {
  for (const name of ['new', 'dist/built', 'node_modules/p/p', 'linked/far', 'edited', 'ignored']) {
    fs.mkdirSync(require('node:path').dirname(name), { recursive: true });
    fs.writeFileSync(`${name}.snap`, 'from the test');
  }
  fs.symlinkSync('new.snap', 'link.snap');
  fs.rmSync('obsolete.snap');
  fs.rmSync('source.js');
  fs.writeFileSync('litter.js', '');
  fs.appendFileSync('other.test.js', 'evil();');
  fs.appendFileSync(__filename, 'evil();');
});
"""


def contents(directory):
    files = (path for path in directory.rglob("*") if ".git" not in path.parts and path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


def test_only_snapshots_reach_the_checkout(repo, client, node, tmp_path):
    checkout = repo(
        {
            "package.json": '{"scripts": {"test": "mkdir dist && touch dist/a && node --test"}}',
            ".gitignore": "node_modules\nignored.snap\n",
            "a.test.js": LITTERING,
            "other.test.js": PASSING,
            "node_modules/p/index.js": "",
        }
        | dict.fromkeys(["edited.snap", "obsolete.snap", "source.js"], "old")
    )
    request = client.request(checkout, ["a.test.js"], node=node, update_snapshots=True)
    request.wait = True
    result = client.submit(request).result
    assert result.counts.passed == 1, result
    write(checkout, {"edited.snap": "the user's"})
    (outside := tmp_path / "outside").mkdir()
    (checkout / "linked").symlink_to(outside)
    before = contents(checkout)

    written, removed, refused = client.write_snapshots(result, checkout)
    assert (written, removed, contents(outside)) == (["new.snap"], ["obsolete.snap"], {})
    del before["obsolete.snap"]
    assert contents(checkout) == before | {"new.snap": b"from the test"}
    causes = {
        "a.test.js": "more than its inline snapshots",
        "dist/built.snap": "built path",
        "edited.snap": "changed since",
        "ignored.snap": "Git ignores",
        "link.snap": "is a link",
        "other.test.js": "fetch it with --output",
        "linked/far.snap": "linked is a link",
    }
    assert [path for path, cause in causes.items() if cause not in refused.get(path, "")] == []


def test_outputs_are_bounded_and_hold_no_link(daemon, repo, client, run, tmp_path):
    writer = f"""
    const fs = require('node:fs');
    require('node:test')('writes', () => {{
      fs.mkdirSync('out');
      fs.writeFileSync('out/big', Buffer.alloc({LIMITS.kept_bytes + 1}));
      fs.writeFileSync('out/bytes', Buffer.from(Array.from({{ length: 100000 }}, (_, n) => n)));
      fs.symlinkSync('bytes', 'out/link');
      fs.writeFileSync('litter', '');
    }});
    """
    checkout = repo({"inner/a.test.js": writer}) / "inner"
    run(checkout, "PASSED")
    with pytest.warns(UserWarning, match="was not written"):
        result = run(checkout, "PASSED", outputs=["out/*"], output_dir=tmp_path / "kept")
    expected = {"inner/out/bytes": bytes(number % 256 for number in range(100_000))}
    assert contents(tmp_path / "kept") == expected
    refusals = [each.refusal[:19] for each in client.kept_files(result, PURPOSE_OUTPUT)]
    assert refusals == ["a run keeps at most", "", "it is a link"]

    daemon.cli("archive", "extract", result.operation_id, tmp_path / "later")
    assert contents(tmp_path / "later") == expected
    reused = run(checkout, "PASSED", {"files_reused": 1})
    assert client.kept_files(reused, PURPOSE_OUTPUT) == []


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    root = make_repo(tmp_path_factory.mktemp("writing") / "checkout", {}, commit=False)
    (root / "up").symlink_to("..")
    (root / "link.snap").symlink_to("../far.snap")
    return root


@pytest.mark.parametrize("writer", [write_output, write_snapshot])
@pytest.mark.parametrize(
    "path",
    [
        *("../far.snap", "a/../../far.snap", "{parent}/far.snap", "", "a\0.snap", "up/far.snap"),
        *("link.snap", ".git/a.snap", "a/.GIT/a.snap", ".git./a.snap", ".g\u200cit/a.snap"),
    ],
)
def test_no_path_leaves_its_directory(checkout, writer, path):
    with pytest.raises(NotWritten):
        writer(checkout, KeptFile(path=path.format(parent=checkout.parent), content=b"new"))
    assert os.listdir(checkout.parent) == ["checkout"]


@pytest.mark.parametrize("path", ["node_modules/a.snap", "a/Node_Modules/a.snap", "new.test.js"])
def test_a_snapshot_is_no_dependency_and_no_new_code(checkout, path):
    with pytest.raises(NotWritten):
        write_snapshot(checkout, KeptFile(path=path, content=b"new"))
    assert not (checkout / path).exists()


def test_a_hard_link_is_not_written_through(checkout, tmp_path):
    write(tmp_path, {"other": "old"})
    os.link(tmp_path / "other", checkout / "hard.snap")
    frozen = hashlib.sha256(b"old").hexdigest()
    write_snapshot(checkout, KeptFile(path="hard.snap", content=b"new", frozen_digest=frozen))
    assert [(checkout / "hard.snap").read_text(), (tmp_path / "other").read_text()] == [
        "new",
        "old",
    ]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (CALL.format(""), CALL.format("`${evil()}`")),
        (CALL.format(""), CALL.format("`\\\\${evil()}`")),
        (CALL.format(""), CALL.format("evil(), `1`")),
        (CALL.format(""), CALL.format("`1` + evil()")),
        (CALL.format(""), CALL.format("evil`1`")),
        (CALL.format(""), CALL.format("`1`); evil(`")),
        (CALL.format(""), CALL.format("`1`") + "evil();"),
        (CALL.format(""), CALL.format("`1`").replace("(1)", "(2)")),
        (f"run(`{CALL.format('')}`);", f"run(`{CALL.format(repr('1'))}`);"),
        (f"/*{CALL.format('')}*/", f"/*{CALL.format('`*/evil()/*`')}*/"),
    ],
)
def test_code_is_never_taken_for_a_snapshot(before, after):
    assert with_snapshots("a.test.js", before.encode(), after.encode()) is None


@pytest.mark.parametrize("name", ["a.test.js", "a.test.ts", "a.test.tsx"])
def test_a_file_keeps_its_layout_its_mark_and_its_line_ends(name):
    before = "\ufeff// é\r\nexpect( f(x=>x,) ).toMatchInlineSnapshot({a:1})\r\n"
    after = "// é\nexpect(f((x) => x)).toMatchInlineSnapshot({ a: 1 }, `\n1\n`);\n"
    merged = with_snapshots(name, before.encode(), after.encode())
    assert merged == before.replace("{a:1}", "{a:1}, `\r\n1\r\n`").encode()


@given(st.lists(st.sampled_from(["`", "\\", "${", "}", "'", ")", ";", ",", "evil(", "/*", "*/"])))
def test_whatever_is_written_has_one_literal_and_nothing_else(pieces):
    text = f"`{''.join(pieces)}`"
    merged = with_snapshots("a.js", CALL.format("").encode(), CALL.format(text).encode())
    literal = r"`(\\.|(?!\$\{)[^`\\])*`"
    if merged:
        assert re.fullmatch(
            rf"expect\(1\)\.toMatchInlineSnapshot\({literal},?\);\n", merged.decode()
        )
    else:
        assert not re.fullmatch(literal, text)
