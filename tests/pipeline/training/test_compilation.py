"""Compiled training against eager training, and the fallback."""

import pytest
import torch
from torch.testing import assert_close

from pipeline.common.errors import DualcapError
from pipeline.training.compilation import MIN_STEPS_TO_COMPILE, should_compile
from tests.support.models import DETERMINISTIC_PARAMS, create_toy_features, create_toy_model
from tests.support.training import (
    NO_GPU,
    PAPER_ROWS,
    collect_deterministic_gradients,
    collect_gradients,
    create_trainer,
)


@pytest.fixture
def compiled_graphs(monkeypatch):
    """Enable compilation with a backend that only records graphs. A graph break is an error."""
    graphs = []
    torch_compile = torch.compile

    def record_graph(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setenv("DUALCAP_COMPILE", "1")
    monkeypatch.setattr(
        torch,
        "compile",
        lambda function, **_: torch_compile(function, backend=record_graph, fullgraph=True),
    )
    return graphs


@pytest.mark.slow
@pytest.mark.parametrize(("row", "phase"), [("dcct-full", "scst"), ("dlct-full", "xe")])
def test_compilation_has_no_graph_break_and_matches_eager_mode(
    tmp_path, monkeypatch, compiled_graphs, row, phase
):
    def create_small_trainer(name):
        model = create_toy_model(row, encoder_layers=1, decoder_layers=1, **DETERMINISTIC_PARAMS)
        return create_trainer(tmp_path / name, phase, model=model)

    trainer = create_small_trainer("compiled")
    actual = collect_gradients(trainer)
    assert not trainer.compiled_runner.has_failed
    assert 2 <= len(compiled_graphs) <= 8
    monkeypatch.setenv("DUALCAP_COMPILE", "0")
    expected = collect_gradients(create_small_trainer("eager"))
    assert_close(actual, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("phase", ["xe", "scst"])
def test_compiled_functions_run_full_batches_without_patching_the_model(
    tmp_path, monkeypatch, phase
):
    calls = []

    def wrap_function(function, **_):
        def record_call(*arguments):
            assert function.__name__ not in vars(function.__self__)
            calls.append(function.__name__)
            return function(*arguments)

        return record_call

    expected = collect_deterministic_gradients(tmp_path / "eager", "dcct-full", phase)
    monkeypatch.setenv("DUALCAP_COMPILE", "1")
    monkeypatch.setattr(torch, "compile", wrap_function)
    actual = collect_deterministic_gradients(tmp_path / "compiled", "dcct-full", phase)
    assert_close(actual, expected, rtol=1e-3, atol=1e-4)
    assert calls.count("encode") == 2  # the batches have 3, 3 and 2 images
    assert calls.count("forward") == 2 if phase == "xe" else calls.count("forward") >= 2 * (4 + 1)


def test_teacher_forcing_pads_to_few_shapes_for_a_compiled_decoder():
    model = create_toy_model()
    shapes = set()

    def record_shapes(token_ids, positions, memory, context):
        shapes.add((len(token_ids), context._valid_mask.shape))
        return model.decoder(token_ids, positions, memory, context)

    memory = model.encode(create_toy_features([3] * 10))
    for _ in range(50):
        valid_mask = torch.arange(30) < torch.randint(8, 16, (10, 5, 1))
        captions = 4 * valid_mask[..., : valid_mask.sum(-1).max()]
        log_probs = model.decoder.teacher_force(memory, captions, compiled_forward=record_shapes)
        assert len(log_probs) == valid_mask.sum()
    assert 1 <= len(shapes) <= 3


@pytest.mark.parametrize(
    "failing_compile",
    [lambda *_, **__: 1 / 0, lambda *_, **__: lambda *_: 1 / 0],
    ids=["in torch.compile", "in the compiled function"],
)
def test_compilation_failure_falls_back_to_eager_mode(
    tmp_path, monkeypatch, capsys, failing_compile
):
    expected = collect_gradients(create_trainer(tmp_path / "eager"))
    monkeypatch.setenv("DUALCAP_COMPILE", "1")
    monkeypatch.setattr(torch, "compile", failing_compile)
    assert_close(collect_gradients(create_trainer(tmp_path / "failing")), expected, rtol=0, atol=0)
    assert capsys.readouterr().err.count("continues in eager mode: division by zero") == 1


def test_should_compile_defaults_to_long_gpu_runs(monkeypatch):
    monkeypatch.delenv("DUALCAP_COMPILE", raising=False)
    assert should_compile(torch.device("cuda"), MIN_STEPS_TO_COMPILE)
    assert not should_compile(torch.device("cuda"), MIN_STEPS_TO_COMPILE - 1)
    assert not should_compile(torch.device("cpu"), MIN_STEPS_TO_COMPILE)
    monkeypatch.setenv("DUALCAP_COMPILE", "yes")
    with pytest.raises(DualcapError, match="must be 0 or 1, not 'yes'"):
        should_compile(torch.device("cpu"), 1)


@NO_GPU
@pytest.mark.gpu
@pytest.mark.parametrize("phase", ["xe", "scst"])
@pytest.mark.parametrize("row", PAPER_ROWS)
def test_cuda_graphs_match_eager_mode(tmp_path, monkeypatch, capsys, row, phase):
    options = {"device": "cuda", "batch_images": 4, "max_epochs": 4}
    expected = collect_deterministic_gradients(tmp_path / "eager", row, phase, **options)
    monkeypatch.setenv("DUALCAP_COMPILE", "1")
    actual = collect_deterministic_gradients(tmp_path / "compiled", row, phase, **options)
    assert_close(actual, expected, rtol=1e-2, atol=1e-3)
    assert "Compiling failed" not in capsys.readouterr().err
