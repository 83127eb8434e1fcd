from cloche.cli.doctor import doctor
from cloche.core.home import Home
from cloche_sandbox.linux import cgroups
from tests.support import write


def test_it_prints_a_row_for_each_profile_and_the_fix_for_each_lack(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(cgroups, "find_delegation", lambda: None)
    write(tmp_path, {"profiles/typo.toml": "netwrok = 'none'"})
    assert doctor(Home(tmp_path)) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "default bubblewrap enforced enforced best effort best effort enforced enforced" in said
    assert "typo refused" in said
    assert "Did you mean `network`" in said
    assert said.count("No cgroup is delegated") == 1


def test_it_fails_when_the_configured_profile_cannot_run(tmp_path, capsys):
    write(tmp_path, {"config.toml": f"bubblewrap = '{tmp_path}/absent'"})
    assert doctor(Home(tmp_path)) == 1
    said = " ".join(capsys.readouterr().out.split())
    assert "default refused landlock landlock enforced" in said
    assert "apt-get install bubblewrap" in said
