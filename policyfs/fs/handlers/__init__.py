"""The FUSE requests. Each handler names the request, asks the gate, and makes one change."""
