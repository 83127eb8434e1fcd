"""Sealed caches are used, hold only where their inputs do, and are out of every test's reach."""

import json

import pytest

from cloche.core.limits import LIMITS
from cloche.v1.result_pb2 import VERDICT_PASSED
from tests import projects
from tests.support import wait_until, write

# Only a cache can give two runs the same stamp.
STAMP = "JSON.stringify([readFileSync('input.txt', 'utf8'), Math.random()])"
CONFIGURATIONS = {
    "jest": {
        "package.json": "{}",
        "babel.config.js": f"""
const {{ readFileSync }} = require('fs');
const Identifier = (path) => path.node.name === 'STAMP' && path.replaceWithSourceString({STAMP});
const visitor = {{ Identifier: (path) => void Identifier(path) }};
module.exports = {{ plugins: [() => ({{ visitor }})] }};
""",
    },
    "vitest": {
        "package.json": "{}",
        "vitest.config.mjs": f"""
import {{ readFileSync }} from 'fs';
const transform = (code) => (code.includes('STAMP') ? code.replace('STAMP', {STAMP}) : null);
export default {{ plugins: [{{ name: 'vite:stamp', transform }}], test: {{ globals: true }} }};
""",
    },
}
MODULES = [f"./m{number}.js" for number in range(LIMITS.worth_sealing)]
SPOIL = """
let spoilt = 0;
const attempt = (act) => { try { act(); return true; } catch { return false; } };
for (const top of ['/dev/sealed', '/tmp', process.env.HOME, 'node_modules/.vite']) {
  const names = fs.existsSync(top) ? fs.readdirSync(top, { recursive: true }) : [];
  if (top === '/dev/sealed') expect(names.length).toBeGreaterThan(40);
  for (const file of [...names, 'modules/new', 'new'].map((name) => `${top}/${name}`)) {
    attempt(() => fs.chmodSync(file, 0o777));
    const isWritten = attempt(() => fs.writeFileSync(file, '{"code": "throw 1"}'));
    if (top === '/dev/sealed') spoilt += isWritten + attempt(() => fs.unlinkSync(file));
  }
}
expect([spoilt, process.env.NODE_COMPILE_CACHE]).toEqual([0, undefined]);
"""


def a_test(runner, before="", after=""):
    load = "require" if runner == "jest" else "await import"
    loads = ", ".join(f"({load}('{name}')).v" for name in MODULES)
    return f"""test('loads', async () => {{
const fs = require('fs'); {before}
console.log('saw', JSON.stringify([{loads}][0])); {after}
}});"""


@pytest.mark.parametrize("runner", CONFIGURATIONS)
def test_a_cache_serves_until_its_inputs_change_and_no_test_can_spoil_it(daemon, repo, runner):
    export = "exports.v" if runner == "jest" else "export const v"
    files = dict.fromkeys(MODULES, f"{export} = STAMP;") | CONFIGURATIONS[runner]
    # The variable keeps its caches apart from those of other tests.
    files |= {"cloche.toml": f'runner = "{runner}"\nenv.OWN = "1"', ".gitignore": "node_modules"}
    root = repo(files | {"input.txt": "first", "a.test.js": a_test(runner)})
    projects.install(root, runner)

    def run(edits, **options):
        write(root, edits)
        result = daemon.run(root, files=["a.test.js"], **options)
        assert (result.verdict, result.counts.files_reused) == (VERDICT_PASSED, 0), str(result)
        found = daemon.call("ArchiveRead", uri=result.archives[0].uri, search={"text": "saw ["})
        return json.loads(found.texts[0].text.partition("saw ")[2])

    cold = run({})
    wait_until(
        lambda: f'"modules", "workspace": "{root}", "modules"' in daemon.home.log.read_text()
    )
    # A fresh run is never a parked one, which takes no cache.
    sealed = run({"a.test.js": a_test(runner, after=SPOIL)}, fresh=True)
    assert sealed != cold
    assert run({"a.test.js": a_test(runner, after=";")}, fresh=True) == sealed
    # That run read no input itself, and its pass depends on it all the same.
    assert run({"input.txt": "other"})[0] == "other"
    rewriting = a_test(runner, before="fs.writeFileSync('input.txt', 'written');")
    assert run({"input.txt": "first", "a.test.js": rewriting}, fresh=True)[0] == "written"


def test_jests_counters_of_coverage_are_sealed_too(daemon, repo):
    files = dict.fromkeys(MODULES, "exports.v = 1;\nexports.idle = () => {\n  return 2;\n};")
    files |= {"package.json": '{"jest": {"transform": {}}}', ".gitignore": "node_modules"}
    root = repo(files | {"cloche.toml": 'runner = "jest"\nenv.OWN = "3"'})
    projects.install(root, "jest")

    def covered(after):
        write(root, {"a.test.js": a_test("jest", after=after)})
        options = {"coverage": True}
        result = daemon.run(root, files=["a.test.js"], fresh=True, options=options)
        assert result.verdict == VERDICT_PASSED, str(result)
        return result.coverage.lines.covered, result.coverage.lines.total

    assert covered("") == (2 * len(MODULES), 3 * len(MODULES))
    wait_until(
        lambda: f'"modules", "workspace": "{root}", "modules"' in daemon.home.log.read_text()
    )
    is_sealed = f"expect(fs.readdirSync('/dev/sealed/modules')).toHaveLength({len(MODULES)});"
    assert covered(is_sealed) == (2 * len(MODULES), 3 * len(MODULES))


def test_jest_loads_a_dependency_that_a_test_has_rewritten(daemon, installed_repo):
    test = """test('rewrites', () => {
      require('fs').writeFileSync('node_modules/made.js', 'module.exports = N;');
      require('fs').utimesSync('node_modules/made.js', N, N);
      expect(require('made')).toBe(N);
    });"""
    manifest = '{"jest": {"transform": {}, "testMatch": ["**/[ab].js"]}}'
    files = {"package.json": manifest, "cloche.toml": 'runner = "jest"\nenv.OWN = "2"'}
    tests = {"a.js": test.replace("N", "1"), "b.js": test.replace("N", "2")}
    root = installed_repo("jest", files | tests)
    assert daemon.run(root, files=list(tests), jobs=1).counts.passed == 2


LOOKING_UP = """require('node:test')('looks up', () => {
  const [fs, { _pathCache: searched, _extensions: loaders }] = [require('fs'), require('module')];
  BEFORE;
  const found = require('outer');
  const isSpared = !Object.values(searched).some((file) => file.endsWith('m1.js'));
  console.log('saw', JSON.stringify([found, isSpared]));
});"""


@pytest.mark.parametrize("way", ["node_modules", "/tmp/link"])
def test_sealed_look_ups_give_what_node_would_find(daemon, repo, way):
    member = {"lib/index.js": "module.exports = 'inner';", "lib/b.js": "module.exports = 'b';"}
    root = repo({"package.json": "{}", ".gitignore": "node_modules"} | member)
    loads = "".join(f"require('{name.removesuffix('.js')}');" for name in MODULES)
    files = {f"node_modules/outer/{name}": "" for name in MODULES}
    files["node_modules/outer/index.js"] = f"{loads} module.exports = require('inner');"
    # With other dependencies, it has caches of its own.
    files["node_modules/way"] = way
    files["node_modules/inner.own"] = "module.exports = 'own';"
    write(root, files)
    (root / "node_modules/inner").symlink_to("../lib")

    def run(before, **options):
        write(root, {"a.test.js": LOOKING_UP.replace("BEFORE", f"{before} /* {way} */")})
        result = daemon.run(root, files=["a.test.js"], **options)
        assert (result.verdict, result.counts.files_reused) == (VERDICT_PASSED, 0), str(result)
        found = daemon.call("ArchiveRead", uri=result.archives[0].uri, search={"text": "saw ["})
        return json.loads(found.texts[0].text.partition("saw ")[2])

    # A run that was given no cache is not repeated, even when it could not be observed.
    undone = daemon.home.log.read_text().count("shortcuts_undone")
    flood = "for (let n = 0; n < 5000; n++) fs.existsSync('/' + 'x'.repeat(4000) + n)"
    assert run(flood, fresh=True) == run("", fresh=True) == ["inner", False]
    assert daemon.home.log.read_text().count("shortcuts_undone") == undone
    wait_until(lambda: f'"code", "workspace": "{root}", "modules"' in daemon.home.log.read_text())
    assert run("loaders['.own'] = loaders['.js']", fresh=True) == ["own", False]
    assert run("0", fresh=True) == ["inner", True]
    # That pass never looked here, and depends on it all the same.
    write(root, {"lib/package.json": '{"main": "b"}'})
    assert run("0") == ["b", False]
    (root / "lib/package.json").unlink()
    write(root, {(nearer := "node_modules/inner.js"): "module.exports = 'nearer';"})
    assert run("0") == ["nearer", False]
    (root / nearer).unlink()
    linking = "fs.symlinkSync(`${process.cwd()}/node_modules`, '/tmp/link')"
    assert run(linking, fresh=True) == ["inner", True]
    writing = f"{linking}; fs.appendFileSync('{way}/inner.js', 'module.exports = 1')"
    assert run(writing, fresh=True) == [1, False]
