"""The import of LoReFT weights, from folders that real pyreft wrote."""

import json
import os
import shutil
import subprocess
import sys

import pyreft
import pytest
import torch
from tiny import WIDTH, tiny_model, tiny_tokenizer
from typer.testing import CliRunner

from robust_rag import Request, RobustLLM, cli
from robust_rag.adapters import loreft_store, pyreft_files
from robust_rag.adapters.folder import CONFIG_FILE
from robust_rag.engine.cache import KVCache
from robust_rag.engine.network import Network, Segment
from robust_rag.engine.tokens import ChatTokenizer
from robust_rag.errors import AdapterError, InputError


def save_with_pyreft(folder, model, layers, *, component="block_output", kind=None, **options):
    representations = [
        {
            "layer": layer if component == "block_output" else 0,
            "component": component.format(layer),
            "low_rank_dimension": rank,
            "intervention": (kind or pyreft.LoreftIntervention)(
                embed_dim=WIDTH, low_rank_dimension=rank, **{"dtype": torch.float32} | options
            ),
        }
        for rank, layer in enumerate(layers, 2)
    ]
    reft = pyreft.get_reft_model(model, pyreft.ReftConfig(representations=representations))
    for intervention in reft.interventions.values():
        intervention.learned_source.weight.data *= 5  # enough to change a greedy reply
    reft.save(folder, include_model=True)  # as pyreft's trainer does
    return reft


def locations(reft, length, positions, shared):
    """pyreft's own choice of tokens, less the padding that evens out its lists."""
    lists = pyreft.get_intervention_locations(
        last_position=length,
        positions=positions,
        num_interventions=len(reft.interventions),
        share_weights=shared,
    )
    return {"sources->base": (None, [[[p for p in places if p >= 0]] for places in lists])}


@pytest.fixture
def saved(tmp_path):
    save_with_pyreft(tmp_path / "saved", tiny_model(), [1])
    return tmp_path / "saved"


def model_folder(tmp_path, **changes):
    tiny_model(**changes).save_pretrained(tmp_path / "model")
    tiny_tokenizer().save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def weights_file(folder):
    [path] = folder.glob("intkey_*")
    return path


@pytest.mark.parametrize("length", [5, 24])  # the first is too short for all the positions
@pytest.mark.parametrize(
    ("layers", "positions", "shared", "told", "options"),
    [
        ([1], "l1", False, None, {}),
        ([0, 1], "f3", False, None, {"component": "model.layers[{}].output"}),
        ([0, 1, 2], "f7+l7", True, None, {}),
        ([0, 1, 0, 1], "f7+l3", False, None, {}),
        ([1, 1], "f2+l4", True, True, {}),
        ([0, 1], "f2+l4", False, False, {}),
        *(
            ([1], "f2+l2", True, None, {"act_fn": name})
            for name in ("relu", "gelu", "silu", "tanh", "sigmoid")
        ),
    ],
)
def test_the_import_gives_pyreft_s_logits(
    tmp_path, length, layers, positions, shared, told, options
):
    model = tiny_model()
    reft = save_with_pyreft(tmp_path, model, layers, **options)
    tokens = torch.randint(256, (1, length + 3))  # a prompt, and three tokens of its reply
    where = locations(reft, length, positions, shared)
    base, theirs = reft({"input_ids": tokens}, unit_locations=where, output_original_output=True)

    activation = options.get("act_fn", "linear")
    loreft = pyreft_files.read(tmp_path, positions, share_weights=told, activation=activation)
    network, cache, hooks = Network(model), KVCache(), loreft.hooks(length)
    ours = [network([Segment(t.tolist(), cache, len(t), hooks)]) for t in tokens[0].split(5)]

    torch.testing.assert_close(torch.cat(ours), theirs.logits[0], rtol=0, atol=2e-4)
    assert (theirs.logits - base.logits).abs().max() > 0.1


@pytest.mark.parametrize("flags", [[], ["--share-weights"]])
def test_the_command_makes_an_adapter_that_replies_as_pyreft_does(tmp_path, flags):
    model, source, out = model_folder(tmp_path), tmp_path / "saved", tmp_path / "out"
    reft = save_with_pyreft(source, tiny_model(), [0, 1, 0, 1], act_fn="relu")
    options = ["--model", model, "--positions", "f7+l3", "--activation", "relu", "--out", out]
    command = ["import-reft", *map(str, [source, *options, *flags])]
    printed = CliRunner().invoke(cli.app, command, catch_exceptions=False).stdout
    last = f"Layer 1, rank 5, relu: the prompt's {'first 7 and ' if flags else ''}last 3\n"
    assert printed.endswith(last) and (out / "README.md").read_text().endswith(last)
    assert {path.suffix for path in out.iterdir()} == {".md", ".json", ".safetensors"}

    texts, tokenizer = ["Who?", "Who wrote Emma?"], ChatTokenizer(tiny_tokenizer())
    llm = RobustLLM(model, adapter=out, method="plain", dtype="float32", max_tokens=8)
    for text, answer in zip(texts, llm.run(map(Request, texts)), strict=True):
        prompt = tokenizer.prompt([{"role": "user", "content": text}])
        replies = reft.generate(
            {"input_ids": torch.tensor([prompt])},
            unit_locations=locations(reft, len(prompt), "f7+l3", bool(flags)),
            intervene_on_prompt=True,
            output_original_output=True,
            max_new_tokens=8,
        )
        base, theirs = (tokenizer.decode(reply[0, len(prompt) :].tolist()) for reply in replies)
        assert answer.text == theirs != base


def test_importing_and_replying_need_no_pyreft(saved, tmp_path):
    script = """
import sys
sys.modules.update(pyreft=None, pyvene=None)
from robust_rag import RobustLLM
from robust_rag.adapters.loreft_store import import_reft
source, model, out = sys.argv[1:]
import_reft(source, out, model=model, positions="l1")
RobustLLM(model, adapter=out, method="plain", max_tokens=1).chat("Who?")
"""
    arguments = [saved, model_folder(tmp_path), tmp_path / "out"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)


@pytest.mark.parametrize("shape", [{"hidden_size": 16}, {"num_hidden_layers": 1}])
def test_a_model_of_another_shape_is_refused_and_nothing_is_written(saved, tmp_path, shape):
    model = model_folder(tmp_path, **shape)
    with pytest.raises(AdapterError, match="for another model"):
        loreft_store.import_reft(saved, tmp_path / "out", model=model, positions="l1")
    assert not (tmp_path / "out").exists()


def test_an_imported_adapter_is_refused_where_it_does_not_fit(saved, tmp_path):
    out, options = tmp_path / "out", {"model": model_folder(tmp_path), "positions": "l1"}
    loreft_store.import_reft(saved, out, **options)

    def ask(model, method="plain"):
        RobustLLM(model, tokenizer=tiny_tokenizer(), adapter=out, method=method).chat("Who?")

    with pytest.raises(AdapterError, match="--overwrite"):
        loreft_store.import_reft(saved, out, **options)
    with pytest.raises(AdapterError, match="method='plain'"):
        ask(tiny_model(), "robust")
    with pytest.raises(AdapterError, match="another model"):
        ask(tiny_model(seed=1))
    cut(out / loreft_store.WEIGHTS_FILE)
    with pytest.raises(AdapterError, match="checksum"):
        ask(tiny_model())
    loreft_store.import_reft(saved, out, **options, overwrite=True)
    path = out / CONFIG_FILE
    path.write_text(path.read_text().replace('"layer": 1', '"layer": 40'))
    with pytest.raises(AdapterError, match="no layer 40"):
        ask(tiny_model())


def test_a_trainer_s_folder_with_older_keys_and_bfloat16_weights_is_read(tmp_path):
    folder = tmp_path / "intervenable_model"
    reft = save_with_pyreft(folder, tiny_model(), [1], dtype=torch.bfloat16)
    key = "layer.1.comp.block_output.unit.pos.nunit.1#0"
    weights_file(folder).rename(folder / f"intkey_{key}.bin")
    change_config(folder, sorted_keys=[key])
    [edit], [theirs] = pyreft_files.read(tmp_path, "l1"), reft.interventions.values()
    h = torch.randn(4, WIDTH).bfloat16()
    torch.testing.assert_close(edit(h), theirs(h), rtol=0.02, atol=0.03)


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("name", ["intkey_*", "pytorch_model.bin"])
def test_a_pickle_with_code_is_refused_and_not_run(saved, name):
    [path], trace = saved.glob(name), saved / "ran"
    torch.save({"weight": MakesFolder(trace)}, path)
    with pytest.raises(AdapterError, match="could run code"):
        pyreft_files.read(saved, "l1")
    assert not trace.exists()
    torch.load(path, weights_only=False)
    assert trace.exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"kind": pyreft.DireftIntervention}, "DireftIntervention.*only LoreftIntervention"),
        ({"component": "mlp_output"}, "component 'mlp_output'"),
        ({"component": "model.layers[{}].mlp.output"}, "only a decoder layer's output"),
    ],
)
def test_other_interventions_and_components_are_refused(tmp_path, options, cause):
    save_with_pyreft(tmp_path, tiny_model(), [1], **options)
    with pytest.raises(AdapterError, match=cause):
        pyreft_files.read(tmp_path, "l1")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *(({"positions": text}, "such as 'f7") for text in ("", "7", "f0+l0", "l1+f1", "f-1")),
        ({"activation": "prelu"}, "'prelu' cannot be imported"),
        ({"positions": "f1+l1", "share_weights": False}, "even number"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(saved, arguments, cause):
    with pytest.raises(InputError, match=cause):
        pyreft_files.read(saved, **{"positions": "l1"} | arguments)


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def change_weights(folder, **changes):
    torch.save(torch.load(weights_file(folder)) | changes, weights_file(folder))


def cut(path):
    path.write_bytes(path.read_bytes()[:200])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (shutil.rmtree, r"config\.json cannot be read"),
        (lambda f: cut(f / "config.json"), "not a config that pyreft saved"),
        (lambda f: tiny_model().config.save_pretrained(f), "representations: Field required"),
        (lambda f: change_config(f, sorted_keys=[]), "differ in length"),
        (lambda f: change_config(f, sorted_keys=["/../other"]), "not the key"),
        (lambda f: change_config(f, representations=[[1, "block_output", "h"]]), "unit 'pos'"),
        (lambda f: change_config(f, representations=[[-1, "block_output", "pos"]]), "layer -1"),
        (lambda f: change_config(f, representations=[[1, "", "pos", *[None] * 6, 0]]), "linked"),
        (lambda f: weights_file(f).unlink(), r"\.bin cannot be read"),
        (lambda f: cut(weights_file(f)), r"\.bin is damaged"),
        (lambda f: torch.save([1], weights_file(f)), "named tensors"),
        (lambda f: change_weights(f, gate=torch.ones(1)), "not weight, bias and rotate_layer"),
        (lambda f: change_weights(f, bias=torch.ones(3)), "shapes"),
        (lambda f: change_weights(f, bias=torch.ones(2) / 0), "not finite"),
        (lambda f: torch.save({"a": torch.ones(1)}, f / "pytorch_model.bin"), "tuned weights"),
    ],
)
def test_a_folder_that_cannot_be_imported_says_why(saved, damage, cause):
    damage(saved)
    with pytest.raises(AdapterError, match=cause):
        pyreft_files.read(saved, "l1")
