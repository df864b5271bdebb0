import json
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path
from statistics import fmean

import pytest
import torch
from peft import PeftModel
from rl_run import letters
from safetensors.torch import load_file
from tiny import FAMILIES, generate, tiny_adapter, tiny_model, tiny_tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

from robust_rag import RobustLLM, background
from robust_rag.adapters import store, tuned
from robust_rag.engine.language_model import LanguageModel
from robust_rag.engine.tokens import ChatTokenizer
from robust_rag.errors import AdapterError, DataError
from robust_rag.evaluate.processes import Team
from robust_rag.evaluate.prompts import FEW_WORDS
from robust_rag.generators import Prompt, Purpose
from robust_rag.generators.local import LocalGenerator
from robust_rag.sentences import Sentence
from robust_rag.train import merging
from robust_rag.train.recipe import Recipe
from robust_rag.train.rl import curves, maths, rewards, trainer
from robust_rag.train.rl.credit import Lesson, Term
from robust_rag.train.rl.plan import Plan
from robust_rag.train.rl.policy import Policy
from robust_rag.train.rl.problems import problems
from robust_rag.train.rl.rollouts import Sampler
from robust_rag.train.rl.scoring import Scored
from robust_rag.train.rl.step import Stepper
from robust_rag.train.runs import started

TURNS = [{"role": "user", "content": "Who has key 1?"}]
TOKENIZER = ChatTokenizer(tiny_tokenizer())


@pytest.fixture
def recipe(recipe):
    """Makes a recipe with changes to its plan."""

    def make(**changes):
        plan = {"steps": 3, "questions": 3, "max_tokens": 4, "learning_rate": 1e-2, "layers": 2}
        plan |= {"reward": "exact-match", "mix": {"correct": 2, "adversarial": 1}}
        update = {"rl": Plan(**plan | changes), "test_known": 0, "test_unknown": 0}
        return recipe.model_copy(update=update)

    return make


def history(folder):
    return [json.loads(line) for line in (folder / curves.LOG_FILE).read_text().splitlines()]


def weights(folder):
    return load_file(next(folder.glob("*.safetensors")))


def sample(policy, prompt, count, max_tokens):
    sampler = Sampler(policy.sampler, policy.frozen_layers, max_tokens, 1.0)
    [preamble] = policy.sampler.run([sampler.preamble()])
    [result] = policy.sampler.run([sampler.sample(prompt, count, 0, preamble)])
    return result


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("kind", ["lora", "full"])
@pytest.mark.parametrize("family", FAMILIES)
def test_replies_scored_together_have_the_gradients_of_each_alone(family, kind):
    model = tiny_model(family).bfloat16().float()  # so that it can be packed
    base = LanguageModel(model, tiny_tokenizer(), frozen=kind == "lora")
    policy = Policy(base, Plan(weights=kind), 0, Team("cpu"))
    for weight in policy.weights if kind == "lora" else ():
        weight.data.normal_(std=0.1)
    taught = []
    for text in ("Who has key 1?", "And 22?"):
        read, replies = sample(policy, TOKENIZER.prompt([{"role": "user", "content": text}]), 3, 5)
        replies += [replies[0], (257,), replies[1][:2]]
        taught.append(Lesson(read, [Term(reply, 1, 1) for reply in replies]))
    scored = Scored(taught, policy.sampler.network, policy.frozen_layers)
    (ours := scored.of_tokens(scored.distributions(policy.learner, 1.0))).sum().backward()

    theirs = []
    for prompt, reply in ((each.prompt, term.reply) for each in taught for term in each.terms):
        logits = policy.saved(torch.tensor([[*prompt.tokens, *reply[:-1]]])).logits[0]
        theirs.append(logits[-len(reply) :].log_softmax(1)[range(len(reply)), reply])
    torch.cat(theirs).sum().backward()
    torch.testing.assert_close(ours, torch.cat(theirs), atol=2e-4, rtol=1e-3)
    trained = [weight for weight in policy.saved.parameters() if weight.requires_grad]
    for own, other in zip(policy.weights, trained, strict=True):
        assert (own.grad - other.grad).norm() <= 1e-3 * other.grad.norm() + 1e-3


def test_a_reply_ends_once_its_reward_is_settled():
    policy = Policy(LanguageModel(tiny_model(), tiny_tokenizer()), Plan(), 0, Team("cpu"))
    sampler = Sampler(policy.sampler, policy.frozen_layers, 20, 1.0, lambda text: len(text) >= 3)
    [preamble] = policy.sampler.run([sampler.preamble()])
    [(_, replies)] = policy.sampler.run([sampler.sample(TOKENIZER.prompt(TURNS), 20, 0, preamble)])
    assert any(len(TOKENIZER.decode(reply)) >= 3 for reply in replies)
    assert all(len(TOKENIZER.decode(reply[:-1])) < 3 for reply in replies)


def test_samples_follow_the_models_own_distribution():
    model = tiny_model()
    model.lm_head.weight.data *= 4  # so that a few replies are common
    model.generation_config.top_k = 1
    policy = Policy(LanguageModel(model, tiny_tokenizer()), Plan(), 0, Team("cpu"))
    _, replies = sample(policy, prompt := TOKENIZER.prompt(TURNS), 1500, 3)
    assert len(replies) == 1500
    for reply, count in Counter(replies).most_common(4):
        logits = model(torch.tensor([[*prompt, *reply[:-1]]])).logits[0, -len(reply) :]
        chance = logits.softmax(1)[range(len(reply)), reply].prod().item()
        assert count == pytest.approx(1500 * chance, abs=4 * (1500 * chance) ** 0.5)


@pytest.mark.parametrize("changes", [{}, {"method": "grpo"}, {"weights": "full"}])
def test_reward_rises_and_the_weights_load_here_and_in_the_plain_libraries(
    changes, recipe, tmp_path
):
    chosen = recipe(steps=30, max_tokens=1, pk_rollouts=32, ck_rollouts=32, **changes)
    chosen = chosen.model_copy(update={"test_unknown": 2})
    figures = trainer.run(chosen, out := tmp_path / "out", reward=letters)
    rewards = [step["reward/ck"] for step in history(out)]
    assert fmean(rewards[-5:]) > fmean(rewards[:5]) + 0.2
    assert ("beta" in history(out)[0]) == ("method" not in changes)
    assert "| rl " in figures and (out / curves.PLOT_FILE).stat().st_size

    settings = {"tokenizer": tiny_tokenizer(), "max_tokens": 12, "method": "plain"}
    ours = RobustLLM(tiny_model(), adapter=out, **settings).chat(TURNS).text
    assert ours != RobustLLM(tiny_model(), **settings).chat(TURNS).text
    if "weights" in changes:
        theirs = AutoModelForCausalLM.from_pretrained(out)
    else:
        theirs = PeftModel.from_pretrained(tiny_model(), out)
    assert ours == TOKENIZER.decode(generate(theirs, TOKENIZER.prompt(TURNS), 12))


def test_the_kl_term_holds_the_model_to_the_untuned_one(recipe, tmp_path):
    def divergence(kl_weight):
        plan = {"steps": 8, "max_tokens": 1, "ck_rollouts": 32, "mix": {"correct": 1}}
        chosen, out = recipe(kl_weight=kl_weight, **plan), tmp_path / str(kl_weight)
        trainer.run(chosen, out, reward=letters)
        with started(chosen, tmp_path / "other", overwrite=False, work=None) as run:
            prompt = torch.tensor([problems(run, 1)[0][0].with_context])
        models = PeftModel.from_pretrained(tiny_model(), out), tiny_model()
        return maths.divergence(*(m(prompt).logits[:, -1].log_softmax(1) for m in models))

    assert 0 < divergence(10) < divergence(0) / 3


def test_extrapolation_multiplies_the_lora_and_trains_nothing_again(recipe, tmp_path, monkeypatch):
    trainer.run(recipe(), tmp_path / "once", reward=letters, work=tmp_path / "work")
    monkeypatch.delattr(Stepper, "__call__")
    trainer.run(recipe(extrapolation=2), tmp_path / "twice", reward=letters, work=tmp_path / "work")
    once, twice = weights(tmp_path / "once"), weights(tmp_path / "twice")
    for name, weight in once.items():
        assert weight.any() and torch.equal(twice[name], weight * (2 if "lora_B" in name else 1))


def test_lora_on_a_bfloat16_model_trains_in_float32(recipe, tmp_path):
    chosen = recipe().model_copy(update={"dtype": "bfloat16"})
    trainer.run(chosen, tmp_path / "out", reward=letters)
    assert all(w.dtype == torch.float32 and w.any() for w in weights(tmp_path / "out").values())


def test_only_later_updates_on_the_same_rollouts_are_clipped(recipe, tmp_path):
    for updates in (1, 4):
        trainer.run(recipe(updates=updates), out := tmp_path / str(updates), reward=letters)
        assert any(step["clipped"] for step in history(out)) == (updates > 1)


def test_a_run_killed_midway_resumes_to_the_same_weights(recipe, tmp_path, monkeypatch):
    chosen = recipe(steps=5, checkpoint_every=2, updates=2)
    trainer.run(chosen, tmp_path / "whole", reward=letters)
    steps, take = [], Stepper.__call__

    def counted(self, step, problems):
        steps.append(step)
        figures = take(self, step, problems)
        if steps == [0, 1, 2]:
            raise KeyboardInterrupt
        return figures

    monkeypatch.setattr(Stepper, "__call__", counted)
    with pytest.raises(KeyboardInterrupt):
        trainer.run(chosen, tmp_path / "cut", reward=letters)
    trainer.run(chosen, tmp_path / "cut", reward=letters)
    assert steps == [0, 1, 2, 2, 3, 4] and history(tmp_path / "cut") == history(tmp_path / "whole")
    torch.testing.assert_close(
        weights(tmp_path / "cut"), weights(tmp_path / "whole"), atol=0, rtol=0
    )


def test_runs_of_any_length_share_checkpoints_and_spoil_none(recipe, tmp_path, monkeypatch):
    taken, take = [], Stepper.__call__
    monkeypatch.setattr(Stepper, "__call__", lambda *a: taken.append(a[1]) or take(*a))
    for number, steps in enumerate((3, 2, 3, 4)):
        out = tmp_path / str(number)
        trainer.run(recipe(steps=steps), out, reward=letters, work=tmp_path / "work")
    assert taken == [0, 1, 2, 0, 1, 3]
    assert history(tmp_path / "1") == history(tmp_path / "3")[:2]


def test_two_processes_give_the_update_of_one(recipe, tmp_path):
    recipes = {
        "lora": recipe(updates=2, kl_weight=1),
        "lora-sharded": recipe(updates=2, kl_weight=1),
        "full-sharded": recipe(weights="full", learning_rate=1e-3),
    }
    for name, chosen in recipes.items():
        (tmp_path / f"recipe-{name}.json").write_text(chosen.model_dump_json())
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    script = Path(__file__).with_name("rl_run.py")
    subprocess.run([*launcher, "--local-addr=127.0.0.1", script, tmp_path], check=True, timeout=300)

    start = tiny_model().state_dict()
    for name, chosen in recipes.items():
        trainer.run(chosen, alone := tmp_path / f"alone-{name}", reward=letters)
        for one, two in zip(history(alone), history(tmp_path / name), strict=True):
            assert two == pytest.approx(one, rel=1e-3)
        one, two = weights(alone), weights(tmp_path / name)
        for key, weight in one.items():
            assert (two[key] - weight).norm() < 1e-2 * (weight - start.get(key, 0)).norm()


def test_merged_weights_are_a_plain_model_that_replies_the_same(recipe, tmp_path):
    trainer.run(recipe(), lora := tmp_path / "lora", reward=letters)
    trainer.run(recipe(), tmp_path / "at-once", reward=letters, merge=True)
    merging.run(str(lora), tmp_path / "later")
    settings = {"tokenizer": tiny_tokenizer(), "max_tokens": 12}
    text = RobustLLM(tiny_model(), adapter=lora, **settings).chat(TURNS).text
    for folder in (tmp_path / "at-once", tmp_path / "later"):
        assert not (folder / "adapter_config.json").exists()
        assert 'method="plain"' in (folder / "README.md").read_text()
        assert len({path.stat().st_mode for path in folder.iterdir() if path.is_file()}) == 1
        tokenizer = ChatTokenizer(AutoTokenizer.from_pretrained(folder))
        model = AutoModelForCausalLM.from_pretrained(folder)
        assert tokenizer.decode(generate(model, tokenizer.prompt(TURNS), 12)) == text
        whole = RobustLLM(tiny_model(), adapter=folder, method="plain", **settings)
        assert whole.chat(TURNS).text == text
    with pytest.raises(AdapterError, match="adapter itself"):
        merging.run(str(lora), lora, overwrite=True)


def test_merged_weights_are_never_asked_for_their_memory(recipe, tmp_path):
    trainer.run(recipe(), merged := tmp_path / "merged", reward=letters, merge=True)
    uploaded = shutil.copytree(merged, tmp_path / "uploaded")
    (uploaded / "robust_rag_config.json").unlink()
    released = shutil.copytree(merged, tmp_path / "released")
    config = json.loads((released / "config.json").read_text())
    del config["robust_rag_rl_base_model"]
    (released / "config.json").write_text(json.dumps(config))
    ways = [
        {"model": tiny_model(), "tokenizer": tiny_tokenizer(), "adapter": merged},
        {"model": AutoModelForCausalLM.from_pretrained(merged)},
        *({"model": str(folder)} for folder in (merged, uploaded, released)),
    ]
    for way in ways:
        with pytest.raises(AdapterError, match=r"no untuned model.*use_memory=False"):
            RobustLLM(**way).load()
        answer = RobustLLM(**way, use_memory=False, max_tokens=4).answer("Who has key 1?", ["Ann."])
        assert answer.verdict != "unchecked" and answer.memory_answer is None


def test_memory_is_the_untuned_models_even_in_the_tuned_ones_steps(recipe, tmp_path):
    trainer.run(recipe(), tmp_path / "rl", reward=letters)
    base = LanguageModel(tiny_model(), tiny_tokenizer())
    models, messages = (
        (tuned.load(tmp_path / "rl", base), base),
        [{"role": "user", "content": "Hi"}],
    )

    async def logprobs(model):
        """In one session and one batch, where the calls could spoil each other's caches."""
        with closing(LocalGenerator(model).session()) as session:
            await session.complete(Prompt(messages, max_tokens=1))
            prompts = {purpose: Prompt(messages, purpose, max_tokens=30) for purpose in purposes}
            calls = {p: session.spawn(session.complete(prompt)) for p, prompt in prompts.items()}
            return {purpose: (await call).logprobs for purpose, call in calls.items()}

    purposes = (Purpose.CLOSED_BOOK, Purpose.MEMORY_REPLY, Purpose.REPLY)
    ours, untuned = (background.run(logprobs(model)) for model in models)
    alone = background.run(LocalGenerator(models[0]).complete(Prompt(messages, max_tokens=30)))
    for purpose in purposes[:2]:
        assert ours[purpose] == pytest.approx(untuned[purpose], abs=1e-3)
    assert ours[Purpose.REPLY] == pytest.approx(alone.logprobs, abs=1e-3)
    assert ours[Purpose.REPLY] != pytest.approx(untuned[Purpose.REPLY], abs=1e-2)


def test_rl_weights_are_found_by_name_and_stack_with_the_judges(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "BUNDLED", bundled := tmp_path / "bundled")
    monkeypatch.chdir(tmp_path)

    def ask(adapter):
        llm = RobustLLM(tiny_model(), adapter=adapter, tokenizer=tiny_tokenizer(), max_tokens=12)
        return llm.chat(TURNS).text, llm.answer("Who has key 1?", "Bax has key 1.").gate is not None

    with pytest.raises(AdapterError, match="No RL weights are bundled"):
        ask("rl")
    trainer.run(recipe(), bundled / "a-rl", reward=letters)
    store.save(tiny_adapter(tiny_model()), "", bundled / "grft")
    base, tuned = ask(None)[0], ask(bundled / "a-rl")[0]
    assert base != tuned
    assert [ask(a) for a in ("auto", "rl")] == [(base, False), (tuned, False)]
    assert ask(["rl", "auto"]) == (tuned, False)
    assert ask([bundled / "grft", bundled / "a-rl"]) == (tuned, True)
    with pytest.raises(AdapterError, match="do not go together"):
        ask(["rl", bundled / "a-rl"])
    shutil.copytree(bundled / "grft", "rl")
    assert ask("rl") == (base, True)


def test_a_rare_scenario_comes_in_its_share_and_a_longer_run_begins_alike(recipe, tmp_path):
    chosen = recipe(mix={"contradictory": 0.01, "helpful": 0.99}, questions=4)
    with started(chosen, tmp_path / "out", overwrite=False, work=None) as run:
        long, short = problems(run, 50), problems(run, 5)
    assert sum(not problem.true_context for step in long for problem in step) == 2
    assert long[:5] == short


def test_a_believed_set_has_its_share_and_is_never_made_false(recipe, tmp_path):
    rows = [
        {"question": f"Who has box {i}?", "answers": [f"Z{i}"], "context": f"Z{i} has box {i}."}
        for i in range(20)
    ]
    (boxes := tmp_path / "boxes.jsonl").write_text("\n".join(map(json.dumps, rows)))
    chosen = recipe(mix={"adversarial": 3}, believed={str(boxes): 1}, questions=4)
    chosen = chosen.model_copy(update={"data": [*chosen.data, str(boxes)]})
    with started(chosen, tmp_path / "out", overwrite=False, work=None) as run:
        drawn = [problem for step in problems(run, 10) for problem in step]
    kinds = Counter((problem.answers[0][0] == "Z", problem.true_context) for problem in drawn)
    assert kinds == {(True, True): 10, (False, False): 30}


def test_a_guess_that_fits_many_questions_is_set_against_a_passage_only_once(recipe, tmp_path):
    towns = ["Berlin" if i % 3 else f"Town{chr(97 + i // 3)}" for i in range(60)]
    rows = [
        {
            "question": f"Where was painter {i} born?",
            "answers": [town],
            "context": f"Painter {i} was born in {town}.",
            "false_context": f"Painter {i} was born in Lima.",
            "false_answer": "Lima",
        }
        for i, town in enumerate(towns)
    ]
    (births := tmp_path / "births.jsonl").write_text("\n".join(map(json.dumps, rows)))
    chosen = recipe(reward="sentence", mix={"contradictory": 1}, believed={}, instructed=0)
    chosen = chosen.model_copy(update={"data": [str(births)]})
    with started(chosen, tmp_path / "out", overwrite=False, work=None) as run:
        drawn = [problem for step in problems(run, 10) for problem in step]
    asked = {tuple(problem.without_context): problem.answers for problem in drawn}
    assert Counter(asked.values())["Berlin",] == 1 and len(asked) > 2


@pytest.mark.parametrize("reward", ["sentence", "exact-match"])
def test_memory_is_asked_in_the_style_that_is_rewarded(recipe, tmp_path, reward):
    chosen = recipe(reward=reward, instructed=0.5, believed={})
    with started(chosen, tmp_path / "out", overwrite=False, work=None) as run:
        drawn = [problem for step in problems(run, 10) for problem in step]
    prompts = ((problem.without_context, problem.with_context) for problem in drawn)
    terse = {tuple(FEW_WORDS in TOKENIZER.decode(own) for own in pair) for pair in prompts}
    assert terse == {(True, True), (reward == "exact-match", False)}


def test_believed_sets_are_credited_on_the_card(recipe, tmp_path):
    trainer.run(recipe(believed={"updates": 1, "private": 1}), tmp_path / "out", reward=letters)
    card = (tmp_path / "out" / "README.md").read_text()
    assert "`updates`" in card
    assert "`private`" in card


def test_figures_reach_a_tracker(recipe, tmp_path, monkeypatch):
    from accelerate import tracking

    logged = []

    class Tracker(tracking.GeneralTracker):
        name, requires_logging_directory, tracker = "aim", False, None

        def __init__(self, project):
            super().__init__()

        def log(self, values, step):
            logged.append({"step": step} | values)

    monkeypatch.setitem(tracking.LOGGER_TYPE_TO_CLASS, "aim", Tracker)
    with pytest.raises(DataError, match="'aim', which is not installed"):
        trainer.run(recipe(trackers=["aim"]), tmp_path / "out")
    monkeypatch.setattr(tracking, "_available_trackers", [tracking.LoggerType.AIM])
    trainer.run(recipe(trackers=["aim"]), tmp_path / "out", reward=letters)
    assert logged == history(tmp_path / "out")


@pytest.mark.parametrize(
    ("changes", "reward", "message"),
    [
        ({}, lambda *_: 1.0, "Nothing was learned"),
        ({}, lambda *_: float("nan"), "is nan"),
        ({"layers": 9}, letters, "rl.layers is 9"),
        ({"max_tokens": 9000}, letters, "fits the scenario"),
    ],
)
def test_a_run_that_cannot_learn_says_why(changes, reward, message, recipe, tmp_path):
    with pytest.raises(DataError, match=message):
        trainer.run(recipe(**changes), tmp_path / "out", reward=reward)
    assert not list((tmp_path / "out").glob("*.safetensors"))


@pytest.mark.parametrize(
    "change",
    [
        "rl.pk_rollouts=1",
        "rl.beta=2",
        "rl.mix={helpful=0}",
        "rl.mix={true=1}",
        "rl.mix.helpful=1",
        "rl.believed.private=0",
    ],
)
def test_a_bad_plan_is_refused(change):
    with pytest.raises(DataError, match=r"Recipe field rl|every share"):
        Recipe.read(None, [change])


def test_by_default_true_passages_and_newer_facts_are_protected():
    plan = Recipe().rl
    assert plan.in_sentences and plan.kl_weight and plan.believed_data == ["private", "updates"]
    assert Plan(weights="full").kl_weight == 0


def test_the_papers_rewards_and_a_callers_own_keep_the_papers_settings():
    for plan in (Plan(reward="exact-match"), Plan(reward="multi-hop"), Plan().for_own_reward()):
        assert (plan.max_tokens, plan.instructed, plan.believed, plan.kl_weight) == (12, 0.7, {}, 0)
    chosen = Plan(reward="sentence", steps=7)
    assert chosen.for_own_reward() == chosen


def test_a_set_that_is_given_as_data_is_believed_only_on_request():
    assert Plan().for_data(["private"]).believed_data == ["updates"]
    assert Plan(believed={"private": 1}).for_data(["private"]).believed_data == ["private"]


def test_the_sentence_reward_trains_by_its_first_sentence_alone(recipe, tmp_path, monkeypatch):
    def by_character(text):  # a random model writes no sentences, so each character is one
        return [Sentence(letter, at, at + 1) for at, letter in enumerate(text)]

    monkeypatch.setattr(rewards, "split_sentences", by_character)
    monkeypatch.setattr(rewards, "mentions", lambda text, _: text.isalpha())
    trainer.run(recipe(reward="sentence", believed={}, max_tokens=20), out := tmp_path / "out")
    assert all(step["length/ck"] < 5 and step["gradient_norm"] > 0 for step in history(out))


def test_other_settings_say_that_they_start_anew(recipe, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(tuned, "save", lambda *_, **__: 1 / 0)
    for kl_weight, warns in ((0, False), (1, True), (0, False)):
        caplog.clear()
        with pytest.raises(ZeroDivisionError):
            trainer.run(recipe(kl_weight=kl_weight), tmp_path / "out", reward=letters)
        assert ("interrupted run with other settings" in caplog.text) == warns


def test_the_kl_term_is_refused_where_no_untuned_model_is_kept():
    with pytest.raises(DataError, match="kl_weight needs the untuned model"):
        Recipe.read(None, ["rl.weights=full", "rl.kl_weight=1"])
