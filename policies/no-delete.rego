# Nothing that exists can be lost: not by deleting it, moving it, moving another file over it or
# emptying it.
#
# Creating a file and emptying one are both writeFile, so a new file is made in one of two ways:
# by appending (`>>`), or as a draft named *.tmp that is then renamed to a name that is still free.
package mcp.filesystem

# With true, every name still stays, but files can be created, edited and emptied as usual.
allow_edits := false

default allow := false

is_draft(path) if endswith(path, ".tmp")

writable(path) if is_draft(path)

writable(_) if allow_edits

allow if input.operation in {"stat", "readdir", "readlink", "readFile", "appendFile", "mkdir", "symlink"}

allow if {
	input.operation == "writeFile"
	writable(input.path)
}

allow if {
	input.operation == "copyFile"
	writable(input.destination)
}

# A rename that replaces a file also needs writeFile on that file.
allow if {
	input.operation in {"rm", "rename"}
	is_draft(input.path)
}
