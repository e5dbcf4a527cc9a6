"""What `init` takes a file for, by its name."""

import re

from policyfs.policy.secrets.credentials import suggests_credential

_RUNS_CODE = {
    "CI runs it": (
        ".github/workflows .github/actions .gitea/workflows .forgejo/workflows .gitlab-ci.yml "
        ".circleci .buildkite .travis.yml .drone.yml .woodpecker .woodpecker.yml Jenkinsfile "
        "azure-pipelines.yml bitbucket-pipelines.yml cloudbuild.yaml"
    ),
    "an agent runs it": (
        ".claude .mcp.json .cursor .codex .gemini .windsurf .continue .roo .kiro .opencode "
        "opencode.json .aider.conf.yml"
    ),
    "an editor runs it": (
        ".vscode .idea .zed .devcontainer .devcontainer.json .dir-locals.el .exrc .nvim.lua"
    ),
    "a git or shell hook runs it": (
        ".husky .githooks .pre-commit-config.yaml lefthook.yml .envrc mise.toml .mise.toml"
    ),
}
CONFIGS = {path: why for why, paths in _RUNS_CODE.items() for path in paths.split()}
CONFIG = re.compile(f"/({'|'.join(map(re.escape, CONFIGS))})\\Z")

_SETTINGS = r"\.(json|ya?ml|toml|ini|cfg|conf|properties|txt|xml|csv|env)"
# Beyond the built-in secret names, which need no rule.
SECRET_FILE = re.compile(
    rf"""(
        (.*[._-])?(secrets?|credentials?|passwords?|api[._-]?keys?)([._-].*)?{_SETTINGS}
      | \.?(secrets?|credentials|passwords?|token|kubeconfig|htpasswd|s3cfg|boto)
      | \.(vault[._-]pass(word)?(\.txt)?|my\.cnf|dockercfg|terraformrc)
      | .+\.(tfvars|tfvars\.json|jks|keystore|kdbx|ppk|p8|ovpn|keytab|kubeconfig)
      | (.*[._-])?service[._-]?account.*\.json | token\.(json|txt) | wp-config\.php | id_dsa
    )(~|\.bak|\.backup|\.old|\.orig)?""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
SECRET_FOLDER = re.compile(r"(?i)\.?(secrets?|credentials)|\.gcloud")
TEMPLATE = re.compile(r"(?i)(^|[._-])(example|sample|template|schema|dist)([._-]|$)")
WORTH_READING = re.compile(rf"(?is)\.?[^.]+|.*{_SETTINGS}")
DATA = re.compile(
    rf"(?i)({_SETTINGS}|\.(tsv|jsonl|xlsx?|docx?|pdf|db|sqlite3?|dump|parquet|gpg|age))\Z"
)

SOURCE = re.compile(
    r"\.(py|[cm]?[jt]sx?|vue|svelte|go|rs|java|kts?|rb|php|cs|c|h|cc|cpp|swift|exs?|scala|dart)\Z"
)
# With sources, what a build reads.
BUILD_INPUT = re.compile(
    r"""\.(s?css|less|html?|svg|png|jpe?g|gif|webp|ico|woff2?|ttf|md|mdx|rst|sh|proto|snap)\Z
      | (^|/)(package|composer|[jt]sconfig.*|Cargo|pyproject|pom|setup|pubspec|requirements.*
             |CMakeLists|pnpm-workspace|local|gradle.*|libs\.versions)\.[a-z]+\Z""",
    re.VERBOSE,
)

# One name of a pattern that only keeps generated or bulky files out of an agent's index.
CLUTTER = re.compile(
    r"""[._]*(
        node_modules|bower_components|vendor|pods|site-packages|venv.*|virtualenv|deps|eggs
      | git|hg|svn|github|gitlab|husky|idea|vscode|vs|cursor|claude|ds_store|thumbs\.db
      | dist.*|build.*|out|out-.*|output|target|bin|obj|lib|libs|release|debug|generated|gen
      | next|nuxt|svelte-kit|turbo|vercel|expo|angular|gradle|dart_tool|terraform|tox|nox
      | npm|yarn|pnp.*|pnpm.*|bundle|composer|coverage|htmlcov|nyc_output|test-results.*
      | .*cache.*|te?mp|logs?|public|static|assets|docs?|tests?|migrations|.*-lock\..*|go\.sum
      | .*\.(lockb?|log.*|te?mp|sw.|bak|orig|rej|map|min\..*|py[co?]d?|egg.*|class|jar|o|a|so|dll
            |exe|iml|tsbuildinfo|zip|tar|gz|pid|seed)
    )[*_]*|env""",
    re.VERBOSE | re.IGNORECASE,
)


def sounds_secret(pattern: str) -> bool:
    """For a pattern that someone has chosen to keep from an agent."""
    name = re.sub(r"(/\*+)+\Z", "", pattern).rpartition("/")[2]
    more = (
        r"(?i)\.env|\.(pem|p12|pfx|gpg|tfstate|npmrc|netrc)|id_(rsa|ed|ec)|confidential|sensitive"
    )
    named = SECRET_FILE.fullmatch(name) or SECRET_FOLDER.fullmatch(name)
    return bool(named or re.search(more, name) or suggests_credential(name))
