"""What we know of coding agents. Any other command runs too, without these favours."""

import os
from collections.abc import Sequence
from typing import NamedTuple


class Agent(NamedTuple):
    program: str
    package: str  # on npm
    keys: tuple[str, ...]  # the variables from which it takes its provider's key
    hosts: tuple[str, ...]  # where it logs in and reaches its model


_ANTHROPIC, _OPENAI = "api.anthropic.com", "api.openai.com"
_GOOGLE = "generativelanguage.googleapis.com"

AGENTS = (
    Agent(
        "claude",
        "@anthropic-ai/claude-code",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
        (_ANTHROPIC, "claude.ai", "platform.claude.com"),
    ),
    Agent(
        "codex",
        "@openai/codex",
        ("OPENAI_API_KEY", "CODEX_API_KEY"),
        (_OPENAI, "auth.openai.com", "chatgpt.com"),
    ),
    Agent(
        "gemini",
        "@google/gemini-cli",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        (_GOOGLE, "cloudcode-pa.googleapis.com", "oauth2.googleapis.com", "www.googleapis.com"),
    ),
    Agent(  # it has no one provider, and offers each whose key it finds
        "opencode",
        "opencode-ai",
        (
            *("OPENCODE_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY"),
            *("GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"),
        ),
        ("opencode.ai", "models.opencode.ai", "openrouter.ai", _ANTHROPIC, _OPENAI, _GOOGLE),
    ),
)


def agent_of(command: Sequence[str]) -> Agent | None:
    """For `claude ...`, `/path/to/claude ...` or `npx -y @anthropic-ai/claude-code@latest ...`."""
    program = os.path.basename(command[0])
    if program not in ("npx", "bunx", "pnpx"):
        return next((agent for agent in AGENTS if agent.program == program), None)
    wanted = next((word for word in command[1:] if not word.startswith("-")), "")
    return next((agent for agent in AGENTS if f"{wanted}@".startswith(f"{agent.package}@")), None)
