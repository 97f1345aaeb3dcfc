"""The parts of the front end that run without TensorRT-LLM's source."""

import json

import pytest

from trtllm_lens.backends.pytorch.upstream.failures import explain_failure
from trtllm_lens.errors import BuildError, Unsupported
from trtllm_lens.headless.installation import Installation
from trtllm_lens.releases import release_of

pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from trtllm_lens.backends.pytorch.upstream.headless.compiled_ops import read_schemas  # noqa: E402
from trtllm_lens.backends.pytorch.upstream.headless.transformers_bridge import load_config  # noqa: E402

SCHEMA = "scale(Tensor x, int by=2) -> Tensor"
SHARDING = """
def split(heads, tp_size):
    assert heads % tp_size == 0
    return heads.missing
"""


def written(path, content):
    path.parent.mkdir(parents=True)
    path.write_bytes(content.encode())
    return path


def test_schemas_are_read_from_the_source(tmp_path):
    text = 'TORCH_LIBRARY_FRAGMENT(trtllm, m) { m.def(\n"scale(Tensor x, " // why\n "int by=2) -> Tensor"); }'
    written(tmp_path / "cpp/tensorrt_llm/thop/scaleOp.cpp", text)
    assert read_schemas(tmp_path) == [("trtllm", SCHEMA)]


def test_schemas_are_read_from_a_wheels_library(tmp_path):
    written(tmp_path / "tensorrt_llm/libs/libth_common.so", f"\x7fELF\0a sentence (with) -> arrows\0{SCHEMA}\0")
    assert {schema for _, schema in read_schemas(tmp_path)} == {SCHEMA}


def test_a_folder_that_declares_no_operator_is_refused(tmp_path):
    with pytest.raises(Unsupported, match="a whole checkout or an unpacked wheel"):
        read_schemas(tmp_path)


def explained(root, *arguments):
    names = {}
    exec(compile(SHARDING, str(written(root / "tensorrt_llm/shards.py", SHARDING)), "exec"), names)
    with pytest.raises((AssertionError, AttributeError)) as caught:
        names["split"](*arguments)
    return explain_failure(caught.value, Installation(root, release_of("1.3.0rc3"), True), "model.attention")


def test_a_bare_assertion_is_told_with_its_place_and_its_numbers(tmp_path):
    error = explained(tmp_path, 32, 3)
    assert isinstance(error, BuildError) and error.module == "model.attention"
    assert "tensorrt_llm/shards.py:3" in error.problem
    assert "`heads % tp_size == 0` does not hold. Here heads is 32, tp_size is 3." in error.problem


def test_an_accident_is_not_called_a_fault_of_the_deployment(tmp_path):
    error = explained(tmp_path, 32, 4)
    assert isinstance(error, Unsupported) and "tensorrt_llm/shards.py:4" in str(error)


def loaded(folder, **fields):
    (folder / "config.json").write_text(json.dumps(fields))
    return load_config(transformers.AutoConfig.from_pretrained, str(folder))


@pytest.mark.parametrize(
    ("fields", "base"),
    [
        ({"model_type": "llama"}, 10000.0),
        ({"model_type": "mixtral"}, 1000000.0),
        ({"model_type": "llama", "rope_theta": 500000.0}, 500000.0),
        ({"model_type": "qwen3", "rope_theta": 1e6, "rope_scaling": {"type": "linear", "factor": 4.0}}, 1e6),
    ],
)
def test_rope_is_read_as_transformers_4_reads_it(tmp_path, fields, base):
    config = loaded(tmp_path, **fields)
    assert config.rope_theta == base
    scaling = getattr(config, "rope_scaling", None)
    assert (scaling or {}).get("factor") == fields.get("rope_scaling", {}).get("factor")
    assert (scaling is None) == ("rope_scaling" not in fields)
    assert getattr(config, "rope_parameters", None) is None


def test_a_config_class_of_the_repository_is_never_run(tmp_path):
    (tmp_path / "theirs.py").write_text("raise SystemExit")
    with pytest.raises(Unsupported, match="model type home-made"):
        loaded(tmp_path, model_type="home-made", auto_map={"AutoConfig": "theirs.Config"})
