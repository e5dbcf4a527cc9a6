"""Files of every format with a canary in each position, as people really save them."""

import base64
import random
import string

CERTIFICATE = "-----BEGIN CERTIFICATE-----\nTUlJQ2VydGlmaWNhdGU=\n-----END CERTIFICATE-----\n"
PRIVATE_KEY = "-----BEGIN PRIVATE KEY-----\n@@\n-----END PRIVATE KEY-----\n"

# @@ is any canary, even a plain word. %% is one that reads as a key: nothing else tells it from a
# name or from prose.
POSITIONS = {
    ".env": [
        *("A=@@", "A='@@'", 'A="@@"', "export A=@@", " A = @@ ", "A=x @@ y", "A=`@@`", "A=#@@"),
        *('A="x\n@@=true\ny"', "A='x\n@@\n'", "A=`x\n@@=true\ny`", "A=x\\\n@@=true", 'A="\\"@@"'),
        *("A=x\n@@=", "A=x\n@@==", "A=x\nyy\n@@=", "@@", "@@ x", "A: @@", 'A="@@', 'A="x\n@@=1'),
        "A=-----BEGIN PRIVATE KEY-----\n@@=1\n-----END PRIVATE KEY-----",
        *("# A=@@", "#export A='@@'", "# password: @@", "A=1 # TOKEN=@@", "# was %%", "A=1 # %%"),
        *("A=@@\nA=", "%%=1", "'%%'=1", 'A="1"#@@', "A=@@://x", "A=@@@example.org", 'A=["@@"]'),
        *("A=http://u:@@@localhost", "A=http://localhost/?t=@@", "A=http://localhost/%%"),
        *("A=${B:-@@}", "A=$@@", "VITE_A=https://u:@@@host", 'VITE_A="x\nB=@@\nC="'),
    ],
    ".npmrc": [
        *("//r.test/:_authToken=@@", '//r.test/:_password="@@"', "_auth = @@", "_AUTHTOKEN=@@"),
        *("registry=https://u:@@@r.test/", "registry=https://@@@r.test/", "proxy=http://u:@@@p"),
        *("registry=https://r.test/%%/", "//r.test/%%/:always-auth=true", "_auth=x\n@@=", "@@"),
        *("; //r.test/:_authToken=@@", "# _auth=@@", "a=1 ; _auth=@@", "# %%", "# old one: %%"),
        *("_authToken=${A}@@", "_auth=x#@@", "registry=https://r.test/?token=@@", "key=@@"),
    ],
    "credentials.json": [
        *('{"a": "@@"}', '{"a": ["@@"]}', '[{"a": {"b": "@@"}}]', '"@@"', '{"a": "x\\n@@"}'),
        *('{"a": "@@", "a": ""}', '{"%%": true}', '{"a": 1} // @@', '{"https://u:@@@h": 1}'),
    ],
    ".aws/a.yaml": [
        *("a: @@", "a: '@@'", 'a: "x\\\n  @@"', "a: |\n  @@: 1", "a: >-\n  x\n  @@", "- @@", "@@"),
        *("a: x\n  @@", "a: [@@]", "a: {b: @@}", "a: &x @@\nb: *x", "a: &@@ 1", "a: !@@ 1"),
        *("a: 1\n---\nb: @@", "a: @@\na: 1", "%%: 1", "? [@@]\n: 1", "a: 1 # token: @@", "# %%"),
        "a: !!binary @@",
    ],
    ".aws/a.toml": [
        *('a = "@@"', "a = '@@'", 'a = """\n@@ = 1\n"""', "a = '''\n@@'''", 'a = ["@@"]', "%% = 1"),
        *('a = {b = "@@"}', '[[a]]\nb = "@@"', "[%%]", '# a = "@@"', "a = 1 # %%", "a = 1#@@"),
    ],
    ".pypirc": [
        *("[a]\nb = @@", "[a]\nb: @@", "b=@@", "[a]\nb = x\n  @@ = 1", "[a]\nb = x\n@@=", "[%%]"),
        *("[a]\n@@", "[a]\n; b = @@", "[a]\n# %%", "[a]\nb = 1 ; @@", "[DEFAULT]\nb = @@"),
        *("[a]\nb = @@\nb = 1", "[a] @@", "[a]\n%% = 1", "[a]\nb\n  @@", "[a]\nb = x\\\n@@ = 1"),
    ],
    "tls.pem": [
        *(PRIVATE_KEY, CERTIFICATE + PRIVATE_KEY, PRIVATE_KEY.replace("PRIVATE", "ODD"), "@@"),
        PRIVATE_KEY.replace("@@", "DEK-Info: @@\n\nAAAA"),
        "-----BEGIN CERTIFICATE-----\nAAAA\n" + PRIVATE_KEY + "-----END CERTIFICATE-----",
        *(CERTIFICATE + PRIVATE_KEY[:31], CERTIFICATE + "%%", "password: @@\n" + CERTIFICATE),
        "Private-Key: (256 bit)\npriv:\n  @@\n" + CERTIFICATE,
        CERTIFICATE.replace("\n", "\nComment: %%\n", 1),
    ],
}
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-be")


def _canaries(chance):
    word = "".join(chance.choices(string.ascii_lowercase, k=chance.randint(8, 14)))
    classes = (string.ascii_uppercase, string.digits, string.ascii_lowercase)
    key = "".join(chance.choice(classes[n % 3]) for n in range(chance.randint(16, 40)))
    return chance.choice([word, word.capitalize(), key]), key


def samples(seed, every_way=True):
    """A name, its content, and the canary in it."""
    chance = random.Random(seed)
    ways = [(encoding, end) for encoding in ENCODINGS for end in ("\n", "\r\n")]
    for name, positions in POSITIONS.items():
        for position in positions:
            for encoding, line_end in ways if every_way else [chance.choice(ways)]:
                anything, key = _canaries(chance)
                text = position.replace("@@", anything).replace("%%", key)
                text += chance.choice(["", "\n", "\n\n"])
                canary = key if "%%" in position else anything
                yield name, text.replace("\n", line_end).encode(encoding), canary


def shows(served, canary):
    forms = (canary.encode(), canary.lower().encode(), base64.b64encode(canary.encode())[:-4])
    return any(form in served.replace(b"\0", b"") for form in forms)
