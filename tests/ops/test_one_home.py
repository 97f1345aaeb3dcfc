"""Operators are named, and releases compared, only where they are described or where networks are defined."""

import ast
import re
from pathlib import Path

import pytest

import trtllm_lens
from trtllm_lens.ops import OPERATORS, Dialect

PACKAGE = Path(trtllm_lens.__file__).parent
HOMES = ("ops/", "releases/", "backends/pytorch/releases/", "backends/tensorrt/embedded/")
# ONNX has an operator that is called as a plugin is.
NAMESAKES = {("onnx_models/weights.py", "Identity")}

PLUGINS = {name for name, operator in OPERATORS.items() if operator.dialect is Dialect.PLUGIN}
LAYER_TYPES = {name for name, operator in OPERATORS.items() if operator.dialect is Dialect.TENSORRT}
# A name such as Send or LRU is also a word, so it counts only as a whole string or as an alternative of a pattern.
COMPOUND = re.compile(rf"\b({'|'.join(name for name in PLUGINS if re.search('[a-z0-9][A-Z]|[A-Z]{2}[a-z]', name))})\b")
VERSION = re.compile(r"v?[01]\.\d+[\w.]*")


def sources(suffix):
    found = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob(f"*{suffix}")}
    return {name: path.read_text() for name, path in found.items() if not name.startswith(HOMES)}


def strings(tree):
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    constants = [node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docstrings]
    return [node.value for node in constants if isinstance(node.value, str)]


def quoted_plugins(texts):
    return {name for text in texts for name in (*PLUGINS.intersection(text.split("|")), *COMPOUND.findall(text))}


def is_release_number(node):
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        values = [getattr(item, "value", None) for item in node.elts]
        is_pair = len(values) in (2, 3) and all(type(value) is int for value in values)
        return (is_pair and values[0] == 0 and 9 <= values[1] <= 21) or any(map(is_release_number, node.elts))
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) and bool(VERSION.fullmatch(node.value))
    return bool(re.search(r"^Version\b|(?i:release)\w*(\(.*\))?\.(number|series|since|version)\b", ast.unparse(node)))


def release_comparisons(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            operands = [node.left, *node.comparators]
        else:
            operands = (
                node.args if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "startswith" else []
            )
        if any(map(is_release_number, operands)):
            yield ast.unparse(node)


@pytest.fixture(scope="module")
def trees():
    return {name: ast.parse(text) for name, text in sources(".py").items()}


def test_no_other_module_quotes_a_plugins_name(trees):
    texts = {name: strings(tree) for name, tree in trees.items()}
    texts |= {name: re.findall(r"[\"'`]([^\"'`\n]*)[\"'`]", text) for name, text in sources(".js").items()}
    assert {(name, plugin) for name, found in texts.items() for plugin in quoted_plugins(found)} <= NAMESAKES


def test_no_other_module_compares_a_release_number(trees):
    assert [(name, text) for name, tree in trees.items() for text in release_comparisons(tree)] == []


def test_no_analysis_quotes_a_layer_type(trees):
    analyses = {name: tree for name, tree in trees.items() if name.startswith("analysis/")}
    assert [(name, text) for name, tree in analyses.items() for text in strings(tree) if text in LAYER_TYPES] == []


@pytest.mark.parametrize(
    "line",
    [
        'layer.op == "Send"',
        're.compile("x|Gemm")',
        'f"{x} is no GPTAttention"',
        "found > (0, 17)",
        'version.startswith("0.17")',
        'release.number >= Version.parse("1.0")',
        'release_of(text).series in ("1.1", "1.2")',
    ],
)
def test_the_search_finds_what_it_looks_for(line):
    tree = ast.parse(f"x = {line}")
    assert quoted_plugins(strings(tree)) or list(release_comparisons(tree))
