import tomllib

import pytest
from argon2 import PasswordHasher
from click.testing import CliRunner

from batonmq.cli.user import user
from batonmq.config.load import load_config

ORIGINAL = """# Our broker.
name = "a"  # Not "b".

[[users]]
name = "app"  # The shop.
password = "plain"

# Where it is kept.
[store]
url = "data"
"""


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "broker.toml"
    path.write_text(ORIGINAL)
    return path


def run(path, *arguments, input=None):
    result = CliRunner().invoke(user, [*arguments, "--config", str(path)], input=input)
    return str(result.exception) if result.exception else result.output


def users(path):
    return {entry.name: entry for entry in load_config(path).users}


def comments(text):
    return [line.partition("#")[2] for line in text.splitlines() if "#" in line]


def test_add_change_and_remove_keep_comments_and_mode(path):
    path.chmod(0o640)
    assert "SIGHUP" in run(path, "add", 'ann "x"', "-g", "a,b", "-g", "c", input="sé cret\n")
    assert PasswordHasher().verify(users(path)['ann "x"'].password_hash, "sé cret")
    assert users(path)['ann "x"'].groups == ("a", "b", "c")
    run(path, "passwd", "app", "--password", "new")
    assert PasswordHasher().verify(users(path)["app"].password_hash, "new")
    run(path, "remove", 'ann "x"')
    assert list(users(path)) == ["app"]
    assert comments(path.read_text()) == comments(ORIGINAL)
    assert path.stat().st_mode & 0o777 == 0o640
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "text", ["", "[store]\nurl = 'data'", "users = []", "users = [{name = 'x', password = 'y'}]"]
)
def test_any_way_of_writing_users_can_be_added_to(path, text):
    path.write_text(text)
    run(path, "add", "ann", "--password", "p")
    assert "ann" in users(path)


def test_removing_the_last_user_does_not_open_the_broker(path):
    run(path, "remove", "app")
    assert users(path) == {} and load_config(path).allow_anonymous is False
    assert "# Where it is kept.\n[store]" in path.read_text()
    assert tomllib.loads(path.read_text())["store"] == {"url": "data"}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["add", "app", "--password", "p"], "exists"),
        (["add", "a\nb", "--password", "p"], "unusable"),
        (["add", "ann"], "give a password"),
        (["passwd", "eve", "--password", "p"], "no user 'eve'"),
        (["remove", "eve"], "no user 'eve'"),
    ],
)
def test_a_refused_edit_leaves_the_file_alone(path, arguments, complaint):
    assert complaint in run(path, *arguments)
    assert path.read_text() == ORIGINAL


def test_a_broken_file_is_not_quoted(path):
    path.write_text("[[users]]\npassword = hunter2\n")
    complaint = run(path, "remove", "app")
    assert "line 2" in complaint and "hunter2" not in complaint
