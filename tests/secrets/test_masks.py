"""What is masked, what stays, and what the content says of a built-in name."""

import configparser
import io
import json
import tomllib

import pytest
import yaml
from dotenv import dotenv_values

from policyfs.policy.secrets import credentials
from policyfs.policy.secrets.content import MAX_BYTES, Finding, judge, mask
from policyfs.policy.secrets.roots import masked_values
from tests.secrets.canaries import CERTIFICATE, PRIVATE_KEY, samples, shows
from tests.support import write_tree

KEY = PRIVATE_KEY.replace("@@", "TUlJS2V5")
TOKEN = "ghp_" + "a1B2" * 9


def masked(name, text):
    return mask(name, text.encode()).content.decode()


@pytest.mark.parametrize("seed", range(3))
def test_a_canary_is_masked_wherever_it_stands(seed):
    served = 0
    for name, data, canary in samples(seed):
        assert shows(data, canary)
        assert not judge(name, data).is_ordinary, (name, data)
        if result := mask(name, data):
            served += 1
            assert not shows(result.content, canary), (name, data)
    assert served > 900


def test_a_mask_keeps_the_type_and_nothing_else():
    values = {
        "PORT": ("3000", "3000"),
        "DEBUG": ("True", "True"),
        "MODE": ("development", "development"),
        "API": ("http://localhost:8000/api/v1", "http://localhost:8000/api/v1"),
        "VITE_TITLE": ("It's mine", "It's mine"),
        "VITE_TOKEN": (TOKEN, "redacted" * 4),
        "SAME": ("${PORT}", "${PORT}"),
        "EMPTY_KEY": ("", ""),
        "PIN": ("1234", "1"),
        "DB_PASSWORD": ("postgres", "redacted" * 4),
        "ACCOUNT": ("123456789", "1"),
        "DB": ("postgresql+asyncpg://u:p@db/app", "postgresql+asyncpg://redacted.invalid"),
        "ADMIN": ("a@b.org", "redacted@example.com"),
        "HOSTS": ("[1, 2]", "[]"),
        "SHORT": ("a", "redacted"),
        "LONG": ("a" * 500, "redacted"),
    }
    text = "".join(f'{key}="{value}" # note\n' for key, (value, _) in values.items())
    found = dotenv_values(stream=io.StringIO(masked(".env", text)), interpolate=False)
    assert found == {key: shown for key, (_, shown) in values.items()}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_gives_the_clean_result(encoding):
    result = mask(".env", "export A=1\r\nB=hunter2\r\n".encode(encoding))
    assert result == (b"export A=1\nB=redacted\n", ["hunter2"])


def test_nested_formats_keep_their_shape():
    given = {"port": 80, "id": 1234567, "auth": {"code": 77, "on": True}, "hosts": ["a"], "n": "80"}
    shown = {
        "port": 80,
        "id": 1,
        "auth": {"code": 1, "on": False},
        "hosts": ["redacted"],
        "n": "80",
    }
    assert json.loads(masked("a.json", json.dumps(given))) == shown
    assert yaml.safe_load(masked("a.yml", yaml.dump(given))) == shown
    text = 'port = 80\nid = 1234567\nhosts = ["a"]\nn = "80"\n[auth]\ncode = 77\non = true'
    assert tomllib.loads(masked("a.toml", text)) == shown
    parser = configparser.ConfigParser()
    parser.read_string(masked(".aws/credentials", "[default]\nretries = 3\nid = abc\n"))
    assert dict(parser["default"]) == {"retries": "3", "id": "redacted"}


@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
def test_a_key_spelt_as_its_bytes_is_masked(name):
    assert yaml.safe_load(masked(name, str(list(range(2, 66))))) == [1]


def test_only_credentials_leave_an_npmrc():
    kept = "ignore-scripts=true\nalways-auth=true\nhoist[]=*a*\nhoist[]=*b*\nsave-exact\n"
    kept += "//a.test/:_authToken=${NPM_TOKEN}\n@a:registry=https://${U}:${P}@a.test/\n"
    assert judge(".npmrc", f"# see https://a.test/pull/1\n{kept}".encode()).is_ordinary
    text = f"{kept}//b.test/:_authToken=abc\nregistry=https://u:p@b.test/npm/\n"
    assert masked(".npmrc", text) == f"{kept}registry=https://b.test/npm/\n"
    assert judge(".npmrc", text.encode()) is Finding.NPM_CREDENTIAL


def test_only_private_blocks_leave_a_pem_file():
    assert masked("a.pem", KEY + CERTIFICATE) == PRIVATE_KEY.replace("@@", "redacted") + CERTIFICATE


@pytest.mark.parametrize(
    ("path", "text", "finding"),
    [
        (".env", "# The port of the server\nPORT=3000\n# DEBUG=true\n", Finding.NOTHING_TO_MASK),
        ("a.p12", "", Finding.NOTHING_TO_MASK),
        ("ca.pem", f"# Issuer: CN=Example Root\n{CERTIFICATE}" * 2, Finding.NOTHING_TO_MASK),
        ("id_ed25519.pub", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 me@host\n", Finding.NOTHING_TO_MASK),
        ("tests/certs/a.key", KEY, Finding.FIXTURE),
        ("pkg/testdata/a.p12", "\0\1", Finding.FIXTURE),
        ("dummyserver/certs/a.key", KEY, Finding.FIXTURE),
        ("src/__fixtures__/.env", "A=b", Finding.FIXTURE),
        ("tests/.env", f"A={TOKEN}", Finding.SECRET),
        ("contest/a.key", KEY, Finding.SECRET),
        ("test.key", KEY, Finding.SECRET),
        ("config/master.key", "0123456789abcdef", Finding.UNPARSABLE),
        (".netrc", "machine a", Finding.UNPARSABLE),
        ("a.json/.netrc", "1", Finding.UNPARSABLE),
        pytest.param(".env", "\n" * (MAX_BYTES + 1), Finding.TOO_LARGE, id="large"),
    ],
)
def test_the_content_answers(path, text, finding):
    assert judge(path, text.encode(), committed=lambda: True) is finding


def test_a_test_file_that_is_not_committed_is_a_secret():
    assert judge("tests/a.key", KEY.encode()) is Finding.SECRET


def test_input_that_would_exhaust_a_parser_is_refused():
    laughs = "a0: &a0 [x, x]\n" + "".join(
        f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)
    )
    texts = [
        ("a.yml", laughs),
        ("a.yml", "&a [*a]"),
        ("a.yml", "[" * 1000),
        ("a.json", "[" * 10**6),
    ]
    texts += [("a.toml", "a." * 10**5 + "a=1"), ("a.ini", "a" + " " * 10**6 + "b")]
    assert [mask(name, text.encode()) for name, text in texts] == [None] * len(texts)


def test_names_and_shapes_of_credentials():
    named = ["GITHUB_TOKEN", "PGPASSWORD", "OPENAI_API_KEY", "MYSQL_PWD", "_authToken", "apikey"]
    others = ["KEYMAP", "PWD", "OLDPWD", "SSH_AUTH_SOCK", "GIT_AUTHOR_NAME", "GIT_CONFIG_KEY_0"]
    others += ["XAUTHORITY", "TOKENIZERS_PARALLELISM", "MAX_THINKING_TOKENS", "TOKEN_FILE"]
    assert list(filter(credentials.names_credential, named + others)) == named
    urls = "https://t@a/b ssh://git@a/b redis://:p@a postgres://u:p/q@a/b http://a:80/@b"
    bare = "https://a/b ssh://git@a/b redis://a postgres://a/b http://a:80/@b"
    assert credentials.without_url_credentials(urls) == bare
    assert not credentials.has_secret_shape(f"{bare} task-{'a' * 40} AKIAIOSFODNN7EXAMPLE")


def test_the_values_at_the_top_of_a_root(tmp_path):
    files = {".env": "A=long enough\nB=short\nC=development", ".env.example": "A=change me"}
    write_tree(tmp_path, files | {"sub/.env": "A=further down", ".npmrc": "_auth=npm secret"})
    assert masked_values([str(tmp_path), "/absent"]) == {"long enough", "npm secret"}


@pytest.mark.parametrize("password", ["sun#shine", "sun;shine", "#sunshine", "sun/sh#ine"])
def test_a_comment_sign_does_not_hide_a_password_in_an_npmrc_url(password):
    masked = mask(".npmrc", f"proxy=http://me:{password}@proxy:8080 # office\n".encode())
    assert masked.content == b"proxy=http://proxy:8080\n"
    assert masked.removed
