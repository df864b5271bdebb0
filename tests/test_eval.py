import html
import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from markdown_it import MarkdownIt
from rl_run import letters
from scripted import ScriptedGenerator
from tiny import bag_of_words, generate, tiny_adapter, tiny_model, tiny_tokenizer
from typer.testing import CliRunner

from robust_rag import Passage, RobustLLM, background
from robust_rag.adapters import store
from robust_rag.cli import app
from robust_rag.data import sources
from robust_rag.data.cases import Case
from robust_rag.data.record import Record
from robust_rag.data.scenario import Scenario
from robust_rag.engine.language_model import LanguageModel
from robust_rag.evaluate import choices, contrast, cost, evaluation, methods, questions, report
from robust_rag.evaluate.predictions import Runner, commit
from robust_rag.evaluate.trial import Bench, Said, Trial
from robust_rag.generators import Session
from robust_rag.generators.local import LocalGenerator
from robust_rag.journal import Journal
from robust_rag.train import tuning
from robust_rag.train.rl import trainer
from robust_rag.train.rl.plan import Plan

QUESTION = "What is the capital of France?"
CASE = Case(Record(QUESTION, ("Paris",), ""), Scenario.CONTRADICTORY, ("It is Nice.",))


@pytest.fixture
def arguments(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(evaluation, "Encoder", lambda *_: bag_of_words)
    store.save(tiny_adapter(tiny_model(), gate_open=True), "", tmp_path / "adapter")
    options = {"data": recipe.data[0], "model": recipe.model, "adapter": tmp_path / "adapter"}
    options |= {"out": tmp_path / "out", "n": 3, "max-tokens": 4, "timed": 2, "dtype": "float32"}
    return ["eval", *(f"--{name}={value}" for name, value in options.items())]


def bench(model):
    return Bench.local(LocalGenerator(model))


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    if result.exception:
        raise result.exception
    return result.stdout


def predictions(folder):
    return [json.loads(line) for line in (folder / "predictions.jsonl").read_text().splitlines()]


def save_adapter(folder, *, layer=1, **recipe):
    adapter = tiny_adapter(tiny_model(), gate_open=True)
    config = adapter.config.model_copy(update={"layer": layer, "recipe": recipe})
    store.save(replace(adapter, config=config), "", folder)
    return folder


def test_every_method_is_measured_and_a_second_run_reuses_it_all(
    arguments, recipe, tmp_path, monkeypatch
):
    quick = recipe.model_copy(update={"max_steps": 1, "test_known": 0, "test_unknown": 0})
    for kind in choices.TUNED:
        tuning.run(kind, quick, tmp_path / kind)
    plan = Plan(max_tokens=2, mix={"correct": 1})
    trainer.run(quick.model_copy(update={"rl": plan}), tmp_path / "rl", reward=letters)
    shutil.copytree(tmp_path / "rl", tmp_path / "rl-robust")
    for name in ("grft-no-gate", "grft-no-gate-loss"):
        save_adapter(tmp_path / name, gate=choices.GATES[name])
    listed = [f"{n}={tmp_path / n}" if (tmp_path / n).exists() else n for n in choices.NAMES]
    arguments += ["--methods", ",".join(listed), "--n=2", "--timed=1"]
    arguments += ["--scenarios", ",".join(Scenario)]
    printed = run(*arguments)

    out = tmp_path / "out"
    results, rows = json.loads((out / "results.json").read_text()), predictions(out)
    assert list(results["scores"]["right"]) == list(results["cost"]) == list(choices.NAMES)
    assert (out / "results.md").read_text() in printed
    assert {path.stem for path in out.glob("*.png")} == {"methods", "gate"}
    # Each context of this file is one sentence, and so counts as short alone.
    assert {row["scenario"] for row in rows} == set(Scenario) - {"contradictory", "helpful"}
    assert results["parameters"]["full"] == tiny_model().num_parameters()
    assert results["parameters"]["grft-no-gate"] == 2 * 2 * 32 + 2
    assert results["closeness"]["distracted minus random"]["n"] == 2
    assert [cell["n"] for cell in results["by_what_is_right"]["rl"].values()] == [1] * 4
    trained = {r.question for r in sources.load(recipe.data[0]) if r.split != "test"}
    assert not trained & {row["question"] for row in rows}

    monkeypatch.setattr(Runner, "trial", None)
    assert run(*arguments) == printed


def test_an_interrupted_run_ends_as_a_whole_one_does(arguments, tmp_path, monkeypatch):
    arguments += ["--timed=0", "--scenarios=matched,random"]
    run(*arguments, f"--out={tmp_path / 'whole'}")
    put, kept = Journal.put, []

    def counted(self, key, value):
        kept.append(key)
        if len(kept) == 10:
            raise SystemExit(9)
        put(self, key, value)

    monkeypatch.setattr(Journal, "put", counted)
    with pytest.raises(SystemExit):
        run(*arguments)
    run(*arguments)
    assert len(kept) == 6 * 4 + 1
    assert predictions(tmp_path / "out") == predictions(tmp_path / "whole")


def test_new_weights_in_an_old_folder_are_measured_again(arguments, tmp_path):
    arguments += ["--timed=0", "--scenarios=matched", "--methods=grft"]
    run(*arguments)
    store.save(tiny_adapter(tiny_model()), "", tmp_path / "adapter", overwrite=True)
    run(*arguments)
    assert all(row["predictions"]["grft"]["gate"] < 0.5 for row in predictions(tmp_path / "out"))


def test_changed_code_or_settings_are_measured_again(arguments, monkeypatch):
    arguments += ["--timed=0", "--scenarios=matched", "--methods=plain"]
    run(*arguments)
    monkeypatch.setattr(Runner, "trial", None)
    for change in ("--max-tokens=5", "--prompt=short", "--dtype=bfloat16", "--n=3"):
        if change == "--n=3":
            monkeypatch.setattr(methods, "_source", lambda: "edited")
        with pytest.raises(TypeError, match="not callable"):
            run(*arguments, change)


def test_long_contexts_fill_the_long_columns_too(arguments, recipe, tmp_path):
    path = Path(recipe.data[0])
    path.write_text(path.read_text().replace('."}', '. It is brass."}'))
    scenarios = "contradictory-short,contradictory,helpful-short,helpful"
    run(*arguments, "--timed=0", "--methods=plain", f"--scenarios={scenarios}")
    found = {
        (row["scenario"], "brass" in row["passages"][0]) for row in predictions(tmp_path / "out")
    }
    assert found == {(name, "short" not in name) for name in scenarios.split(",")}


def test_a_prediction_is_kept_even_if_a_later_method_fails_on_its_case(tmp_path):
    model = LanguageModel(tiny_model(), tiny_tokenizer())
    plain, cad = methods.load(bench(model), choices.parse("cad"), {})
    with Journal(tmp_path / "cache") as journal:
        runner = Runner(journal, "default", 2)
        with pytest.raises(ZeroDivisionError):
            runner.run([plain, replace(cad, reply=lambda trial: 1 / 0)], [CASE])
        assert journal.get(runner.key(plain, CASE))


def test_the_methods_of_a_trial_read_its_context_once(tmp_path):
    model = LanguageModel(tiny_model(), tiny_tokenizer())
    chosen = choices.parse("grft,grft-requery,robust", str(save_adapter(tmp_path / "a")))
    case = replace(CASE, passages=("It is Nice. " * 300,))
    with Journal(tmp_path / "cache") as journal:
        lineup = methods.load(bench(model), chosen, methods.locate(chosen))
        Runner(journal, "default", 2).run(lineup, [case])
    assert 1 < model.loop.tokens_read / len(case.passages[0]) < 1.5


@pytest.mark.parametrize(
    ("text", "committed"),
    [
        ("The capital is Nice.", "Nice"),
        ("The capital is Paris.", "boiled down"),
        ("Lyon.", "Lyon"),
    ],
)
def test_a_reply_commits_to_its_draft_only_if_it_bears_it_out(text, committed):
    async def finish(lead):
        return "boiled down" if lead.startswith(text[:-1]) else "Nice."

    session = Session(ScriptedGenerator())
    assert background.run(commit(Said(text, finish), CASE.record, session)) == committed


def test_two_processes_share_the_work_and_agree_with_one(arguments, tmp_path):
    arguments += ["--scenarios=as-given", "--n=6", "--methods=robust,cad"]
    run(*arguments, f"--out={tmp_path / 'one'}")
    (script := tmp_path / "spy.py").write_text(
        "import os, scripted, tiny\n"
        "from robust_rag import cli\n"
        "from robust_rag.evaluate import evaluation, predictions, trial\n"
        "trial.AnswerExtractor = scripted.ScriptedExtractor\n"
        "trial.LazyVerifiers = lambda *_: lambda _: scripted.ScriptedVerifier()\n"
        "evaluation.Encoder = lambda *_: tiny.bag_of_words\n"
        "predict = predictions.Runner._predict\n"
        "def spy(*a): os.write(1, f\"<{os.environ['RANK']}>\".encode()); return predict(*a)\n"
        "predictions.Runner._predict = spy\n"
        "cli.main()\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = ["--multi_gpu", "--num_processes=2", f"--main_process_port={port}", str(script)]
    paths = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, "-m", "accelerate.commands.launch", *launch, *arguments, "--device=cpu"],
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert (done.stdout.count("<0>"), done.stdout.count("<1>")) == (3, 3)
    assert done.stdout.count("## Committed answer right") == 1
    assert predictions(tmp_path / "out") == predictions(tmp_path / "one")


def test_weights_that_differ_in_layer_or_size_are_plotted_against_it(arguments, tmp_path):
    folders = [
        save_adapter(tmp_path / "a", max_known=10),
        save_adapter(tmp_path / "b", max_known=20),
        save_adapter(tmp_path / "c", max_known=20, layer=0),
    ]
    arguments += ["--scenarios=matched", "--timed=0"]
    for count, plots in ((3, {"layer", "size"}), (2, {"size"})):
        listed = ",".join(f"grft={folder}" for folder in folders[:count])
        assert "| grft (b)" in run(*arguments, "--methods", listed)
        assert {path.stem for path in tmp_path.glob("out/*.png")} == {"methods", "gate", *plots}


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("--methods=robst", "no method 'robst'"),
        ("--methods=lora", "robust_rag.train lora"),
        ("--methods=cad=DIR", "takes no weights"),
        ("--methods=grft-no-gate={tmp}/adapter", "--set gate=none"),
        ("--methods=full={tmp}/adapter", "not hold weights for the method full"),
        ("--scenarios=wrong", "no scenario 'wrong'"),
        ("--data=nowhere.csv", "neither a file nor a data set"),
        ("--out={tmp}", "holds results.md"),
        ("--wiki=de", "go with --wikipedia"),
    ],
)
def test_bad_options_are_named_before_a_model_loads(arguments, tmp_path, extra, cause):
    (tmp_path / "results.md").write_text("Mine.")
    with pytest.raises(RuntimeError, match=cause):
        run(*arguments, "--model=no/such", extra.format(tmp=tmp_path))
    assert (tmp_path / "results.md").read_text() == "Mine."


def test_a_file_is_tested_whole_unless_it_was_trained_on(recipe):
    [name] = recipe.data
    records = sources.load(name)
    assert set(questions.eligible(name, records, "test", ["starter"])[0]) == set(records)
    for trained_on in (name, "moved.csv"):
        assert {r.split for r in questions.eligible(name, records, "test", [trained_on])[0]} == {
            "test"
        }
    starter = sources.load("starter")
    assert {r.split for r in questions.eligible("starter", starter, "test", [])[0]} == {
        "test",
        "train",
    }


def test_the_measured_methods_reply_as_the_product_does(tmp_path):
    model, adapter = LanguageModel(tiny_model(), tiny_tokenizer()), save_adapter(tmp_path / "a")
    chosen = choices.parse("cot,astute,cad,icl,grft,robust", str(adapter))
    lineup = methods.load(bench(model), chosen, methods.locate(chosen))

    def texts(lineup, name):
        with Journal(tmp_path / name) as journal:
            (runner := Runner(journal, "default", 8)).run(lineup, [CASE])
            [outcome] = runner.outcomes(lineup, [CASE])
        return {label: (p.text, p.committed) for label, p in outcome.predictions.items()}

    together = texts(lineup, "all")
    for method in lineup:
        assert texts([method], method.label) == {method.label: together[method.label]}
    for name in ("plain", "grft", "robust"):
        llm = RobustLLM(
            model.model, tokenizer=tiny_tokenizer(), adapter=adapter, method=name, max_tokens=8
        )
        assert llm.answer(QUESTION, CASE.passages).text == together[name][0]


def test_a_case_too_long_for_one_method_is_left_out_for_all(tmp_path):
    model = LanguageModel(tiny_model(window=450), tiny_tokenizer())
    lineup = methods.load(bench(model), choices.parse("system-prompt"), {})
    cases = [CASE, replace(CASE, passages=("Long. " * 40,))]
    with Journal(tmp_path / "cache") as journal:
        (runner := Runner(journal, "default", 2)).run(lineup, cases)
        assert [outcome.case for outcome in runner.outcomes(lineup, cases)] == [CASE]
        assert len(runner.outcomes(lineup[:1], cases)) == 2


@pytest.mark.parametrize("side", [0, 1])
def test_contrast_decodes_each_side_as_transformers_does(side):
    model = LanguageModel(tiny_model(), tiny_tokenizer())
    passages = [Passage("Nice. " * 120)]  # several steps to read
    trial = Trial(bench(model), QUESTION, passages, "default", 10)
    with closing(trial):
        said = background.run(contrast.reply(lambda *logits: logits[side], trial))
    prompt = model.tokenizer.prompt((trial.messages, trial.closed_book)[side])
    assert said.text == model.tokenizer.decode(generate(model.model, prompt, 10))


def test_cad_leans_away_from_memory_and_ck_plug_towards_it_where_it_is_sure():
    context, memory = torch.tensor([2.0, 1.8, 0]), torch.tensor([3.0, 0, 0])
    assert contrast.cad(context, memory).argmax() == 1
    context = torch.tensor([0, 3.0, 0])
    assert contrast.ck_plug(context, memory).argmax() == 0
    assert contrast.ck_plug(context, memory, a=0.5).argmax() == 1
    assert torch.equal(contrast.ck_plug(3 * context, memory), 3 * context)


def test_cost_counts_every_token_with_nothing_left_from_an_earlier_answer(tmp_path):
    model = LanguageModel(tiny_model(), tiny_tokenizer())
    chosen = choices.parse("robust", str(save_adapter(tmp_path / "a")))
    plain, robust = methods.load(bench(model), chosen, methods.locate(chosen))
    with Journal(tmp_path / "cache") as journal:
        runner = Runner(journal, "default", 4)
        trial = runner.trial(plain.bench, CASE)
        prompt = model.tokenizer.prompt(trial.messages)
        unread = len(prompt) - len("<user\n")  # the template's preamble has been read
        assert cost._cost(runner, plain, CASE).tokens == unread + 3  # the last is never read
        _, first, second = (cost._cost(runner, robust, CASE).tokens for _ in range(3))
    assert first == second > unread + 50


def test_names_in_the_report_show_as_they_are(arguments, recipe, tmp_path):
    name = "<b>a|b*c*_d_[e](f)`g`&amp;\\.jsonl"
    shutil.copy(recipe.data[0], tmp_path / name)
    run(*arguments, f"--data={tmp_path / name}", "--timed=0", "--scenarios=matched")
    markdown = (tmp_path / "out" / "results.md").read_text()
    render = MarkdownIt().enable("table").render
    assert f"{html.escape(name)}</h1>" in render(markdown)
    assert f"<td>{html.escape(name)} 2</td>" in render(report.table([["Name"], [f"{name}\n2"]]))
