# Files named *.log can be read, started and added to (`>>`), but never rewritten, emptied, moved or
# deleted, nor can the folders that hold them. All other files are left alone.
package mcp.filesystem

default allow := false

is_log(path) if endswith(lower(path), ".log")

allow if input.operation in {"stat", "readdir", "readlink", "readFile", "appendFile"}

allow if {
	not is_log(input.path)
	not lands_on_log
}

# A copy takes nothing from a log. A hard link is refused all the same: it also needs writeFile.
allow if {
	input.operation == "copyFile"
	not lands_on_log
}

lands_on_log if {
	input.operation in {"rename", "copyFile"}
	is_log(input.destination)
}
