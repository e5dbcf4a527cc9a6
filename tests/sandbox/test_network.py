"""What the command's network reaches. Every server is the test's own, in namespaces of its own."""

import json
import os
import sys
from ipaddress import ip_address

import pytest

from policyfs.sandbox.network import fence, hosts
from tests.plain_user import as_plain_user
from tests.sandbox.helpers import output, refusal
from tests.sandbox.lab import HOST, HOST6, OUTSIDE, OUTSIDE6, Lab, Namespace, in_sandbox
from tests.support import policyfs, write_tree

either_user = pytest.mark.parametrize("plain", [False, True], ids=["root", "plain"])
GET = """PATH=$PATH:/usr/sbin
get() { curl -fsg --max-time 20 "$@" || echo "closed"; }
"""
SERVER = f"{sys.executable} -m http.server"
AWAIT = 'await() { for _ in {1..400}; do "$@" && return; sleep 0.05; done; echo "never: $*"; }\n'


@pytest.fixture(scope="module")
def whole_lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def lab(whole_lab):
    whole_lab.requests.clear()
    whole_lab.queries.clear()
    return whole_lab


def servers_asked(lab):
    return {name for name, *_ in lab.requests}


@pytest.mark.root
@either_user
def test_the_outside_is_open_and_the_host_is_closed(lab, project, plain):
    outside = ["web.test", "six.test", OUTSIDE, f"[{OUTSIDE6}]"]
    host = ["127.0.0.1:5000", "[::1]:5006", "0.0.0.0:5000", f"{HOST}:5001", f"[{HOST6}]:5001"]
    gets = GET + "".join(f"get http://{each}\n" for each in outside + host)
    assert "closed" not in output(lab.run(gets, project, plain))
    lab.requests.clear()
    done = lab.run(in_sandbox(gets), project, plain)
    assert (output(done).split(), done.stderr) == (["outside"] * 4 + ["closed"] * 5, "")
    assert servers_asked(lab) == {"outside"}


@pytest.mark.root
@either_user
def test_the_command_cannot_open_the_fence(lab, project, plain):
    script = f"""{GET}
        for change in "route del 169.254.0.0/16" "link set tap0 down"; do
            ip $change && echo changed; unshare -U --keep-caps ip $change && echo changed
        done
        tc qdisc del dev tap0 clsact && echo changed
        get --interface tap0 http://{OUTSIDE}
        for each in 127.0.0.1:5000 [::1]:5006 {HOST}:5001 [{HOST6}]:5001; do
            get --interface tap0 --connect-timeout 1 http://$each &
        done; wait
        ip route show type prohibit; ip -6 route show type prohibit"""
    lines = output(lab.run(in_sandbox(script), project, plain)).splitlines()
    assert lines[:5] == ["outside"] + ["closed"] * 4
    assert [line.split()[1] for line in lines[5:]] == ["169.254.0.0/16", "fe80::/64", "fe80::/10"]
    assert servers_asked(lab) == {"outside"}


@pytest.mark.root
@either_user
def test_a_closed_port_outside_refuses_and_does_not_time_out(lab, project, plain):
    script = f"for each in {OUTSIDE} [{OUTSIDE6}]; do curl -sgm 20 $each:81; echo $?; done"
    assert output(lab.run(in_sandbox(script), project, plain)).split() == ["7", "7"]


@pytest.mark.root
def test_an_ipv6_answer_arrives_after_the_kernels_check_for_duplicates(lab, project):
    """That check comes at some moment of the device's first second."""
    assert output(lab.run(in_sandbox(f"{GET} get six.test/slow"), project)) == "outside\n"


@pytest.mark.root
def test_an_address_that_the_host_gets_later_is_closed_too(lab, project):
    new = "198.51.100.77"
    inner = f"""{GET}{AWAIT} touch started
        is_own() {{ ip route show table local | grep -q {new}; }}; await is_own
        get http://{new}:5001"""
    script = f"""{GET}{AWAIT} {in_sandbox(inner)} &
        await test -e started; ip addr add {new}/32 dev eth0; wait; get http://{new}:5001"""
    assert output(lab.run(script, project)).split() == ["closed", "everywhere"]


@pytest.mark.root
@pytest.mark.parametrize(
    ("options", "seen"),
    [
        (["--port", "5000", "--port", "5006"], "outside loopback loopback loopback6 closed"),
        (["--no-network"], "closed closed closed closed closed"),
        (["--no-network", "--port", "5000"], "closed loopback loopback closed closed"),
        (["--host-network"], "outside loopback closed loopback6 everywhere"),
    ],
)
def test_the_options_open_what_they_name(lab, project, options, seen):
    targets = [OUTSIDE, "127.0.0.1:5000", "[::1]:5000", "[::1]:5006", "127.0.0.1:5001"]
    script = GET + "".join(f"get http://{each}\n" for each in targets)
    assert (
        output(lab.run(in_sandbox(script, *options), project, plain=True)).split() == seen.split()
    )


@pytest.mark.root
@either_user
def test_a_server_inside_is_on_the_hosts_loopback_only(lab, project, plain):
    (project / "big").write_bytes(os.urandom(4 << 20))
    inner = f"""{AWAIT}
        {SERVER} -b 0.0.0.0 8000 &>/dev/null & first=$!
        {SERVER} -b ::1 8001 &>/dev/null &
        {SERVER} -b 127.0.0.1 5000 &>/dev/null &
        await curl -so /dev/null 127.0.0.1:5000; sleep 0.6; touch started
        await test -e seen; kill $first; await test -e done"""
    script = f"""{GET}{AWAIT} {in_sandbox(inner)} &
        await test -e started
        await curl -fs localhost:8000/notes; await curl -fs 127.0.0.1:8001/notes
        get [::1]:8000/big | cmp - big
        get {HOST}:8000; get [{HOST6}]:8000; get 127.0.0.1:5000; get [::1]:5000
        ss -Hltn sport = 8000 | awk '{{print $4}}' | LC_ALL=C sort
        touch seen; is_free() {{ test -z "$(ss -Hltn sport = 8000)"; }}; await is_free
        touch done; wait; ss -Hltn sport = 8001"""
    done = lab.run(script, project, plain)
    expected = "open open closed closed loopback closed 127.0.0.1:8000 [::1]:8000"
    assert output(done).split() == expected.split()
    assert done.stderr.endswith("could not reach the command's: 5000\n")


@pytest.mark.root
@pytest.mark.parametrize(
    ("resolver", "proxy"), [(OUTSIDE, "http://localhost:3128"), (HOST6, f"{HOST}:3128")]
)
def test_other_resolvers_and_a_proxy_on_the_host_keep_working(lab, project, resolver, proxy):
    inner = in_sandbox(f"{GET} get web.test; get -px $HTTPS_PROXY web.test; get 127.0.0.1:5000")
    done = lab.run(f"HTTPS_PROXY={proxy} {inner}", project, resolver=resolver)
    assert output(done).split() == ["outside", "proxy", "closed"]


@pytest.mark.root
@pytest.mark.parametrize(("plain", "scheme"), [(False, "http://"), (True, "")])
def test_a_proxy_with_a_password_works_and_the_password_stays_outside(lab, project, plain, scheme):
    script = f"""{GET} env | grep -c hunter2; get -px $HTTPS_PROXY only-upstream.test
        get -x $HTTPS_PROXY web.test; get -X TRACE -x $HTTPS_PROXY web.test; get web.test"""
    passed = in_sandbox("echo $HTTPS_PROXY", "--env", "HTTPS_PROXY")
    url = f"{scheme}me:hunter2@127.0.0.1:3128"
    done = lab.run(f"export HTTPS_PROXY={url}; {in_sandbox(script)}; {passed}", project, plain)
    assert output(done).split() == ["0", "proxy", "proxy", "closed", "outside", url]
    assert done.stderr == ""
    logins = [each["Proxy-Authorization"] for name, _, each in lab.requests if name == "proxy"]
    assert logins == ["Basic bWU6aHVudGVyMg==", None, "Basic bWU6aHVudGVyMg=="]  # none in a tunnel


@pytest.mark.root
def test_an_offline_machine_runs_commands_and_can_go_online(lab, project):
    offline = Namespace()
    lab.callback(os.close, offline.fd)
    lab.outside.ip(
        f"link add eth1 type veth peer name eth0 netns /proc/{os.getpid()}/fd/{offline.fd}"
    )
    lab.outside.ip("addr add 203.0.113.2/24 dev eth1", "link set eth1 up")
    inner = f"{GET}{AWAIT} get web.test; get 203.0.113.2; touch started; await curl -fs 203.0.113.2"
    script = f"""{GET}{AWAIT} {in_sandbox(inner)} &
        await test -e started; ip addr add 203.0.113.1/24 dev eth0; ip link set eth0 up; wait $!"""
    assert output(lab.run(script, project, side=offline)).split() == ["closed", "closed", "outside"]


@pytest.mark.root
@either_user
def test_with_allowed_hosts_the_proxy_is_the_only_way_out(lab, project, plain):
    (project / "big").write_bytes(os.urandom(2 << 20))
    refused = ["other.test", "notweb.test", OUTSIDE, "six.test:81"]
    local = ["loop.web.test:5000", "mapped.web.test:5000", "self.web.test:5001"]
    script = f"""{GET}
        get web.test; get -p API.web.test; get -p six.test; get localhost:5000
        get --data-binary @big web.test | cmp - big; get -p --data-binary @big web.test | cmp - big
        for each in {" ".join(refused + local)}; do get $each; get -p $each; done | uniq -c
        get --noproxy '*' {OUTSIDE}; getent hosts unasked.test; ip route; ip -6 route"""
    patterns = ["web.test", "*.Web.Test.", "six.test:80"]
    options = ["--port", "5000", *(f"--allow-host={each}" for each in patterns)]
    log = "policyfs log --operation connect"
    done = lab.run(f"{in_sandbox(script, *options)}; {log} -n 1; {log} --json", project, plain)
    lines = output(done).splitlines()
    assert " ".join(lines[:6]).split() == [*["outside"] * 3, "loopback", "14", "closed", "closed"]
    assert lines[6].split()[2:4] == ["deny", "connect"]
    assert lines[6].endswith(f"self.web.test:5001  resolves to the local address {HOST}")
    logged = [json.loads(line)["path"].removesuffix(":80") for line in lines[7:]]
    assert logged == [each for each in refused + local for _ in range(2)]
    assert [name for name, *_ in lab.requests].count("loopback") == 1
    assert not {"other.test", "notweb.test", "unasked.test"} & {*lab.queries}
    assert "refused to connect to other.test:80, notweb.test:80" in done.stderr


@pytest.mark.root
def test_an_agent_keeps_its_hosts_and_no_pattern_opens_the_loopback(lab, project):
    targets = "api.anthropic.com:443 api.openai.com:443 127.0.0.1:5000 localhost:5000 0x7f.1:5000"
    ask = "curl -spo /dev/null --noproxy '' -w '%{http_connect} '"
    agent = write_tree(project, {"claude": f"for each in {targets}; do {ask} $each; done; true"})
    (agent / "claude").chmod(0o755)
    done = lab.run("policyfs run --allow-host '*:5000' -- ./claude", project)
    assert output(done).split() == ["502", "403", "403", "403", "403"]  # the lab has no such name
    assert {*lab.queries} == {"api.anthropic.com"}


@pytest.mark.root
def test_a_project_files_ports_open_once_it_is_trusted(lab, project):
    (project / "policyfs.json").write_text(json.dumps({"version": 2, "ports": [5000]}))
    ask = in_sandbox(f"{GET} get http://127.0.0.1:5000")
    before, after = output(lab.run(f"{ask}; policyfs trust >&2; {ask}", project)).split()
    assert (before, after) == ("closed", *servers_asked(lab))


@pytest.mark.root
def test_a_project_files_hosts_only_tighten(lab, project):
    settings = {"version": 2, "allow_hosts": ["web.test", "other.test"]}
    (project / "policyfs.json").write_text(json.dumps(settings))
    script = f"{GET} get web.test; get other.test; get six.test"
    both = in_sandbox(script, "--allow-host=web.test", "--allow-host=six.test")
    done = lab.run(f"{in_sandbox(script)}; {both}; policyfs run --host-network -- true", project)
    assert done.stdout.split() == ["outside", "outside", "closed", "outside", "closed", "closed"]
    assert done.returncode == 2
    assert done.stderr.endswith("the project file's allow_hosts\n")


@pytest.mark.root
def test_allowed_hosts_go_through_the_callers_proxy(lab, project):
    two = (
        r"GET http://web.test/a HTTP/1.1\r\nHost: x\r\n\r\nGET http://other.test/ HTTP/1.1\r\n\r\n"
    )
    script = f"""{GET} env | grep -c hunter2
        get -p only-upstream.test; get api.web.test; get -p other.test; get -p loop.web.test
        exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}; printf '{two}' >&3; tail -1 <&3"""
    inner = in_sandbox(
        script,
        "--allow-host=only-upstream.test",
        "--allow-host=*.web.test",
        "--allow-host=web.test",
    )
    settings = "all_proxy=http://me:hunter2@127.0.0.1:3128 NO_PROXY=api.web.test"
    seen = output(lab.run(f"{settings} {inner}", project)).split()
    assert seen == ["0", "proxy", "outside", "closed", "closed", "proxy"]
    asked = [
        (line, each["Proxy-Authorization"]) for name, line, each in lab.requests if name == "proxy"
    ]
    assert asked == [
        ("CONNECT only-upstream.test:80 HTTP/1.1", "Basic bWU6aHVudGVyMg=="),
        ("GET / HTTP/1.1", None),
        ("GET http://web.test/a HTTP/1.1", "Basic bWU6aHVudGVyMg=="),
    ]


@pytest.mark.root
@either_user
@pytest.mark.parametrize("victim", ["run", "helper"])
def test_no_process_outlives_a_killed_run(lab, project, plain, victim):
    inner = in_sandbox(f"{AWAIT} touch started; await test -e done")
    script = f"""{AWAIT} {inner} & run=$!
        await test -e started
        pasta=$(pgrep '^pas(ta|st)'); helper=$(ps -o ppid= -p $pasta)
        has_ended() {{ ! ps -o stat= -p $1 | grep -qv Z; }}
        has_ended $pasta || echo running
        kill -STOP $helper $pasta; kill -KILL ${victim}
        await has_ended $pasta; await has_ended $helper; touch done; wait $run; echo $?"""
    done = lab.run(script, project, plain)
    assert output(done).split() == ["running", "137" if victim == "run" else "0"]
    assert ("no network from then on" in done.stderr) == (victim == "helper")


@pytest.mark.root
def test_a_closed_tun_device_is_named(lab, project):
    closed = [["mount", "-t", "tmpfs", "tmpfs", "/dev/net"]]
    line = refusal(lab.run(in_sandbox("touch ran"), project, prepare=closed))
    assert "/dev/net/tun: No such file" in line
    assert not (project / "ran").exists()


def test_a_fault_of_bubblewrap_is_not_blamed_on_the_network(tmp_path, project):
    failing = "#!/bin/sh\necho 'bwrap: No permissions to create a new namespace' >&2; exit 1"
    (write_tree(tmp_path / "tools", {"bwrap": failing}) / "bwrap").chmod(0o755)
    line = refusal(as_plain_user("PATH=$PWD/tools:$PATH policyfs run root -- true", tmp_path))
    assert "cannot set up the sandbox: bwrap: No permissions" in line
    assert "--host-network" not in line


def test_if_pasta_fails_the_command_does_not_run(tmp_path, project, sandboxed):
    failing = "#!/bin/sh\necho 'Failed to sandbox process' >&2; exit 1"
    (write_tree(tmp_path / "tools", {"pasta": failing}) / "pasta").chmod(0o755)
    environment = {**os.environ, "PATH": f"{tmp_path}/tools:{os.environ['PATH']}"}
    line = refusal(sandboxed("touch ran", env=environment))
    assert all(each in line for each in ("Failed to sandbox", "--host-network", "--no-network"))
    assert not (project / "ran").exists()
    for option in ("--host-network", "--no-network"):
        assert output(sandboxed("cat notes", option, env=environment)) == "open\n"


@pytest.mark.parametrize(
    "option", ["--port=0", "--port=65536", "--port=80,443", "--allow-host=https://example.com/"]
)
def test_a_bad_port_or_pattern_is_named(project, option):
    line = refusal(policyfs("run", option, "--", "true", cwd=project))
    assert repr(option.partition("=")[2]) in line


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        (" Example.COM. ", "example.com.:8", "a.example.com"),
        ("*.example.com", "a.b.example.com", "example.com"),
        ("*.example.com", "A.example.com", "aexample.com"),
        ("example.com:443", "example.com", "example.com:22"),
        ("bücher.example", "xn--bcher-kva.example", "bucher.example"),
        ("2001:DB8:0::2", "[2001:db8::2]:80", "[2001:db8::3]"),
        ("*:443", "example.com", "example.com:80"),
    ],
)
def test_what_a_pattern_matches(pattern, matching, other):
    parsed = hosts.parse_pattern(pattern)
    assert parsed.matches(hosts.parse_target(matching, 443))
    assert not parsed.matches(hosts.parse_target(other, 443))


@pytest.mark.parametrize(
    "text",
    ["", "a.com,b.com", "a*.com", "*.1", "10.0.0.0/8", "a..com", "me@a.com", "a.com\0.b.com"],
)
def test_what_is_no_pattern(text):
    with pytest.raises(ValueError, match="no host pattern"):
        hosts.parse_pattern(text)


def test_link_local_addresses_count_as_closed():
    """Only arithmetic: nothing is sent."""
    closed = ["169.254.0.1", "169.254.255.254", "fe80::1", "febf::1", "::ffff:169.254.0.1", "::"]
    assert all(fence.is_closed(ip_address(each)) for each in closed)
    assert not any(fence.is_closed(ip_address(each)) for each in ("169.255.0.1", OUTSIDE6))
