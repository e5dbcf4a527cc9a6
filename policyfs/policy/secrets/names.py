"""The file names that raise the question whether a file is a secret. All match in any case."""

DOT_ENV = ".env"
ENV_NAMES = (DOT_ENV, ".env.*", ".env_*", ".env-*", "?*.env", ".dev.vars", ".dev.vars.*")

# Files and folders. A folder's name covers all that is in it.
SECRET_NAMES = (
    *ENV_NAMES,
    *(".ssh", ".aws", ".gnupg", ".kube", ".azure", ".config/gh", ".config/gcloud"),
    *(".netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials", ".vault-token"),
    *(".docker/config.json", "credentials.json", "*.tfstate"),
    *("id_rsa*", "id_ecdsa*", "id_ed25519*", "*.pem", "*.key", "*.p12", "*.pfx"),
)

# They show which settings exist, and are there to be read.
ENV_TEMPLATES = tuple(
    shape.format(word)
    for word in ("example", "sample", "template")
    for shape in (".env?{}", ".env.*.{}", "{}.env", "*.{}.env", ".dev.vars.{}")
)

# Backup, swap, undo and lock copies of vim, emacs, nano, kate, JetBrains, patch and sed.
_EDITOR_COPIES = (
    "{}~ {}.~*~ #{}# .#{} {}.bak {}.backup {}.old {}.orig {}.tmp {}.save {}.save.1 "
    "{}.swp {}.swo {}.swn .{}.swp .{}.swo .{}.swn .{}.un~ .{}.kate-swp "
    "{}___jb_tmp___ {}___jb_old___"
)
# What file managers, browsers and editors' local history add, before or after the extension.
_COPY_MARKS = (" copy", " copy *", " - Copy*", " (*)", "(*)", " ?", "_20????????????")

# Folders of other people's code, where these names are test data and certificate bundles.
INSTALLED_PACKAGES = (
    *("site-packages", "dist-packages", "__pypackages__", ".cache/pip", ".cache/uv", ".uv-cache"),
    *(".cache/pypoetry", "node_modules", ".npm/_cacache", ".npm/_npx", ".pnpm-store"),
    *(".yarn/cache", ".yarn/unplugged", ".bun/install/cache", ".cargo/registry", ".cargo/git"),
    *("go/pkg/mod", ".m2/repository", ".gradle/caches"),
)

# What a virtualenv with the name of a `.env` file holds at its top. Anything else may be a secret.
VIRTUALENV_PARTS = (
    *("bin", "etc", "include", "lib", "lib64", "libexec", "man", "share", "src"),
    *("Include", "Lib", "Scripts", "pyvenv.cfg", ".gitignore", ".lock", "CACHEDIR.TAG"),
)


def with_copies(pattern: str) -> list[str]:
    """The pattern, and the names that programs give to their copies of such a file."""
    folder, slash, name = pattern.rpartition("/")
    copies = [copy.format(name) for copy in _EDITOR_COPIES.split()]
    if name.endswith("*"):
        copies = [copy for copy in copies if not copy.startswith(name)]
    elif not folder and not {"*", "?"} & set(name):
        stem, _, extension = name.rpartition(".")
        copies += [name + mark for mark in _COPY_MARKS]
        copies += [f"{stem}{mark}.{extension}" for mark in _COPY_MARKS if stem]
    return [pattern, *(folder + slash + copy for copy in copies)]
