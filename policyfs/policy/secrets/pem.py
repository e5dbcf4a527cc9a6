"""Certificates and keys without their private blocks.

Only a block that is known to be public, with nothing but base64 between its two lines, is kept.
Parsers of PEM are more lenient: one lost end line would make a private key part of a certificate.
"""

import re

from policyfs.policy.secrets.masks import Masker, Unparsable, holds_credential

_BLOCK = (
    r"-----BEGIN (?P<label>[A-Z0-9. ]{1,60})-----[ \t]*\n"
    r"(?:[ \t]*+[A-Za-z-]++: [^\n]*+\n)*+(?P<body>[A-Za-z0-9+/=\s]*+)-----END (?P=label)-----"
)
_PUBLIC_LABEL = (
    r"(?:TRUSTED |X509 )?CERTIFICATE|(?:NEW )?CERTIFICATE REQUEST|X509 CRL|PKCS7"
    r"|(?:RSA |DSA |EC )?PUBLIC KEY|(?:DH|DSA|EC) PARAMETERS|PGP PUBLIC KEY BLOCK"
)
_SSH_PUBLIC_KEY = r"(?m)^(?:ssh|ecdsa|sk)-[a-z0-9@.-]{3,60} AAAA[A-Za-z0-9+/]++=*"
# `openssl -text` spells a private key out in front of its block.
_SPELT_OUT = r"Private-Key:|priv:|privateExponent"
_PUBLIC_FIELD = r"(?im)^[ \t#]*+(?:[\w-]++ ){0,3}(?:local|public[ -])?key(?:id)?:"
_MASK = "-----BEGIN PRIVATE KEY-----\nredacted\n-----END PRIVATE KEY-----\n"


def mask_pem(text: str, masker: Masker) -> str:
    blocks, around = [], []
    end = 0
    for block in re.finditer(_BLOCK, text):
        label = block["label"]
        if re.fullmatch(_PUBLIC_LABEL, label):
            blocks.append(f"-----BEGIN {label}-----\n{block['body']}-----END {label}-----\n")
            around.append(text[end : block.start("body")].replace(f"-----BEGIN {label}-----", ""))
        else:
            masker.removed.append(block[0])
            blocks.append(_MASK)
            around.append(text[end : block.start()])
        end = block.end()
    prose = "\n".join([*around, text[end:]])
    blocks += [key + "\n" for key in re.findall(_SSH_PUBLIC_KEY, prose)]
    if not blocks:
        raise Unparsable
    prose = re.sub(_PUBLIC_FIELD, "", re.sub(_SSH_PUBLIC_KEY, "", prose))
    if re.search(f"-----BEGIN|{_SPELT_OUT}", prose) or holds_credential(prose):
        masker.removed.append(prose)
    return "".join(blocks)
