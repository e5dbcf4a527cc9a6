"""Ordinary programs work as on a plain folder."""

import os

import pytest

from tests.fs.calls import outcome
from tests.support import run, sh, snapshot, write_tree


@pytest.fixture
def project(tmp_path_factory):
    files = {f"src/m{number % 5}/f{number}.c": f"int v{number};\n" * 99 for number in range(20)}
    tree = write_tree(tmp_path_factory.mktemp("project"), {**files, "empty/": "", "run": "needle"})
    script = "ln run same; ln -s src/m0 link; chmod 555 src/m1; setfattr -n user.a -v 1 run"
    sh(f"{script}; chmod 755 run; find . -exec touch -hd @1000 {{}} +", tree)
    return tree


def test_cp_keeps_everything(folder, project):
    sh(f"cp -a {project} copy", folder)
    assert snapshot(folder / "copy") == snapshot(project)


def test_tar_unpacks_and_packs_and_rg_searches(folder, project):
    sh(f"mkdir copy; tar --xattrs -C {project} -c . | tar --xattrs -C copy -xp", folder)
    assert snapshot(folder / "copy") == snapshot(project)
    assert sh(f"tar -C copy -c . | tar -C {project} -d", folder) == ""
    assert sh("rg -l --sort path needle copy", folder) == "copy/run\ncopy/same\n"


@pytest.mark.parametrize("backupcopy", ["yes", "no"])
def test_an_editor_saves(folder, backupcopy):
    settings = f"set nocompatible writebackup backupskip= backupcopy={backupcopy}"
    edit = f"vim.tiny -u NONE -i NONE -es -c '{settings}' -c s/old/new/ -c wq f"
    script = f"echo old >f; chmod 640 f; {edit}; sed -i s/new/newer/ f; cat f; stat -c %a f; ls -A"
    assert sh(script, folder) == "newer\n640\nf\n"


def test_a_program_is_built_run_and_rebuilt(folder):
    (folder / "main.c").write_text("int main(void) { return CODE; }")
    script = "for n in 3 4; do TMPDIR=. gcc -DCODE=$n -o main main.c; ./main || echo $?; done"
    assert sh(script, folder) == "3\n4\n"


def test_git_commits_and_switches_branches(folder):
    script = """
        export GIT_DIR=$PWD/history GIT_WORK_TREE=$PWD GIT_CONFIG_GLOBAL=/dev/null
        commit() { git add f; git -c user.name=t -c user.email=t@example.com commit -qm $1; }
        git init -qb main; echo one >f; commit one
        git switch -qc side; echo two >f; commit two
        git switch -q main; git gc -q; git fsck; git status -s f; cat f"""
    assert sh(script, folder) == "one\n"


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_two_sqlite_processes_share_a_database(folder, journal):
    script = f"""
        sqlite3 db 'pragma journal_mode={journal}; create table t(a)' >/dev/null
        write() {{
            for i in {{1..30}}; do echo 'insert into t values(randomblob(3000));'; done |
                sqlite3 -bail -cmd '.timeout 30000' -cmd 'pragma synchronous=off' db
        }}
        write & write; wait $!
        sqlite3 db 'pragma integrity_check; select count(*) from t'"""
    assert sh(script, folder) == "ok\n60\n"


def test_a_folder_that_may_not_be_listed_fails_each_reader_once(mount, root):
    view = mount(
        write_tree(root, {"vault/key": "", "open": "needle"}), levels={"vault": "protected"}
    )
    assert [outcome(os.listdir, view / "vault") for _ in range(3)] == ["EACCES"] * 3
    done = run("rg", "needle", ".", cwd=view)
    assert (done.stdout, done.stderr.count("Permission denied")) == ("./open:needle\n", 1)
