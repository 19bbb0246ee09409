"""A conversation as a pair: the messages before its last answer, as JSON, and that answer.

The source is then a string like any other. A user's message on its own stays plain text.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from ..errors import InputError

Messages = list[dict[str, str]]  # each has a "role" and a "content"

_KEYS = ["messages"], ["conversations"], ["conversation"], ["prompt", "completion"], ["prompt"]
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}


def as_pair(record: Any) -> Any:
    """A record that holds messages gains a "source" and a "target". Any other stays as it is."""
    fields = record if isinstance(record, Mapping) else {"messages": record}
    for keys in _KEYS:
        if all(are_messages(fields.get(key)) for key in keys):
            messages = [_message(given) for key in keys for given in fields[key]]
            answer = messages.pop()["content"] if messages[-1]["role"] == "assistant" else ""
            pair = {"source": _source(messages), "target": answer}
            return pair | {key: fields[key] for key in fields if key not in (*keys, *pair)}
    return record


def are_messages(value: Any) -> bool:
    """Whether it is a list of messages in OpenAI's or ShareGPT's form. pandas gives an array."""
    is_list = isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1
    first = next(iter(value), None) if is_list else None
    return isinstance(first, Mapping) and ("role" in first or {"from", "value"} <= first.keys())


def _message(given: Any) -> dict[str, str]:
    with suppress(AttributeError, KeyError, TypeError):
        role = given.get("role") or _SHAREGPT_ROLES.get(given["from"], given["from"])
        content = given.get("content", given.get("value"))
        if not isinstance(content, str):
            content = "".join(part["text"] for part in content)
        if isinstance(role, str) and not given.get("tool_calls"):
            return {"role": role, "content": content.replace("\r\n", "\n").strip()}
    raise InputError(f"a message must be a role and its text, but got {str(given)[:200]}")


def _source(messages: Messages) -> str:
    if [message["role"] for message in messages] in ([], ["user"]):
        return "".join(message["content"] for message in messages)
    return json.dumps(messages, ensure_ascii=False)


def messages_of(source: str) -> Messages:
    if source.startswith('[{"role":'):
        with suppress(ValueError, RecursionError):
            return list(map(_message, json.loads(source)))
    return [{"role": "user", "content": source.strip()}]


def turns(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """A pair for each of the assistant's turns, with all that was said before it as the source."""
    found = []
    for source, target in pairs:
        messages = messages_of(source)
        for i, message in enumerate(messages):
            if i and message["role"] == "assistant" and message["content"]:
                found.append((_source(messages[:i]), message["content"]))
        found.append((source, target))
    return found
