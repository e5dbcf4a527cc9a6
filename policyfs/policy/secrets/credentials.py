"""The names and shapes of credentials. Every command imports this, so it needs only `re`.

The patterns stay text until they are used, and each runs in time linear in its input.
"""

import re

# These also end a compound, as in PGPASSWORD. The short ones count only as whole words.
_LONG_WORDS = "token|secret|passw(?:or)?d|passphrase|credential|authorization|(?:api|access)key"
_SHORT_WORDS = "auth|key|pass|pwd|pat|pin|otp|jwt|dsn|salt|cookie|signature|sig|webhook"
_STEMS = "auth|key|pass|pwd|jwt|salt|cookie|signature|private|seed"
# What a setting about a credential is called, where it is not the credential itself.
_ABOUT = "file|path|dir|sock|socket|helper|store|backend|mode|type|method|provider|ttl|ms|name"
_NO_CREDENTIAL = rf"^pwd$|^git_config_key_\d+$|public_?key|_(?:{_ABOUT})$"

_SERVICE_TOKENS = (
    r"gh[pousr]_[A-Za-z0-9]{30}",  # GitHub
    r"github_pat_\w{22}",
    r"gl(?:pat|dt|rt|ptt)-[\w-]{20}",  # GitLab
    r"npm_[A-Za-z0-9]{36}",
    r"pypi-AgE[\w-]{30}",
    r"rubygems_[0-9a-f]{48}",
    r"dckr_pat_[\w-]{20}",  # Docker Hub
    r"sk-(?:ant|proj|svcacct|admin|or)-[\w-]{20}",  # Anthropic, OpenAI, OpenRouter
    r"sk-[A-Za-z0-9]{32}",
    r"(?:hf|r8)_[A-Za-z0-9]{34}",  # Hugging Face, Replicate
    r"gsk_[A-Za-z0-9]{40}",  # Groq
    r"xai-[A-Za-z0-9]{40}",
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16}",  # Stripe
    r"whsec_[A-Za-z0-9+/]{24}",
    r"x(?:ox[a-z]|app)-\d[A-Za-z0-9-]{10}",  # Slack
    r"hooks\.slack\.com/services/\w{1,20}/\w{1,20}/\w{16}",
    r"discord(?:app)?\.com/api/webhooks/\d{1,25}/[\w-]{20}",
    r"A[KS]IA(?![A-Z0-9]{9}EXAMPLE)[A-Z0-9]{16}",  # AWS, but for the key in its manuals
    r"AIza[\w-]{35}",  # Google
    r"GOCSPX-[\w-]{20}",
    r"ya29\.[\w-]{20}",
    r"[\w-]{1,63}\.iam\.gserviceaccount\.com",  # stands beside a service account's key
    r"AccountKey=[A-Za-z0-9+/]{86}==",  # Azure
    r"do[opr]_v1_[0-9a-f]{64}",  # DigitalOcean
    r"SG\.[\w-]{22}\.[\w-]{43}",  # SendGrid
    r"shp(?:at|ca|pa|ss)_[0-9a-f]{32}",  # Shopify
    r"sb(?:p|_secret)_[\w-]{20}",  # Supabase
    r"sntry[su]_[\w+/=]{30}",  # Sentry
    r"hv[sb]\.[\w-]{24}",  # Vault
    r"AGE-SECRET-KEY-1[A-Z0-9]{58}",
)
_SERVICE_TOKEN = rf"(?a)(?<![A-Za-z0-9])(?:{'|'.join(_SERVICE_TOKENS)})"
_OTHER_SECRET = (
    r"(?a)(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{2}"  # a JSON web token
    r"|(?i:\b(?:bearer|basic) )[\w.~+/=-]{8}"
    r"|PRIVATE KEY(?: BLOCK)?-----"
    r"|(?i:[;?&](?:password|pwd|secret|sig|(?:\w{1,20}_)?token|api_?key)=)[^\s;&]"
)
# Over HTTP the user's name alone is often a token. Elsewhere, as in ssh://git@host, it is not.
_URL_CREDENTIAL = (
    r"(?:(?<=(?i:http)://)|(?<=(?i:https)://))[^\s/]+@"
    r"|(?<=://)[^\s/:@\[]*+:(?:[^\s/]*|(?!\d+/)[^\s@]{1,256})@"
)


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return re.sub(r"[^a-z0-9]+", "_", spaced.lower())


def names_credential(name: str) -> bool:
    """Whether a variable or setting of this name holds a credential: GITHUB_TOKEN, not KEYMAP."""
    words = _words(name)
    named = rf"(?:{_LONG_WORDS}|credentials|secrets|(?<![a-z])(?:{_SHORT_WORDS}))(?![a-z])"
    return bool(re.search(named, words)) and not re.search(_NO_CREDENTIAL, words)


def suggests_credential(name: str) -> bool:
    """Wider than `names_credential`, for where a false alarm costs little."""
    return bool(re.search(f"(?i){_LONG_WORDS}|{_STEMS}", name)) or names_credential(name)


def has_service_token(text: str) -> bool:
    """Whether a token of a well-known service stands anywhere in the text."""
    return bool(re.search(_SERVICE_TOKEN, text))


def has_secret_shape(text: str) -> bool:
    """A service's token, a web token, an HTTP credential, a private key or a URL with one."""
    shapes = (_SERVICE_TOKEN, _OTHER_SECRET, _URL_CREDENTIAL)
    return any(re.search(shape, text) for shape in shapes)


def without_url_credentials(text: str) -> str:
    """`https://user:password@host/path` becomes `https://host/path`, wherever it stands."""
    return re.sub(_URL_CREDENTIAL, "", text)


def looks_random(text: str) -> bool:
    """Whether a run of letters and digits in the text reads as a key, and not as words."""
    for run in re.findall(r"[A-Za-z0-9]{12,}", text):
        pieces = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", run)
        if len(run) < 3 * len(pieces) or (len(run) >= 20 and len(re.findall(r"\d+", run)) > 2):
            return True
    return False
