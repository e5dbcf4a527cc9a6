"""The built-in rules, which need no level file."""

import os
import sys

from tests.policy.calls import content, level, names, outcome
from tests.support import sh, write_tree

_SECRETS = """
    .env .env.local .env.production .ssh/config .aws/config .gnupg/pubring.kbx .netrc .pypirc
    .git-credentials credentials.json id_rsa id_rsa.pub id_ecdsa_sk id_ed25519 tls.pem tls.key a.p12
    a.pfx deep/er/.env upper/.ENV upper/.Env.Local upper/TLS.PEM upper/Credentials.JSON upper/.SSH/a
    .env~ .env.swp ..env.swp .env.bak #.env# .#.env .netrc~ .netrc.swp tls.pem~ tls.key.bak
    tls.key.orig .tls.key.swp .tls.pem.swo #tls.pem# .credentials.json.swp credentials.json.~1~
    .id_rsa.swp .env.example.local not_node_modules/a.pem folder/.env/production
    prod.env .env_prod .env-prod .dev.vars a.tfstate a.tfstate.backup .pgpass .vault-token .kube/a
    .azure/a .docker/config.json .config/gh/hosts.yml .config/gcloud/a .history/.env_20270104120000
    .history/credentials_20270104120000.json
"""
_HARMLESS = """
    .env.example .env.sample .env.template upper/.ENV.EXAMPLE .env.local.example .env.example~
    .envrc env environment.py keys.py a.keyboard a.pem.md ssh/config credentials.py
    lib/site-packages/certifi/cacert.pem node_modules/a/.npmrc node_modules/a/test/.env
    .cache/uv/archive/a.pem .cargo/registry/src/a.key venv/.env/pyvenv.cfg venv/.env/bin/python
    venv/.env/lib/site-packages/cacert.pem example.env .env-sample .docker/Dockerfile .config/ghc/a
"""
_COPIES = [".env copy", ".env copy 2", "credentials (1).json", "credentials - Copy.json"]
SECRETS, HARMLESS = _SECRETS.split() + _COPIES, _HARMLESS.split()


def hidden_of(view, paths):
    return [path for path in paths if content(view / path) == "ENOENT"]


def test_secrets_are_hidden_and_their_lookalikes_are_not(mount, root):
    view = mount(write_tree(root, dict.fromkeys(SECRETS + HARMLESS, "x")))
    assert hidden_of(view, SECRETS + HARMLESS) == SECRETS
    assert sorted(sh("find . -type f -printf '%P\\n'", view).splitlines()) == sorted(HARMLESS)


def test_a_package_with_certificates_installs(mount, root):
    script = """mkdir -p node_modules/.staging/a; echo x > node_modules/.staging/a/ca.pem
        mv node_modules/.staging/a node_modules/a; cat node_modules/a/ca.pem; rm -r node_modules"""
    assert sh(script, mount(root)) == "x\n"


def test_allow_secrets_drops_only_the_built_in_rules(mount, root):
    write_tree(root, dict.fromkeys(SECRETS, "x"))
    view = mount(root, "--allow-secrets", levels={"tls.key": "hidden"})
    assert hidden_of(view, SECRETS) == ["tls.key"]


def test_not_secret_exempts_from_the_built_in_rules_alone(mount, root):
    files = [
        "fixtures/a.pem",
        "fixtures/a.key",
        "fixtures/ruled.pem",
        "sub/fixtures/a.pem",
        ".npmrc",
    ]
    write_tree(root, dict.fromkeys(files, "x"))
    options = ("--not-secret", "fixtures/*.pem", "--not-secret", ".npmrc")
    view = mount(root, *options, levels={"ruled.pem": "hidden"})
    assert hidden_of(view, files) == ["fixtures/a.key", "fixtures/ruled.pem", "sub/fixtures/a.pem"]


def test_an_exemption_cannot_be_brought_to_a_secret(mount, root):
    write_tree(
        root, {"app/tls.key": "x", "app2/.env/production": "x", "node_modules/": "", "c": ""}
    )
    view = mount(root)
    assert outcome(os.rename, view / "app", view / "node_modules/app") == "EACCES"
    assert outcome(os.rename, view / "app", view / "site-packages") == "EACCES"
    assert outcome(os.symlink, "../app/tls.key", view / "node_modules/a") == "EACCES"
    assert outcome(os.rename, view / "c", view / "app2/.env/pyvenv.cfg") == "ENOENT"
    os.symlink("../app", view / "node_modules/app")
    assert content(view / "node_modules/app/tls.key") == "ENOENT"


def test_a_virtualenv_can_have_any_env_name(mount, root):
    paths = [f"{name}/pyvenv.cfg" for name in (".env-3.13", ".env_old", "py.env")]
    assert hidden_of(mount(write_tree(root, dict.fromkeys(paths, "x"))), paths) == []


def test_a_virtualenv_named_env_still_hides_secrets_and_can_move(mount, root):
    write_tree(root, {"a/.env/pyvenv.cfg": "x", "b/.env/pyvenv.cfg": "x", "b/.env/tls.key": "x"})
    view = mount(root)
    assert names(view / "b/.env") == ["pyvenv.cfg"]
    os.rename(view / "a", view / "moved")
    assert content(view / "moved/.env/pyvenv.cfg") == "x"


def test_a_virtualenv_named_env_can_be_made(mount, root):
    view = mount(root, "--outside-symlinks")
    sh(f"{sys.executable} -m venv --without-pip .env", view)
    for each in (view, mount(root, "--outside-symlinks")):
        assert sh(".env/bin/python -c 'import sys; print(sys.prefix)'", each) == f"{each}/.env\n"
        assert names(each / ".env/lib64") == names(root / ".env/lib")


def test_a_planted_pyvenv_cfg_frees_no_secret_that_is_saved_later(mount, root):
    view = mount(write_tree(root, {"a/.env/dev": "PORT=1\n"}))
    sh("mkdir .env; touch .env/pyvenv.cfg a/.env/pyvenv.cfg; echo A=b > .env/mine", view)
    secrets = [".env/prod", ".env/eu/prod", "a/.env/prod", "a/.env/dev"]
    write_tree(root, dict.fromkeys(secrets, "KEY=hunter2\n"))
    for each in (view, mount(root)):
        assert hidden_of(each, secrets) == secrets
        assert outcome(os.rename, each / ".env", each / "plain") == "EACCES"
        assert content(each / ".env/mine") == "A=b\n"


def test_a_secret_that_replaces_a_virtualenv_is_hidden(mount, root):
    view = mount(write_tree(root, {".env/pyvenv.cfg": "x"}))
    assert names(view / ".env") == ["pyvenv.cfg"]
    sh("rm -r .env; echo secret > .env", root)
    assert content(view / ".env") in ("ENOENT", "EISDIR")
    assert names(view) == []


def test_git_is_hidden_under_a_policy_unless_made_visible(mount, root):
    write_tree(root, {".git/HEAD": "x", ".gitignore": "x"})
    assert names(mount(root, levels={})) == [".gitignore"]
    assert names(mount(root, rego="allow := true")) == [".gitignore"]
    assert level(mount(root, "--git", "visible", levels={}) / ".git/HEAD") == "normal"
