import ast
import os
import re
from pathlib import Path

import pytest

from trtllm_lens.backends.pytorch.flags import SERVE_FLAGS, has_flag
from trtllm_lens.backends.pytorch.line import read_line
from trtllm_lens.backends.pytorch.options import read_options
from trtllm_lens.backends.pytorch.releases import release_at
from trtllm_lens.errors import InputError, NotFound


@pytest.fixture
def read(tmp_path):
    def read(text, **flags):
        (tmp_path / "a.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_line({"config": tmp_path / "a.yaml", "release": "1.3.0rc3", **flags})

    return read


def test_the_defaults_are_those_of_trtllm_serve():
    options = read_options(read_line({}).options, "")
    limits = options.limits(4096, 0)
    assert (limits.max_batch_size, limits.max_num_tokens, options.cache.fraction) == (2048, 8192, 0.9)
    assert options.kv_cache_config.enable_block_reuse and not options.enable_chunked_prefill
    assert options.parallelism(8).expert_split == (1, 1)


def test_the_file_wins_over_a_flag_and_says_so(read):
    line = read("tensor_parallel_size: 4\nmax_batch_size: 8", tp_size=2, max_batch_size=8, max_seq_len=99)
    assert line.options == {"tensor_parallel_size": 4, "max_batch_size": 8, "max_seq_len": 99}
    [note] = line.notes
    assert (
        note.is_warning and "--tp_size 2 is overridden" in note.message and "tensor_parallel_size to 4" in note.message
    )


def test_the_cache_options_are_merged_key_by_key(read):
    line = read("kv_cache_config:\n  dtype: fp8", free_gpu_memory_fraction=0.5)
    assert line.options["kv_cache_config"] == {"dtype": "fp8", "free_gpu_memory_fraction": 0.5}
    assert line.in_file == ("kv_cache_config.dtype",)


def test_what_concerns_the_server_is_listed_and_reaches_no_front_end(read):
    line = read("custom_tokenizer: my.module.Class\nstream_interval: 4", port=0, host="h", cluster_size=2)
    assert line.options == {} and line.others == {"release": "1.3.0rc3"}
    listed, dropped = line.notes
    assert listed.message.startswith("--port, --host, custom_tokenizer and stream_interval have no effect")
    assert not listed.is_warning and dropped.is_warning and "--cluster_size" in dropped.message


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("use_cuda_graph: true", "cuda_graph_config: {}"),
        ("kv_cache_dtype: fp8", "Use kv_cache_config.dtype"),
        ("cuda_graph_config:\n  padding_enabled: true", "Use cuda_graph_config.enable_padding"),
        ("pytorch_backend_config:\n  moe_backend: TRTLLM", "top level.\n.*Use moe_config.backend"),
        ("enable_attention_db: true", "Did you mean enable_attention_dp?"),
        ("kv_cache_config:\n  enable_block_resue: false", "Did you mean kv_cache_config.enable_block_reuse"),
        ("enable_block_reuse: false", "indented under kv_cache_config"),
        ("moe_config:\n  enable_attention_dp: true", "Did you mean enable_attention_dp?"),
        ("tp_size: 2", "Use tensor_parallel_size"),
        ("zzz: 1", "zzz is not an option of TensorRT-LLM 1.3.0rc3. Remove it"),
        ("moe_config:\nmax_seq_len: 4", "moe_config is empty"),
        ("moe_config: TRTLLM", "moe_config holds no keys"),
        ("moe_config:\n  backend: trtllm", "moe_config.backend is .* one of AUTO, CUTLASS"),
        ("kv_cache_config:\n  free_gpu_memory_fraction: 90", "above 0 and below 1"),
        ("kv_cache_config:\n  max_attention_window: 128", "max_attention_window is 128"),
        ("max_batch_size: many", "max_batch_size is .many"),
        ("max_batch_size: .inf", "max_batch_size is too large"),
        ("moe_config:\n  backend:", "moe_config.backend is missing"),
        ("a:\xa01\nb: 2", "no-break spaces"),
        ("# nothing", "holds no options"),
        ("max_batch_size:8", "holds no mapping"),
        ("a:\n\tb: 1", "line 2, column 1.*Indent with spaces"),
        ("a: 1\n---\nb: 2", "single document"),
        ("a: 2026-13-45", "cannot read"),
        (b"a: \xff\xfd", "not UTF-8"),
        ("a: !!python/name:os.getcwd ''", "could not determine a constructor"),
        ("a: &a [*a]", "more than 20 levels"),
        ("a: " + "[\n" * 3000 + "]" * 3000, "more than 20 levels"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "over 200,000 values",
        ),
        ("#" * (1 << 21), "over the limit of 1 MiB"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_bad_file_is_named_with_its_fix(read, text, named):
    with pytest.raises(InputError, match=f"a.yaml.*{named}"):
        read(text)


def test_a_missing_file_is_not_found(tmp_path):
    with pytest.raises(NotFound):
        read_line({"extra_llm_api_options": tmp_path / "gone.yaml"})


def test_a_bad_flag_is_blamed_and_not_the_file(read):
    with pytest.raises(InputError, match=r"^--tp_size is 0"):
        read("max_batch_size: 8", tensor_parallel_size=0)


def test_a_key_or_a_value_that_the_users_release_has_is_left_to_it(tmp_path):
    package = tmp_path / "tensorrt_llm"
    (package / "llmapi").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "version.py").write_text('__version__ = "1.3.0rc3"')
    fields = "class A:\n    use_cuda_graph: bool\n    backend: Literal['OURS']\n    transfer: Literal['NIXL']"
    (package / "llmapi/llm_args.py").write_text(fields)
    options = {"use_cuda_graph": True, "moe_config": {"backend": "OURS"}}
    line = read_line({"config": options, "trtllm_source": tmp_path})
    assert line.options == options and not line.notes
    for value in ("THEIRS", "NIXL"):  # The latter is in the file, but as another option's.
        with pytest.raises(InputError, match=f"{value} is not a value"):
            read_line({"config": {"moe_config": {"backend": value}}, "trtllm_source": tmp_path})
    (package / "version.py").write_text('__version__ = "0.17.0"')
    with pytest.raises(InputError, match=r"0\.17\.0 in .* is older than the PyTorch back end"):
        read_line({"trtllm_source": tmp_path})


@pytest.mark.parametrize(("typed", "written"), [("tensorrt", "pytorch"), ("pytorch", "trt")])
def test_a_file_that_names_the_other_back_end_is_refused(typed, written):
    assert read_line({"backend": typed, "config": {"backend": typed}}).options == {"backend": typed}
    with pytest.raises(InputError, match=f"--backend is {typed}, and config sets it to {written}"):
        read_line({"backend": typed, "config": {"backend": written}})


@pytest.mark.parametrize(("named", "read_by"), [("1.0", "1.0"), ("0.17.0.dev", "1.3.0rc3"), (None, "1.3.0rc3")])
def test_a_line_for_an_engine_is_read_by_its_own_release(named, read_by):
    assert read_line({"backend": "tensorrt", "release": named}).release.version == read_by


def test_a_switch_that_python_turns_off_wins_over_the_file():
    line = read_line({"config": {"enable_attention_dp": True}, "enable_attention_dp": False, "release": "1.2"})
    assert line.options == {"enable_attention_dp": False}


def test_a_dotted_key_is_told_to_be_indented():
    with pytest.raises(InputError, match="Write dtype, indented under kv_cache_config"):
        read_line({"config": {"kv_cache_config.dtype": "fp8"}})


def test_aliases_windows_line_ends_and_a_byte_order_mark_are_read(read):
    line = read("\ufeffmax_batch_size: &n 16\r\ncuda_graph_config:\r\n  max_batch_size: *n\r\n")
    assert line.options == {"max_batch_size": 16, "cuda_graph_config": {"max_batch_size": 16}} and not line.notes


def test_a_key_that_stands_twice_is_a_warning(read):
    line = read("max_batch_size: 1\nmax_batch_size: 2")
    assert line.options == {"max_batch_size": 2} and "again on line 2" in line.notes[0].message


def test_every_flag_and_benchmarked_file_of_the_release_is_taken():
    root = Path(os.environ.get("TRTLLM_SOURCE", "-"))
    command = root / "tensorrt_llm/commands/serve.py"
    if not (command.is_file() and (root / "examples/configs").is_dir()):
        pytest.skip("TRTLLM_SOURCE is not a checkout with the PyTorch back end")
    serve = next(node for node in ast.parse(command.read_text()).body if getattr(node, "name", "") == "serve")
    theirs = set(re.findall(r"'--(\w+)'", " ".join(map(ast.unparse, serve.decorator_list))))
    ours = [flag for flag in SERVE_FLAGS if has_flag(release_at("1.3.0rc3"), flag.name)]
    assert theirs == {name for flag in ours for name in (flag.name, flag.alias) if name} | {"backend", "log_level"}
    files = [path for path in (root / "examples/configs/database").rglob("*.yaml") if path.stem != "lookup"]
    assert len([read_line({"config": path, "release": "1.3.0rc3"}) for path in files]) > 10
