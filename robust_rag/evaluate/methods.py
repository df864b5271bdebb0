"""Make methods ready to run: load their weights, and share what they have in common."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from robust_rag.adapters import folder, store, tuned
from robust_rag.adapters.folder import BaseConfig
from robust_rag.adapters.stack import names_bundled_rl
from robust_rag.check import calibration
from robust_rag.check.context import Judge, StartCheck
from robust_rag.check.entailment import Verifiers
from robust_rag.check.verdict import decide
from robust_rag.engine.language_model import LanguageModel
from robust_rag.errors import AdapterError
from robust_rag.evaluate import choices, contrast, prompting
from robust_rag.evaluate.choices import Choice
from robust_rag.evaluate.reuse import ReusingGrft
from robust_rag.evaluate.trial import Bench, Method, Said, Trial
from robust_rag.generators import Generator, Prompt
from robust_rag.generators.local import LocalGenerator
from robust_rag.grft.paper import PaperCheck
from robust_rag.journal import digest
from robust_rag.loading import calibration_for, drafter_for
from robust_rag.pipeline import Components, Pipeline
from robust_rag.prompts import read
from robust_rag.refining import NoticedAnswers
from robust_rag.settings import Settings

RATES = (0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3)
"""The values of false_alarm_rate at which the judge alone also gives its verdict."""
_PUBLIC = [name for name, gate in choices.GATES.items() if gate == "supervised"]
_DECISIVE = (
    "adapters/grft",
    "check/**/*",
    "earlier_steps",
    "encoders/*",
    "engine/*",
    "generators/*",
    "grft/*",
    "held_reply",
    "loading",
    "notices",
    "outcome",
    "pipeline",
    "refining",
    "runtime/*",
    "second_reply",
    "sentences",
    "settings",
    "stops",
    "text",
    "thinking",
    "translations",
    "verifying",
    "prompts/*",
    "evaluate/contrast",
    "evaluate/methods",
    "evaluate/predictions",
    "evaluate/prompt*",
    "evaluate/reuse",
    "evaluate/stated_verdicts",
    "evaluate/trial",
)


def locate(chosen: Sequence[Choice]) -> dict[str, Path]:
    """The folder of each named set of weights, which must suit its method."""
    paths = {}
    for choice in chosen:
        if choice.weights is None or (choice.weights == "auto" and choice.name in _PUBLIC):
            continue
        if (choice.name, choice.weights) == ("robust", choices.NONE):
            continue
        if choice.name in choices.RL and names_bundled_rl(choice.weights):
            continue
        path = paths[choice.weights] = folder.locate(choice.weights)
        config = folder.read_config(path, BaseConfig)
        gate = config.recipe.get("gate", "supervised")
        fits = config.kind == "grft" and gate == choices.GATES.get(choice.name)
        fits = fits or (config.kind, choice.name) == ("judge", "robust")
        if choice.name in (*choices.TUNED, *choices.RL):
            fits = choice.name in choices.RL if config.by_rl else config.kind == choice.name
        if not fits:
            raise AdapterError(
                f"{path} does not hold weights for the method {choice.name}. Make some with "
                f"`{choices.training(choice.name)}`."
            )
    return paths


def load(bench: Bench, chosen: Sequence[Choice], paths: dict[str, Path]) -> list[Method]:
    @cache
    def weights_at(
        path: Path | None, model: LanguageModel, for_judge: bool, /
    ) -> store.Weights | None:
        return store.for_model(model, store.load_any(path) if path else None, for_judge=for_judge)

    def one(choice: Choice) -> Method:
        if choice.weights is None:
            return untrained(choice.name, bench)
        if not isinstance(bench.generator, LocalGenerator):
            return of_judge(bench, None)  # the only method with weights that a server can run
        model = bench.generator.model
        path = paths.get(choice.weights)
        for_judge = choice.name in ("robust", "rl-robust")
        if choice.name in choices.RL:
            path = path or store.bundled_rl(model)
            config = folder.read_config(path, tuned.TunedConfig)
            method = of_rl(tuned.load(path, model), config, config.weights_sha256)
            if for_judge:
                method = _under_judge(method)
            return replace(method, parameters=method.parameters + tuned.count_parameters(path))
        if path and choice.name in choices.TUNED:
            config = folder.read_config(path, tuned.TunedConfig)
            method = of_tuned(tuned.load(path, model), config, config.weights_sha256)
            return replace(method, parameters=tuned.count_parameters(path))
        weights = None if choice.weights == choices.NONE else weights_at(path, model, for_judge)
        if for_judge:
            return of_judge(bench, weights)
        return of_grft(choice.name, bench, store.require_grft(model, weights))

    return [replace(one(choice), label=choice.label) for choice in chosen]


def untrained(name: str, bench: Bench) -> Method:
    replies: dict[str, Callable[[Trial], Awaitable[Said]]] = {
        "plain": partial(_product, None, None, "plain"),
        "closed-book": prompting.closed_book,
        "system-prompt": prompting.system_prompt,
        "icl": prompting.in_context,
        "cot": prompting.chain_of_thought,
        "astute": prompting.astute,
        "cad": partial(contrast.reply, contrast.cad),
        "ck-plug": partial(contrast.reply, contrast.ck_plug),
    }
    identity = _identity(bench.generator, name)
    return Method(name=name, label=name, bench=bench, reply=replies[name], identity=identity)


def of_grft(name: str, bench: Bench, adapter: store.Adapter) -> Method:
    grft, config = adapter.grft, adapter.config
    start_check = partial(PaperCheck, ReusingGrft(adapter))
    used = [grft.basis, grft.target, *([] if name == "grft-no-gate" else [grft.gate])]
    weights = [tensor.flatten().tolist() for tensor in grft.state_dict().values()]
    return Method(
        name=name,
        label=name,
        bench=bench,
        reply=partial(_product, start_check, None, name if name in _PUBLIC else "grft"),
        identity=_identity(bench.generator, name, config.layer, config.positions, weights),
        config=config,
        parameters=sum(p.numel() for part in used for p in part.parameters()),
    )


def of_judge(bench: Bench, weights: store.Weights | None) -> Method:
    generator = bench.generator
    chosen, drafter = calibration_for(generator, weights), drafter_for(weights, ReusingGrft)
    extractor = bench.extractor(chosen.reader, store.reader_revision(weights))
    start_check = Judge(chosen, extractor, drafter, RATES)
    probes = (chosen.private, *chosen.gates.values())
    sizes = [len(h.weights) for h in chosen.heads.values()] + [len(p.weights) for p in probes]
    config = store.config_of(weights) if weights else None
    fitted_by = config if config and config.judge else calibration.general()
    return Method(
        name="robust",
        label="robust",
        bench=bench,
        reply=partial(_product, start_check, bench.verifiers, "robust"),
        identity=_identity(
            generator, "robust", chosen.model_dump(), config and config.model_dump()
        ),
        config=config,
        calibrated_on=fitted_by.recipe.get("judge_data", ()),
        parameters=sum(sizes) + len(sizes),
    )


def of_tuned(model: LanguageModel, config: BaseConfig, weights: object) -> Method:
    """`weights` is any JSON value that tells these weights from others."""
    kind, generator = config.kind, LocalGenerator(model)
    identity = _identity(generator, kind, weights)
    return Method(
        name=kind,
        label=kind,
        bench=Bench.local(generator),
        reply=prompting.stated_verdict,
        identity=identity,
        config=config,
    )


def of_rl(model: LanguageModel, config: BaseConfig, weights: object) -> Method:
    reply = partial(_product, None, None, "plain")
    return replace(of_tuned(model, config, weights), name="rl", label="rl", reply=reply)


def _under_judge(rl: Method) -> Method:
    judged = of_judge(rl.bench, None)
    identity = digest(rl.identity, judged.identity)
    return replace(judged, name="rl-robust", identity=identity, config=rl.config)


async def _product(
    start_check: StartCheck | None, verifiers: Verifiers | None, method: Any, trial: Trial
) -> Said:
    """Through the very code that answers a call to `RobustLLM`."""
    components = Components(trial.session.generator, start_check, verifiers, NoticedAnswers())
    settings = Settings(method=method, max_tokens=trial.max_tokens)
    pipeline = Pipeline(components, read(trial.request), settings)
    answer = await pipeline.answer(trial.session)
    finish = partial(trial.finish, Prompt(trial.messages))
    verdict = None if method == "plain" else answer.verdict
    said = Said(answer.text, finish, answer.short_answer, verdict, answer.gate, answer.confidence)
    if not (scores := pipeline.scores):
        return said
    verdicts = {str(rate): decide(scores, pipeline.parsed, rate).verdict for rate in RATES}
    return replace(said, verdicts=verdicts)


def _identity(generator: Generator, *more: object) -> str:
    return digest(_source(), generator.name, generator.identity(), more)


@cache
def _source() -> str:
    """The code that decides a prediction, so that results from before a change are not reused."""
    package = Path(__file__).parent.parent
    files = sorted(path for pattern in _DECISIVE for path in package.glob(f"{pattern}.py"))
    files += sorted(package.glob("encoders/bundled/*/*.json"))
    return digest([path.read_text(encoding="utf-8") for path in files])
