"""Talking to the kernel: requests in, answers and notifications out."""
