"""What went through a mount, kept so that it can be shown and undone.

Writing: recorder, writers, images and results, in the format of log, into a folder of runs.
Reading: history replays a log; changes, summary and patch describe it; plan and restore undo it.
"""
