"""A YAML file of options as plain data, with limits on its size and on what its aliases may grow to."""

from __future__ import annotations

import math
from typing import Any

from trtllm_lens.errors import InputError
from trtllm_lens.files import StrPath, read_bytes
from trtllm_lens.spec.notes import Note

# An expert load balancer's table, the largest thing that such a file holds, has some 20,000 numbers.
MAX_BYTES = 1 << 20
MAX_VALUES = 200_000
MAX_DEPTH = 20


def read_yaml(path: StrPath, may_be_empty: bool = False) -> tuple[dict[str, Any], list[Note]]:
    """The file's one mapping, and what there is to say of how it is written."""
    value, notes = _load(read_bytes(path, MAX_BYTES), str(path))
    if value is None and not may_be_empty:
        raise InputError(f"{path} holds no options, and trtllm-serve stops on such a file. Write {{}} in it.")
    if not isinstance(value, dict | None):
        raise InputError(f"{path} holds no mapping. Write one `key: value` on each line, with a space after the colon.")
    return plain_options(value or {}, str(path)), notes


def read_yaml_value(text: str, origin: str) -> Any:
    """One value, as it would stand in such a file."""
    return plain_options(_load(text.encode(errors="backslashreplace"), origin)[0], origin)


def _load(data: bytes, path: str) -> tuple[Any, list[Note]]:
    import yaml

    try:
        loader = yaml.SafeLoader(data.decode())  # UTF-8, as trtllm-serve reads it.
        root = loader.get_single_node()
        notes = _inspect(root, path) if root else []
        value = loader.construct_document(root) if root else None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        where = f" (line {mark.line + 1}, column {mark.column + 1})" if mark else ""
        problem = " ".join(filter(None, (error.context, error.problem)))[:200]
        fix = "Indent with spaces." if "\\t" in problem else "Write plain keys and values, in one document."
        fix = "Replace its no-break spaces with plain ones." if "\xa0".encode() in data else fix
        raise InputError(f"{path} is not valid YAML: {problem}{where}. {fix}") from None
    except (UnicodeDecodeError, yaml.YAMLError):
        raise InputError(f"{path} is not UTF-8 text, or holds a control character. Save it as UTF-8.") from None
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"{path} nests more than {MAX_DEPTH} levels deep. Check that it is the right file.") from None
    except (ValueError, AttributeError, KeyError, OverflowError) as error:  # Such as a date that does not exist.
        raise InputError(f"{path} holds a value that YAML cannot read ({str(error)[:80]}). Put it in quotes.") from None
    return value, notes


def _inspect(root: Any, path: str) -> list[Note]:
    """Walk the document as its aliases would unfold it, before anything is built from it."""
    notes, waiting, count = [], [(root, 1)], 0
    while waiting:
        node, depth = waiting.pop()
        children = [] if node.id == "scalar" else node.value
        if node.id == "mapping":
            seen = set()
            for key in (key for key, _ in children if key.id == "scalar" and key.value != "<<"):
                if key.value in seen:
                    message = (
                        f"{path} sets {key.value[:60]} again on line {key.start_mark.line + 1}. The last one wins."
                    )
                    notes.append(Note(key.value, "caution", message))
                seen.add(key.value)
            children = [child for pair in children for child in pair]
        count += len(children)
        if depth > MAX_DEPTH or count > MAX_VALUES:
            problem = f"over {MAX_VALUES:,} values" if count > MAX_VALUES else f"more than {MAX_DEPTH} levels"
            raise InputError(f"{path} holds {problem}, with its aliases written out. Check that it is the right file.")
        waiting += [(child, depth + 1) for child in children]
    return list(dict.fromkeys(notes))


def plain_options(value: Any, origin: str, key: str = "", depth: int = 0) -> Any:
    """A copy that JSON can hold. Dates become text, and sets lists."""
    if depth > MAX_DEPTH:
        raise InputError(f"{origin} nests more than {MAX_DEPTH} levels deep. Check it.")
    if isinstance(value, dict):
        names = {name: plain_options(str(name), origin) for name in value}
        return {
            text: plain_options(value[name], origin, f"{key}.{text}".lstrip("."), depth + 1)
            for name, text in names.items()
        }
    if isinstance(value, list | tuple | set):
        return [plain_options(entry, origin, key, depth + 1) for entry in value]
    if isinstance(value, int | float) and not (abs(value) < 2**63 and math.isfinite(value)):
        raise InputError(f"{origin}: {key[:80]} is too large, or is no number. Set it to an ordinary one.")
    if value is None or isinstance(value, int | float):
        return value
    return str(value).encode(errors="backslashreplace").decode()
