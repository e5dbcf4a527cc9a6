"""Serves the page's files, and its questions as POST /api/NAME with JSON arguments.

The project is asked on the main thread, where a signal can stop a runaway lexer. HTTP has a thread
of its own, so that an undo's progress can be read while it runs.
"""

import asyncio
import json
import os
import queue
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NoReturn

import uvicorn
from pydantic import ValidationError, validate_call
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from policyfs.policy.levels import PolicyError
from policyfs.review.access import SIGN_IN, Access
from policyfs.review.project import Json, Project

_QUESTIONS = ("runs", "run", "changes", "diffs", "lines", "undo", "refused", "view")


def _json(value: object, status: int = 200) -> Response:
    """In ASCII, which carries the surrogates of a name that is not UTF-8."""
    return Response(json.dumps(value), status, media_type="application/json")


class Server:
    def __init__(self, project: Project, access: Access) -> None:
        self._questions = {name: validate_call(getattr(project, name)) for name in _QUESTIONS}
        self._asked: queue.SimpleQueue[tuple[Callable[[], Json], Future[Json]]]
        self._asked = queue.SimpleQueue()
        self._asked.put((project.runs, Future()))  # reads the journal while the browser starts
        page = StaticFiles(directory=os.path.join(os.path.dirname(__file__), "page"), html=True)
        endpoints: dict[str, Callable[[Request], Any]] = {
            SIGN_IN: lambda _: _json({"token": access.token}),
            "/api/progress": lambda _: _json({"text": project.progress}),
            "/api/{name}": self._answer,
        }
        routes = [Route(path, each, methods=["POST"]) for path, each in endpoints.items()]
        self._app = access.guard(Starlette(routes=[*routes, Mount("/", page)]))

    async def _answer(self, request: Request) -> Response:
        question, answer = self._questions.get(request.path_params["name"]), Future[Json]()
        if question is None:
            return _json({"error": "There is no such question."}, 404)
        try:
            arguments = dict(await request.json())
        except (ValueError, TypeError):
            return _json({"error": "The request is not a JSON object."}, 400)
        self._asked.put((lambda: question(**arguments), answer))
        try:
            return _json(await asyncio.wrap_future(answer))
        except ValidationError:
            return _json({"error": "The request's arguments are wrong."}, 400)
        except (PolicyError, OSError) as error:
            return _json({"error": str(error)}, 409)

    def serve(self, listener: socket.socket) -> NoReturn:
        config = uvicorn.Config(
            self._app, log_config=None, access_log=False, ws="none", lifespan="off"
        )
        threading.Thread(target=uvicorn.Server(config).run, args=[[listener]], daemon=True).start()
        while True:
            job, answer = self._asked.get()
            if answer.set_running_or_notify_cancel():
                try:
                    answer.set_result(job())
                except Exception as error:
                    answer.set_exception(error)
