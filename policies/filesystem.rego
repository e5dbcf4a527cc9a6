# Confines each session to its own folder: with the header session-id = S, to <workspace>/S/.
#
#   policyfs mount --rego filesystem.rego --mcp-header session-id=alice /data/workspace /tmp/view
package mcp.filesystem

# A real path: no symlink in it, and no trailing slash.
workspace := "/data/workspace"

default allow := false

allow if {
	inside(input.path)
	destination_allowed
}

# A session can make and list its folder, but not move or delete it.
allow if {
	input.path == home
	input.operation in {"stat", "readdir", "mkdir"}
}

# Undefined, which denies everything, unless the id is one plain name: "alice/docs" is not.
home := concat("/", [workspace, id]) if {
	id := input.mcp_headers["session-id"]
	is_string(id)
	regex.match(`^[A-Za-z0-9][A-Za-z0-9._@-]*$`, id)
}

# The slash keeps "alice" out of "alice2".
inside(path) if startswith(path, concat("", [home, "/"]))

destination_allowed if not input.destination

destination_allowed if inside(input.destination)

destination_allowed if {
	input.operation == "symlink"
	input.destination == home
}
