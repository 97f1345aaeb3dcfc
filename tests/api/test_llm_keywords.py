import dataclasses
import enum
import pickle
from types import SimpleNamespace

import pytest
from definitions import DENSE, LATENT, needs_transformers

import trtllm_lens

pytestmark = needs_transformers


class Policy(enum.Enum):
    MAX_UTILIZATION = 0


@dataclasses.dataclass
class Graphs:
    max_batch_size: int = 0
    enable_padding: bool = False


def pydantic_like(defaults, **given):
    return SimpleNamespace(model_fields_set=set(given), **defaults, **given)


def stated(result):
    return result.ranks[0].review.deployment.stated


def test_keywords_say_what_the_yaml_file_would():
    keywords = {"enable_attention_dp": True, "kv_cache_config": {"dtype": "fp8"}, "cuda_graph_config": None}
    keywords |= {"tensor_parallel_size": 2, "moe_expert_parallel_size": 2, "dtype": "auto", "trust_remote_code": True}
    result = trtllm_lens.check(model=LATENT, gpu="H100", release="1.3.0rc3", **keywords)
    written = trtllm_lens.check(LATENT, gpu="H100", release="1.3.0rc3", config=keywords)
    assert result.ok and result.memory == written.memory and stated(result) == stated(written)


def test_a_config_object_gives_what_its_user_has_set():
    result = trtllm_lens.check(
        LATENT | {"num_nextn_predict_layers": 1},
        kv_cache_config=pydantic_like({"option_of_another_release": 1}, free_gpu_memory_fraction=0.5),
        speculative_config=pydantic_like({"decoding_type": "MTP"}, max_draft_len=2),
        scheduler_config={"capacity_scheduler_policy": Policy.MAX_UTILIZATION},
        cuda_graph_config=Graphs(max_batch_size=8),
    )
    assert stated(result) == {
        "kv_cache_config": {"free_gpu_memory_fraction": 0.5},
        "speculative_config": {"decoding_type": "MTP", "max_draft_len": 2},
        "scheduler_config": {"capacity_scheduler_policy": "MAX_UTILIZATION"},
        "cuda_graph_config": {"max_batch_size": 8},
    }


def test_a_keyword_is_laid_over_the_files_group():
    config = {"kv_cache_config": {"dtype": "fp8", "tokens_per_block": 64}}
    result = trtllm_lens.check(DENSE, config=config, kv_cache_config={"tokens_per_block": 128})
    assert stated(result)["kv_cache_config"] == {"dtype": "fp8", "tokens_per_block": 128}


def test_a_bad_keyword_is_named():
    with pytest.raises(trtllm_lens.InputError, match=r"keywords: kv_cache_config\.tokens_per_block"):
        trtllm_lens.check(DENSE, kv_cache_config={"tokens_per_block": "many"})


def test_a_notebook_shows_the_report_and_the_picture_with_the_users_text_as_text(tmp_path):
    draft = {"decoding_type": "Eagle3", "max_draft_len": 1, "speculative_model": str(tmp_path / "<script>")}
    checked = pickle.loads(pickle.dumps(trtllm_lens.check(DENSE, gpu="H100", speculative_config=draft)))
    served = trtllm_lens.dry_serve(DENSE, tmp_path / "out", gpu="H100", speculative_config=draft)
    for result in (checked, served, trtllm_lens.check(tmp_path / "out", gpu="H100")):
        html = result._repr_html_()
        assert "Fits the memory of H100" in html and "data:image/svg+xml;base64," in html
        assert "&lt;script&gt;" in html and "<script" not in html and len(repr(result)) < 120


def test_a_notebook_shows_a_failed_check_and_a_diff():
    html = trtllm_lens.check(DENSE, tp_size=3)._repr_html_()
    assert "do not divide" in html and "<img" not in html
    html = trtllm_lens.diff(DENSE, to_tp_size=2)._repr_html_()
    assert "tensor_parallel_size" in html and "<img" in html


def test_a_notebook_shows_a_plan_and_the_fusions_of_a_model_that_is_named_by_keyword():
    keywords = {"model": DENSE, "gpu": "H100", "tensor_parallel_size": 2}
    plan = trtllm_lens.plan(**keywords, kv_cache_config={"dtype": "fp8"}, input_len=100, output_len=10, concurrency=4)
    assert "~first token" in plan._repr_html_() and plan.best.command in plan._repr_html_() and len(repr(plan)) < 120
    assert "all-reduce" in trtllm_lens.fusions(**keywords)._repr_html_()


@pytest.mark.parametrize("beside", [{}, {"enable_attention_dp": True}])
def test_a_mistyped_keyword_gets_its_spelling(beside):
    with pytest.raises(trtllm_lens.InputError, match=r"Did you mean kv_cache_config\?"):
        trtllm_lens.check(DENSE, kv_cache_confg={}, **beside)
