"""How much one call may take. docs/mcp.md lists these."""

MIB = 1 << 20

CONTENT_BYTES = 16 * MIB  # read, written or edited in one call
MESSAGE_BYTES = 64 * MIB  # one request, in which JSON's escapes make content longer
MESSAGE_VALUES = 100_000  # JSON values in one request
EDIT_LINES = 250_000  # in all oldText and newText of one call
PATH_CHARACTERS = 4096
NAME_BYTES = 255
PATTERN_CHARACTERS = 4096
LIST_ITEMS = 1000  # paths, edits or patterns in one argument

RESULT_ENTRIES = 100_000
DEPTH = 200
SECONDS = 20  # for a walk or a search; most clients give up after 60

GREP_MATCHES = 10_000
GREP_LINE_CHARACTERS = 500

CONCURRENT_CALLS = 64
HTTP_MOUNTS = 32
STDIO_MOUNTS = 4
