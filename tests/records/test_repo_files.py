"""Which files of a repository are read: none that git ignores, none with a secret, and only the user's own."""

import pytest
from repositories import git, mine, module, write

from eval_harness import UsageError

KEPT, LEFT_OUT = module("count_harbours"), module("load_lighthouse")


def files_read(folder):
    return [record.document for record in mine(folder)[0]]


@pytest.fixture
def repo(tmp_path):
    folder = write(tmp_path / "repo", {"src/a.py": KEPT, "src/local.py": LEFT_OUT})
    git(folder, "init")
    return folder


@pytest.mark.parametrize("rules", ["repo/.gitignore", "repo/.git/info/exclude", "config/git/ignore", "named"])
def test_every_kind_of_rule_holds_in_a_subfolder(rules, repo, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "none"))
    if rules == "named":
        git(repo, "config", "core.excludesFile", str(tmp_path / rules))
    assert files_read(repo / "src") == ["a.py", "local.py"]
    write(tmp_path, {rules: "/src/local.py\n"})
    assert files_read(repo / "src") == ["a.py"]


def test_a_rule_holds_for_a_file_that_was_added_before_it_and_through_a_link(repo, tmp_path):
    git(repo, "add", ".")
    write(repo, {".gitignore": "local.py\n"})
    (tmp_path / "link").symlink_to(repo / "src")
    assert files_read(tmp_path / "link") == ["a.py"]


def test_the_rules_above_a_folder_hold_without_a_repository(tmp_path):
    write(tmp_path, {".gitignore": "/src/local.py\n", "src/a.py": KEPT, "src/local.py": LEFT_OUT})
    assert files_read(tmp_path / "src") == ["a.py"]
    assert sorted(path.name for path in tmp_path.iterdir()) == [".gitignore", "src"]


def test_submodules_and_nested_repositories_have_their_own_rules(repo, tmp_path):
    git(write(tmp_path / "other", {"b.py": module("find_anchorage")}), "init")
    git(tmp_path / "other", "add", ".")
    git(tmp_path / "other", "commit", "-m", "Begin")
    git(repo, "submodule", "add", str(tmp_path / "other"), "sub")
    git(repo / "src", "init")
    git(write(repo / "clone", {"c.py": module("drop_moorings")}), "init")
    write(repo, {"sub/local.py": module("read_compass"), ".git/info/exclude": "clone\n"})
    write(repo, {".git/modules/sub/info/exclude": "local.py\n", "src/.git/info/exclude": "local.py\n"})
    assert files_read(repo) == ["src/a.py", "sub/b.py"]


def test_no_program_of_the_repository_runs_and_a_hooks_variables_change_nothing(repo, tmp_path, monkeypatch):
    git(repo, "add", ".")
    git(repo, "config", "core.fsmonitor", f"touch {tmp_path / 'ran'} #")
    write(repo, {".git/info/exclude": "local.py\n"})
    git(tmp_path, "init", "other")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "other" / ".git"))
    assert files_read(repo) == ["src/a.py"]
    assert not (tmp_path / "ran").exists()


def test_nothing_is_read_where_git_cannot_answer(repo, monkeypatch):
    write(repo, {".git/config": "[broken"})
    with pytest.raises(UsageError, match="git cannot say which files it ignores"):
        mine(repo)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UsageError, match="Install git"):
        mine(repo)


def test_a_folder_that_is_ignored_as_a_whole_is_refused(repo):
    write(repo, {".gitignore": "src/\n"})
    with pytest.raises(UsageError, match="Whatever git ignores is left out"):
        mine(repo / "src")


@pytest.mark.parametrize(
    ("name", "mark", "why"),
    [
        (".secrets/k.py", "", "hidden files or folders"),
        ("src/.keys.py", "", "hidden files or folders"),
        ("env/lib/k.py", "env/conda-meta/history", "folders of installed packages"),
        ("lib/site-packages/k.py", "", "folders of installed packages"),
        ("build/lib/k.py", "", "folders of build output"),
        ("site/k.py", "", "folders of build output"),
        ("tools/build/lib/k.py", "tools/pyproject.toml", "folders of build output"),
    ],
)
def test_what_is_not_the_users_own_is_counted(name, mark, why, tmp_path):
    found, notice = mine(write(tmp_path, {"app/site/a.py": KEPT, name: KEPT, mark or "notes": ""}))
    assert [record.document for record in found] == ["app/site/a.py"]
    assert notice.endswith(f"skipped as {why}: 1")


def test_deep_nesting_gets_no_traceback(tmp_path):
    folders = [write(tmp_path, {"a.py": KEPT})]
    for _ in range(1100):
        folders.append(folders[-1] / "d")
        folders[-1].mkdir()
    try:
        assert files_read(tmp_path) == ["a.py"]
    finally:  # pytest's own removal is recursive.
        for folder in reversed(folders[1:]):
            folder.rmdir()


def test_a_file_with_a_secret_gives_no_text_and_its_names_stay_taken(tmp_path):
    secret = module("load_lighthouse", 'API_KEY = "sk-live-4f9a8b7c6d5e"\nfind_anchorage(2)')
    files = {"a.py": KEPT, "b.py": LEFT_OUT, "c.py": "def find_anchorage(x):\n    pass\n", "keys.py": secret}
    found, notice = mine(write(tmp_path, files))
    assert [record.document for record in found] == ["a.py"]
    assert notice.endswith("files with a likely secret: 1. The likely secrets are at keys.py:5")
