"""The page, as its user meets it."""

import os
import shlex

import pytest
from selenium.webdriver import Keys

from tests.review.helpers import SECRET, agent, chromium, reviewing
from tests.sandbox.helpers import running
from tests.support import eventually, policyfs, snapshot, write_levels, write_tree

PROJECT = {
    ".env": f"TOKEN={SECRET}\n",
    "package.json": '{"scripts": {}}\n',
    "src/app.py": "def greet():\n    return 'hello'\n",
    "src/old.py": "pass\n",
    "docs/a.md": "a\n",
    "docs/b.md": "b\n",
    "LICENSE": "text\n",
}


@pytest.fixture(scope="module")
def browser():
    with chromium() as page:
        yield page


@pytest.fixture
def page(browser):
    browser.driver.get("about:blank")
    browser.errors()
    yield browser
    assert [each for each in browser.errors() if "Failed to load resource" not in each] == []


@pytest.fixture
def project(root):
    return write_tree(root, PROJECT)


def contents(folder):
    return {name: facts[0] for name, facts in snapshot(folder).items()}


def test_a_run_is_read_and_undone_by_file_by_folder_and_whole(page, project):
    before = contents(project)
    script = """sed -i s/hello/hullo/ src/app.py; rm -r docs src/old.py
        echo '{"scripts": {"postinstall": "sh x"}}' > package.json
        mkdir -p node_modules/a; echo x > node_modules/a/index.js"""
    agent(project, script)
    with reviewing(project) as review:
        page.open(review.link)
        page.wait(".callout", "postinstall")
        assert "key" not in page.driver.current_url
        assert page.texts(".chip .link") == ["node_modules"]
        assert "node_modules/a/index.js" not in page.texts("article h3")

        page.click(".row", "app.py")
        eventually(lambda: page.texts("article h3") == ["src/app.py"])
        assert page.texts(".plus .differs") == ["u"]
        assert page.texts(".same .keyword") == ["def"]
        page.click("article .undo")
        page.wait("dialog .steps", "src/app.py")
        assert "hullo" in (project / "src/app.py").read_text()
        page.click("dialog .primary")
        page.wait("article .badge", "undone")
        assert "hello" in (project / "src/app.py").read_text()
        assert not (project / "docs").exists()

        page.click(".row", "docs")
        page.click(".folder-bar .undo")
        page.click("dialog .primary")
        eventually(lambda: len(page.texts("article .undone")) == 2)
        assert not (project / "src/old.py").exists()

        (project / "package.json").write_text("the owner's")
        page.click("#undo-all")
        page.wait("dialog .caution", "1 path will be left alone")
        page.click("dialog label")
        eventually(lambda: page.texts("dialog .primary") and not page.texts("dialog .caution"))
        page.click("dialog .primary")
        page.wait("#heading", "all undone")
    assert contents(project) == before


def test_the_keyboard_is_enough(page, project, tmp_path):
    levels = write_levels(tmp_path / "levels.json", {"LICENSE": "read_only"})
    agent(project, "echo older > first")
    agent(project, "cat .env .netrc; echo x > LICENSE; rm docs/*", "-c", levels)
    with reviewing(project) as review:
        page.open(review.link)
        page.wait("article", "docs/b.md")
        page.press("jj")
        eventually(lambda: page.texts("article h3") == ["docs/a.md"])
        page.press("u")
        page.wait("dialog .primary")
        page.press(Keys.TAB, Keys.ENTER)
        page.wait("#toast", "Undid 1 change")
        assert os.listdir(project / "docs") == ["a.md"]
        page.press("/b.m")
        eventually(lambda: page.texts("article h3") == ["docs/b.md"])
        page.press("zz")
        page.wait(".empty", "No changed file matches")

        page.press(Keys.ENTER, "2")
        page.wait("#refused article", "rule 1: LICENSE")
        assert sorted(page.texts("#refused td:first-child")) == [".env", "LICENSE"]
        (remedy,) = [each for each in page.texts(".copy") if "--not-secret" in each]
        done = policyfs("run", *shlex.split(remedy), "--", "cat", ".env", cwd=project)
        assert SECRET in done.stdout

        page.press("3")
        page.wait("#view .row:has(.read_only)", "LICENSE")
        assert page.texts("#view .gone") == [".env"]
        page.press("j", Keys.ARROW_RIGHT)
        page.wait("#view .row", "a.md")

        page.press("]")
        page.wait("h1", "echo older")
        background = "return getComputedStyle(document.body).backgroundColor"
        light = page.driver.execute_script(background)
        page.press("t")
        page.driver.refresh()
        page.wait("h1", "echo older")
        assert page.driver.execute_script(background) != light


def test_it_starts_empty_and_follows_a_run(page, project):
    with reviewing(project) as review:
        page.open(review.link)
        page.wait(".empty", "No runs yet")
        script = "echo one > log; echo ready; read; echo two >> log; cat .env; read"
        with running(script, cwd=project) as run:
            page.wait(".plus", "one")
            page.wait("#heading", "running")
            print(file=run.stdin, flush=True)
            page.wait(".plus", "two")
            page.wait("#tab-refused", "1")
            run.communicate("\n")
        eventually(lambda: not page.texts(".live"))
        page.driver.execute_script("localStorage.clear()")
        page.open(review.link)
        page.wait(".empty", "needs a new link")


def test_a_run_that_changed_nothing_still_has_its_refusals(page, project):
    agent(project, "! cat .env")
    with reviewing(project) as review:
        page.open(review.link)
        page.click("#tab-refused")
        page.wait("#refused td", ".env")
    page.wait("#trouble", "has stopped")


def test_names_and_content_stay_text_and_large_things_come_in_pages(page, project):
    markup = "<img src=x onerror=alert(1)>"
    odd = os.fsdecode(b"odd\n\xff")
    files = {
        f"{markup}.html": f"<script>alert(1)</script>\u202e{markup}\n",
        odd: "old",
        "binary": b"\0\1",
        "long": "x" * 1_000_000,
        "tall": "line\n" * 100_000,
    }
    write_tree(project, files)
    script = """rm -- *.html odd* binary long tall; truncate -s 5G huge
        mkdir wide; cd wide; touch {1000..1299}"""
    agent(project, script)
    with reviewing(project) as review:
        page.open(review.link)
        for name, text in [
            (markup, f"<script>alert(1)</script>U+202E{markup}"),
            ("binary", "A binary file"),
            ("huge", "larger than"),
            ("long", "998,000 more characters"),
            ("odd\\n\\xff", "old"),
        ]:
            page.click(".row", name)
            eventually(lambda: len(page.texts("article")) == 1)
            page.wait("article", text)
            assert page.driver.find_elements("css selector", "main img, main script") == []
        page.click("article .undo")
        page.click("dialog .primary")
        page.wait("article .undone")
        assert (project / odd).read_text() == "old"

        page.click(".row", "tall")
        page.wait("article h3", "tall")
        assert len(page.texts(".line")) <= 1000
        page.click("article .more")
        page.wait(".line .number", "1999")

        page.click(".row", "wide")
        page.wait(".row", "1199")
        assert len(page.texts(".row")) < 220 and len(page.texts("article")) < 50
        page.click(".row:has(.more)")
        page.wait(".row", "1299")
