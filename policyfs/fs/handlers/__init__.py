"""The FUSE requests, as plain functions over one context.

Each names the request, asks the gate, and hands the permit to the store.
"""
