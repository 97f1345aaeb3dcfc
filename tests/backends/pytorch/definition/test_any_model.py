import json
import runpy
import sys

import pytest
from definitions import DENSE, EXPERTS, LATENT, MULTIMODAL, STATE_SPACE, defined, needs_transformers, parameters
from references import ROOT

import trtllm_lens
from trtllm_lens.cli.main import trtllm_lens as main
from trtllm_lens.debug.comparing.painting import overlay
from trtllm_lens.render.compose import compose
from trtllm_lens.render.picture import draw

pytestmark = needs_transformers

LABEL = "the model's definition under TensorRT-LLM's sharding, not its kernels"


def folder_of(model, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(json.dumps(model))
    return tmp_path / "model"


def release_serving(architecture, tmp_path):
    models = tmp_path / "source/tensorrt_llm/_torch/models"
    models.mkdir(parents=True)
    (models.parents[1] / "__init__.py").write_text("")
    (models.parents[1] / "version.py").write_text('__version__ = "1.1.0"')
    (models / "modeling_own.py").write_text(f'@register_auto_model("{architecture}")')
    return tmp_path / "source"


def messages(result):
    return " ".join(finding.message for finding in result.findings)


def test_a_serve_line_with_no_tensorrt_llm_draws_the_definition_and_says_so(tmp_path, capsys):
    out = tmp_path / "out"
    words = ["trtllm-serve", str(folder_of(EXPERTS, tmp_path)), "--tp_size", "2", "--quant_algo", "FP8"]
    assert main([*words, "--output_dir", str(out), "--verbose"]) == 0
    printed = "".join(capsys.readouterr())
    assert "serves Qwen2MoeForCausalLM" in printed and "Fusions are not checked" in printed
    assert LABEL in json.loads((out / "rank1.json").read_text())["source"]
    assert "not its kernels" in (out / "rank1.svg").read_text()
    assert trtllm_lens.check(out).memory[1].weights_bytes == trtllm_lens.check(out).memory[0].weights_bytes > 0
    assert not any(fusion.checked or fusion.count for fusion in trtllm_lens.fusions(out).networks[0].fusions)


def test_a_hugging_face_model_is_judged_for_pytorch_unless_a_setting_says_otherwise():
    result = trtllm_lens.check(LATENT, tp_size=2)
    assert LABEL in result.source and result.backend == "pytorch"
    for flags in ({"backend": "tensorrt"}, {"gemm_plugin": "auto"}, {"frontend": "embedded"}):
        with pytest.raises(trtllm_lens.InputError, match="never had"):
            trtllm_lens.check(LATENT, **flags)


def test_a_release_that_does_not_know_the_model_gives_way(tmp_path):
    result = trtllm_lens.check(DENSE, backend="pytorch", trtllm_source=release_serving("Other", tmp_path))
    assert LABEL in result.source and "1.1.0 does not serve LlamaForCausalLM" in messages(result)


def test_without_the_extra_the_message_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(trtllm_lens.InputError, match=r'needs transformers\. Run pip install "\.\[pytorch\]"'):
        trtllm_lens.check(LATENT)


def test_a_multimodal_model_gives_its_text_model_and_names_the_rest():
    assert not any("vision" in path for path in parameters(defined(MULTIMODAL)))
    assert any("vision" in line for line in trtllm_lens.check(MULTIMODAL, frontend="transformers").not_checked)


def test_an_unknown_model_type_takes_its_architecture_and_never_its_repositorys_code(tmp_path):
    folder = folder_of(LATENT | {"model_type": "ours", "auto_map": {"AutoConfig": "ours.Config"}}, tmp_path)
    (folder / "ours.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert parameters(defined(folder, trust_remote_code=True)) == parameters(defined(LATENT))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("model", "flags", "words"),
    [
        ({"model_type": "ours", "architectures": ["OursForCausalLM"]}, {}, r"transformers \d+\.\d+.* defines neither"),
        (DENSE | {"hidden_size": "wide"}, {}, "hidden_size"),
        (DENSE | {"num_hidden_layers": 10**7}, {}, "num_hidden_layers"),
        ({"model_type": "bloom", "n_layer": 2}, {}, "writes its attention out"),
        (DENSE, {"quant_algo": "FP7"}, "--quant_algo is FP7"),
    ],
)
def test_what_cannot_be_drawn_is_refused_by_name(model, flags, words):
    with pytest.raises(trtllm_lens.InputError, match=words):
        defined(model, **flags)


def titles(view):
    return [node.lines[0].text for node in view.nodes]


def test_a_part_is_one_card_that_opens_to_its_operators():
    network = defined(LATENT, tp_size=2)
    parts = {path.removeprefix("model.layers.1."): part for path, part in network.parts.items() if ".1." in path}
    assert parts == {
        **dict.fromkeys(("input_layernorm", "post_attention_layernorm"), "norm"),
        **dict.fromkeys(("self_attn.q_a_layernorm", "self_attn.kv_a_layernorm"), "norm"),
        "self_attn": "latent attention",
        "self_attn.rope": "RoPE",
        "mlp.gate": "router",
        "mlp.experts": "experts",
        "mlp.shared_experts": "gated MLP",
    }
    assert "self_attn" in titles(compose(network)) and "o_proj" not in titles(compose(network))
    assert {"o_proj", "rope", "latent attention"} <= set(titles(compose(network, focus="model.layers.1.self_attn")))
    assert "rsqrt" in titles(compose(network, focus="model.layers.1.input_layernorm"))


def test_a_comparison_is_painted_on_the_modules_that_were_traced(tmp_path):
    import torch
    import transformers

    from trtllm_lens import debug

    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig.from_dict(DENSE | {"dtype": "float32"})).eval()
    for name in ("good", "bad"):
        with debug.debug_mode(model, str(tmp_path / name)), torch.no_grad():
            model(torch.arange(1, 9)[None])
        model.model.layers[2].mlp.up_proj.weight.data *= 2
    network = defined(DENSE)
    marks = overlay(debug.compare(tmp_path / "good", tmp_path / "bad"), network)
    assert (
        marks.apart == {"model.layers.2.mlp.up_proj"} and marks.modules["model.layers.0.self_attn"].note == "no error"
    )
    assert "the traces part here" in draw(network, overlay=marks).svg


def test_the_gallery_has_its_pictures_and_its_hybrid_passes_the_checks(tmp_path, monkeypatch):
    entries = runpy.run_path(str(ROOT / "examples/redraw_gallery.py"))["entries"]("trtllm-lens trtllm-serve")
    assert len(entries) >= 4 and all(picture.exists() for picture in entries)
    monkeypatch.chdir(ROOT)
    [flags] = [flags for picture, flags in entries.items() if picture.stem == "qwen3-next-80b"]
    assert main(["check", *flags, "--strict"]) == 0


def test_a_hybrid_with_no_pattern_still_has_a_short_overview():
    attending = [1, 3, 6, 10, 15, 21, 22, 25, 29, 34, 36, 37, 41, 44, 46, 51, 52, 55, 59, 61, 66, 69, 70]
    view = compose(defined(STATE_SPACE | {"num_hidden_layers": 72, "attn_layer_indices": attending}, tp_size=2))
    assert len(view.nodes) <= 45 and any("in turn the same as" in line.text for x in view.nodes for line in x.lines)


def test_a_multimodal_models_encoders_are_a_part_of_the_memory_of_their_own():
    def parts(**options):
        [memory] = trtllm_lens.check(MULTIMODAL, config=options).memory
        return memory.weights_bytes, {part.name: part.bytes for part in memory.buffers}.get("encoders' weights")

    (weights, encoders), (text_alone, no_encoders) = parts(), parts(disable_mm_encoder=True)
    assert weights == text_alone and encoders > 0 and no_encoders is None
