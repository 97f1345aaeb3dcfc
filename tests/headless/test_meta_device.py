import pytest

from trtllm_lens.errors import Unsupported
from trtllm_lens.graph.file import decode, encode
from trtllm_lens.graph.network import DYNAMIC, DynamicSize, RecordedStep, Threshold

torch = pytest.importorskip("torch")

from trtllm_lens.headless.recording.dynamic_sizes import computation, with_dynamic_sizes  # noqa: E402
from trtllm_lens.headless.recording.gpu_calls import GpuCalls  # noqa: E402
from trtllm_lens.headless.recording.meta_device import MetaDevice, RecordedModel  # noqa: E402
from trtllm_lens.headless.recording.thresholds import find_thresholds  # noqa: E402
from trtllm_lens.headless.shortcut import blocks_to_keep, carried_over, shortened, stands_for  # noqa: E402

WIDTH = 8
LIBRARY = torch.library.Library("toy", "DEF")
for schema in ("mystery(Tensor x) -> Tensor", "fill(Tensor x, Tensor out) -> ()", "tag(Tensor(a!) x, int rank) -> ()"):
    LIBRARY.define(schema)
LIBRARY.define("pair(Tensor x) -> (Tensor, Tensor)")
torch.library.register_fake("toy::pair", lambda x: (x + 1, x + 2, x + 3), lib=LIBRARY)


class Block(torch.nn.Module):
    def __init__(self, work):
        super().__init__()
        self.proj = torch.nn.Linear(WIDTH, WIDTH, bias=False, device="cuda")
        self.work = work

    def forward(self, x):
        return self.work(self.proj.forward(x))


class Stack(torch.nn.Module):
    def __init__(self, works):
        super().__init__()
        self.layers = torch.nn.ModuleList(map(Block, works))

    def forward(self, x):
        for block in self.layers:
            x = block(x)
        return x


def record(*works, tokens=10, rules=None, change=lambda model: None):
    device = MetaDevice(rules)
    with device, GpuCalls(device):
        model = Stack(works)
        change(model)
        x = torch.empty(tokens, WIDTH, device="cuda")
        step = RecordedStep("context", {"num_tokens": tokens})
        return RecordedModel(device, model).record(step, lambda: model(x), {"x": x})


def only(network, operator):
    (layer,) = (layer for layer in network.layers if layer.type == operator)
    return layer


def test_each_call_is_a_layer_of_the_module_that_ran_it_and_survives_the_file():
    network = record(torch.relu)
    assert computation(network) == [("layers.0.proj", "aten.mm"), ("layers.0", "aten.relu")]
    assert only(network, "aten.t").view
    assert only(network, "aten.mm").arguments == ("self", "mat2")
    assert [network.tensors[entry.tensor].name for entry in network.inputs] == ["x"]
    assert network.outputs == only(network, "aten.relu").outputs
    assert decode(encode(network), "the file") == network


def test_a_tied_parameter_counts_once_and_an_unread_one_counts_too():
    def change(model):
        model.layers[1].proj.weight = model.layers[0].proj.weight
        model.spare = torch.nn.Parameter(torch.empty(3, device="cuda"))

    network = record(torch.relu, torch.relu, change=change)
    assert [layer.parameter for layer in network.layers if layer.parameter] == ["layers.0.proj.weight", "spare"]


def test_a_link_to_the_next_blocks_module_keeps_that_modules_path():
    network = record(abs, abs, change=lambda model: setattr(model.layers[0], "next", model.layers[1].proj))
    assert "layers.1.proj" in network.modules and "layers.0.next" not in network.modules


def test_a_write_through_a_view_reaches_only_the_readers_of_those_columns():
    def work(x):
        left, right = x[:, :4], x[:, 4:]
        left.neg_()
        return right.sin(), x.cos()

    network = record(work)
    write, reread = only(network, "aten.neg_"), only(network, "storage.view")
    assert write.writes == (0,) and reread.inputs[0] == write.outputs[0]
    assert only(network, "aten.cos").inputs == reread.outputs
    assert only(network, "aten.sin").inputs != reread.outputs


def test_an_operator_that_returns_nothing_fills_the_buffer_that_held_nothing():
    def work(x):
        out = torch.empty_like(x)
        torch.ops.toy.fill(x, out)
        return out

    network = record(work)
    assert only(network, "toy.fill").writes == (1,)
    assert network.outputs == only(network, "toy.fill").outputs


def test_an_operator_with_no_shape_rule_is_refused_by_name():
    with pytest.raises(Unsupported, match=r"layers\.0 calls toy\.mystery, which has no shape rule"):
        record(torch.ops.toy.mystery)


def test_a_shape_function_with_too_many_results_is_refused_by_name():
    with pytest.raises(Unsupported, match=r"toy\.pair gives 3 results for 2"):
        record(torch.ops.toy.pair)


def test_a_rule_gives_an_operator_its_result():
    network = record(torch.ops.toy.mystery, rules={"toy.mystery": lambda x: x.new_empty(len(x), 3)})
    assert network.tensors[network.outputs[0]].shape == (10, 3)


def test_an_operator_that_returns_its_argument_has_written_it():
    layer = only(record(torch.ops.toy.mystery, rules={"toy.mystery": lambda x: x}), "toy.mystery")
    assert (layer.writes, layer.view) == ((0,), False)


@pytest.mark.parametrize("work", [lambda x: x.sum().item(), lambda x: x.cpu(), lambda x: x.tolist(), torch.nonzero])
def test_a_model_that_needs_a_value_is_refused_with_the_line(work):
    with pytest.raises(Unsupported, match=r"layers\.0 needs a tensor's value .*test_meta_device\.py:\d+"):
        record(work)


def test_a_value_that_came_from_the_host_can_be_read_back():
    network = record(lambda x: x[: torch.tensor([2, 3], device="cuda").sum().item()])
    assert network.tensors[network.outputs[0]].shape == (5, WIDTH)


def test_only_sizes_that_follow_the_tokens_are_dynamic():
    def work(x):
        return x.repeat(2, 1)

    network = with_dynamic_sizes(record(work, tokens=WIDTH), record(work, tokens=5), {"num_tokens": 64})
    output = network.tensors[network.outputs[0]]
    assert output.shape == (DYNAMIC, WIDTH)
    assert output.extents == (DynamicSize("num_tokens", 2.0, 2 * WIDTH, True),)
    assert network.inputs[0].dim_names == ("num_tokens", None)


@pytest.mark.parametrize("limit", [1, 16, 23, 31])
def test_a_threshold_is_found_at_its_exact_token_count(limit):
    def work(x):
        return x.sin() if len(x) <= limit else x.cos()

    found = find_thresholds("context", lambda count: record(work, tokens=count), 40)
    assert found == [Threshold("context", limit, ("layers.* aten.cos",), ("layers.* aten.sin",))]


def tagged(rank):
    def work(x):
        torch.ops.toy.tag(x, rank)
        return x

    return work


def test_a_few_blocks_tell_how_another_rank_differs():
    def rank(number, blocks):
        return record(*[torch.relu, torch.relu, *[tagged(number)] * 4][:blocks])

    whole = rank(0, 6)
    blocks = blocks_to_keep(whole)
    assert blocks == 4 and stands_for(rank(0, blocks), whole) and not stands_for(rank(0, 2), whole)
    assert carried_over(whole, rank(0, blocks), rank(1, blocks)) == rank(1, 6) != whole


@pytest.mark.parametrize("other", [(tagged(1), tagged(2)), (tagged(1), torch.relu), (tagged(1), lambda x: x[:5])])
def test_no_shortcut_is_taken_to_a_rank_whose_blocks_differ_in_other_ways(other):
    assert carried_over(record(*[tagged(0)] * 4), record(tagged(0), tagged(0)), record(*other)) is None


def test_a_config_is_cut_with_what_it_lists_for_each_block():
    text = {"num_hidden_layers": 3, "layer_types": [*"abc"], "hybrid_pattern": "M*M", "dtype": "fp8", "eos": [1, 2]}
    cut = text | {"num_hidden_layers": 2, "layer_types": [*"ab"], "hybrid_pattern": "M*"}
    assert shortened({"text_config": text}, 2) == {"text_config": cut}
    assert shortened(text, 9) == text
