"""Make methods ready to run: load their weights, and share what they have in common."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from robust_rag.adapters import folder, store, tuned
from robust_rag.adapters.folder import BaseConfig
from robust_rag.adapters.stack import names_bundled_rl
from robust_rag.engine.fingerprint import Fingerprint
from robust_rag.engine.language_model import LanguageModel
from robust_rag.engine.programs import Program
from robust_rag.errors import AdapterError
from robust_rag.evaluate import choices, contrast, prompting
from robust_rag.evaluate.choices import Choice
from robust_rag.evaluate.trial import Bench, Method, Said, Trial
from robust_rag.journal import digest
from robust_rag.judge.inquiry import Judge
from robust_rag.judge.responder import Responder
from robust_rag.prompts import read
from robust_rag.settings import Settings

RATES = (0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3)
"""The values of false_alarm_rate at which "robust" also gives its verdict."""
_PUBLIC = [name for name, gate in choices.GATES.items() if gate == "supervised"]
_DECISIVE = (
    "adapters/grft",
    "adapters/calibration",
    "judge/*",
    "model/*",
    "prompts/*",
    "evaluate/contrast",
    "evaluate/methods",
    "evaluate/predictions",
    "evaluate/prompt*",
    "evaluate/trial",
)
_PREFIXES = {"system-prompt": prompting.SYSTEM, "icl": prompting.EXAMPLES}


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


def load(model: LanguageModel, chosen: Sequence[Choice], paths: dict[str, Path]) -> list[Method]:
    bench = Bench(model)

    def one(choice: Choice) -> Method:
        if choice.weights is None:
            return untrained(choice.name, bench)
        path = paths.get(choice.weights)
        if choice.name in choices.RL:
            path = path or store.bundled_rl(model)
            config = folder.read_config(path, tuned.TunedConfig)
            method = of_rl(tuned.load(path, model), config, config.weights_sha256)
            if choice.name == "rl-robust":
                method = _under_judge(method, store.for_model(model, None))
            return replace(method, parameters=method.parameters + tuned.count_parameters(path))
        if path and choice.name in choices.TUNED:
            config = folder.read_config(path, tuned.TunedConfig)
            method = of_tuned(tuned.load(path, model), config, config.weights_sha256)
            return replace(method, parameters=tuned.count_parameters(path))
        weights = None
        if choice.weights != choices.NONE:
            weights = store.for_model(model, store.load_any(path) if path else None)
        if choice.name == "robust":
            return of_judge(bench, weights)
        return of_grft(choice.name, bench, store.require_grft(model, weights))

    return [replace(one(choice), label=choice.label) for choice in chosen]


def untrained(name: str, bench: Bench) -> Method:
    if name in _PREFIXES:
        bench.expect(_PREFIXES[name])
    replies: dict[str, Callable[[Trial], Program[Said]]] = {
        "plain": partial(_product, Responder(bench.model, None), "plain"),
        "closed-book": prompting.closed_book,
        "system-prompt": prompting.system_prompt,
        "icl": prompting.in_context,
        "cot": prompting.chain_of_thought,
        "astute": prompting.astute,
        "cad": partial(contrast.reply, contrast.cad),
        "ck-plug": partial(contrast.reply, contrast.ck_plug),
    }
    identity = _identity(bench.model, name)
    return Method(name=name, label=name, bench=bench, reply=replies[name], identity=identity)


def of_grft(name: str, bench: Bench, adapter: store.Adapter) -> Method:
    model, grft, config = bench.model, adapter.grft, adapter.config
    responder = Responder(model, Judge(model, adapter, recaller=bench.recaller))
    used = [grft.basis, grft.target, *([] if name == "grft-no-gate" else [grft.gate])]
    weights = [tensor.flatten().tolist() for tensor in grft.state_dict().values()]
    return Method(
        name=name,
        label=name,
        bench=bench,
        reply=partial(_product, responder, name if name in _PUBLIC else "grft"),
        identity=_identity(model, name, config.layer, config.positions, weights),
        config=config,
        parameters=sum(p.numel() for part in used for p in part.parameters()),
    )


def of_judge(bench: Bench, weights: store.Weights | None) -> Method:
    model, (adapter, calibration) = bench.model, store.judging(weights)
    judge = Judge(model, adapter, calibration, bench.reader(calibration.reader), bench.recaller)
    probes = (calibration.local, *calibration.gates.values())
    sizes = [len(h.weights) for h in calibration.heads.values()] + [len(p.weights) for p in probes]
    config = store.config_of(weights) if weights else None
    own = config and config.judge
    return Method(
        name="robust",
        label="robust",
        bench=bench,
        reply=partial(_product, Responder(model, judge), "robust"),
        identity=_identity(
            model, "robust", calibration.model_dump(), config and config.model_dump()
        ),
        config=config,
        calibrated_on=(config if config and own else store.general()).recipe.get("judge_data", ()),
        parameters=sum(sizes) + len(sizes),
    )


def of_tuned(model: LanguageModel, config: BaseConfig, weights: object) -> Method:
    """`weights` is any JSON value that tells these weights from others."""
    kind = config.kind
    identity = _identity(model, kind, weights)
    return Method(
        name=kind,
        label=kind,
        bench=Bench(model),
        reply=prompting.spoken_verdict,
        identity=identity,
        config=config,
    )


def of_rl(model: LanguageModel, config: BaseConfig, weights: object) -> Method:
    reply = partial(_product, Responder(model, None), "plain")
    return replace(of_tuned(model, config, weights), name="rl", label="rl", reply=reply)


def _under_judge(rl: Method, weights: store.Weights | None) -> Method:
    judged = of_judge(rl.bench, weights)
    seen = [*judged.calibrated_on, *(judged.config.recipe.get("data", ()) if judged.config else ())]
    identity = digest(rl.identity, judged.identity)
    return replace(
        judged, name="rl-robust", identity=identity, config=rl.config, calibrated_on=seen
    )


def _product(responder: Responder, method: Any, trial: Trial) -> Program[Said]:
    """Through the very code that answers a call to `RobustLLM`."""
    call = responder.call(read(trial.request), shared=trial.shared)
    answer = yield from call.answer(Settings(method=method, max_tokens=trial.max_tokens))
    finish = partial(trial.finish, trial.model.tokenizer.prompt(trial.messages))
    verdict = None if method == "plain" else answer.verdict
    said = Said(answer.text, finish, answer.short_answer, verdict, answer.gate, answer.confidence)
    if not (call.inquiry and call.weighing):
        return said
    return replace(said, verdicts={str(rate): call.inquiry.again(rate).verdict for rate in RATES})


def _identity(model: LanguageModel, *more: object) -> str:
    weights = asdict(Fingerprint.of(model.model))
    return digest(_source(), model.name, weights, str(model.model.dtype), more)


@cache
def _source() -> str:
    """The code that decides a prediction, so that results from before a change are not reused."""
    package = Path(__file__).parent.parent
    files = sorted(path for pattern in _DECISIVE for path in package.glob(f"{pattern}.py"))
    return digest([path.read_text(encoding="utf-8") for path in files])
