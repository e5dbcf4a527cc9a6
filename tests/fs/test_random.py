"""Seeded random operations. POLICYFS_SEEDS=200 searches further than the default."""

import contextlib
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fs.calls import outcome
from tests.fs.operations import NAMES, OPERATIONS, Actor, paths_below, random_step
from tests.support import eventually, snapshot, write_tree

SEEDS = range(int(os.environ.get("POLICYFS_SEEDS", "4")))
STEPS = 1000
LEVELS = ["read_only", "protected", "hidden"]


def assert_catches_up(view, host):
    with contextlib.suppress(AssertionError):
        eventually(lambda: outcome(snapshot, view) == snapshot(host))
        return
    assert snapshot(view) == snapshot(host)  # shows the difference


def without_times(folder):
    return {path: state[:-1] for path, state in snapshot(folder).items()}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("option_set", ["default", "policy", "uncached"])
def test_a_mount_answers_as_a_plain_folder_does(shared_folder, option_set, tmp_path, seed):
    rng, succeeded = random.Random(f"{option_set}{seed}"), set()
    with (
        shared_folder(option_set) as (host, view),
        contextlib.closing(Actor(tmp_path)) as plain,
        contextlib.closing(Actor(view)) as mounted,
    ):
        for number in range(STEPS):
            step = random_step(rng, paths_below(tmp_path))
            expected = plain.apply(step)
            assert mounted.apply(step) == expected, f"step {number}: {step}"
            if not (isinstance(expected, str) and expected.isupper()):
                succeeded.add(step.operation)
        assert without_times(host) == without_times(tmp_path)
        assert snapshot(view) == snapshot(host)
    assert len(succeeded) > 0.6 * len(set(OPERATIONS))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_view_catches_up_with_random_changes_from_both_sides(shared_folder, seed):
    rng = random.Random(seed)
    with (
        shared_folder("default") as (host, view),
        contextlib.closing(Actor(host)) as on_host,
        contextlib.closing(Actor(view)) as mounted,
    ):
        for number in range(STEPS // 2):
            step = random_step(rng, paths_below(host))
            # A new hard link need not tell the watcher.
            if step.operation != "link":
                assert rng.choice([on_host, mounted]).apply(step) != "EIO"
            if number % 50 == 49:
                assert_catches_up(view, host)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_open_that_succeeds_has_reached_the_hosts_file(shared_folder, seed):
    rng, reached = random.Random(seed), 0
    with shared_folder("default") as (host, view), contextlib.closing(Actor(host)) as on_host:
        for number in range(STEPS):
            step = random_step(rng, paths_below(host))
            on_host.apply(step)
            for path in (step.path, step.other):
                if isinstance(content := outcome((view / path).read_bytes), bytes):
                    assert content == outcome((host / path).read_bytes), f"step {number}: {step}"
                    reached += 1
                assert content not in ("ESTALE", "EIO"), f"step {number}: {step}"
    assert reached > 50


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("host_too", [False, True])
def test_clients_racing_in_one_folder_leave_the_view_true(shared_folder, host_too, seed):
    with shared_folder("policy") as (host, view):

        def work(number, top):
            rng = random.Random(f"{seed} {number}")
            with contextlib.closing(Actor(top)) as actor:
                steps = (random_step(rng, paths_below(host)) for _ in range(STEPS // 5))
                # Another's truncation would end this process with SIGBUS under a mapping.
                left_out = ("map", "link") if host_too else ("map",)
                return [(actor.apply(s), s) for s in steps if s.operation not in left_out]

        with ThreadPoolExecutor() as pool:
            done = pool.map(work, range(5), [view] * 4 + [host] * host_too)
            results = [each for one in done for each in one]
        assert not [each for each in results if each[0] == "EIO"]
        # The kernel repeats a call once if its name has changed, and it can lose that race too.
        lost_twice = [each for each in results if each[0] == "ESTALE"]
        assert host_too or len(lost_twice) <= 2, lost_twice
        assert_catches_up(view, host)


def random_rules(rng):
    """Patterns with a separator, each of two or three names, of which the first may be *."""
    return {
        "/".join([rng.choice(NAMES + "*"), *rng.choices(NAMES, k=rng.randint(1, 2))]): level
        for level in LEVELS + rng.choices(LEVELS, k=2)
    }


def level_of(path, rules):
    """A naive model: 0 is normal and 3 is hidden."""
    names = path.split("/")

    def covers(pattern):
        wanted = pattern.split("/")
        pairs = zip(wanted, names, strict=False)
        return len(wanted) <= len(names) and all(want in ("*", name) for want, name in pairs)

    return max((LEVELS.index(rules[each]) + 1 for each in rules if covers(each)), default=0)


def plant(root, rng, rules):
    """A tree with something under each rule. Files that must not be read say SECRET."""
    paths = [pattern.replace("*", rng.choice(NAMES)) for pattern in rules]
    paths += ["/".join(rng.choices(NAMES, k=rng.randint(2, 4))) for _ in range(25)]
    for path in paths:
        content = "SECRET" if level_of(path, rules) > 1 else "public"
        with contextlib.suppress(NotADirectoryError, FileExistsError, IsADirectoryError):
            write_tree(root, {path: content * 50})
            os.setxattr(root / path, "user.a", content.encode())
    files = [path for path in paths_below(root) if (root / path).is_file()]
    for number, path in enumerate(rng.sample(files, 4)):
        (os.link if number % 2 else os.symlink)(root / path, root / f"alias{number}")


@pytest.mark.parametrize("seed", SEEDS)
def test_under_a_random_policy_restricted_files_never_change_or_show(mount, root, seed):
    rng = random.Random(seed)
    rules = random_rules(rng)
    plant(root, rng, rules)

    def restricted():
        return {path: state for path, state in snapshot(root).items() if level_of(path, rules)}

    before, results = restricted(), []
    assert before
    with contextlib.closing(Actor(mount(root, levels=rules))) as mounted:
        for number in range(STEPS):
            step = random_step(rng, paths_below(root))
            results.append(result := mounted.apply(step))
            assert "SECRET" not in str(result) and result != "EIO", f"step {number}: {step}"
        shown = paths_below(mounted.top)
        assert not [path for path in shown if level_of(path, rules) == 3]
        assert "SECRET" not in str([outcome((mounted.top / path).read_bytes) for path in shown])
    assert restricted() == before
    assert "EACCES" in results and None in results
