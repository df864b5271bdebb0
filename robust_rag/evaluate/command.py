"""`robust-rag eval`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option, echo

from robust_rag.commands import ApiKeyOption, BaseUrlOption, ContactOption, WikiOption
from robust_rag.data.scenario import Scenario
from robust_rag.errors import InputError
from robust_rag.evaluate import choices, plan
from robust_rag.evaluate.prompts import PromptName
from robust_rag.retrieval.hits import DEFAULT_EMBEDDER, Retriever
from robust_rag.settings import DEFAULT_MODEL, Settings


def evaluate(
    data: Annotated[str, Option(help="A data set's name, or a question file.")],
    out: Annotated[Path, Option(help="The results folder. Run again with it to resume.")],
    methods: Annotated[
        str | None,
        Option(
            help=f"With commas, each as NAME or NAME=WEIGHTS; by default {choices.DEFAULT}, or on "
            f"a server plain,robust: {', '.join(choices.NAMES)}."
        ),
    ] = None,
    scenarios: Annotated[
        str | None,
        Option(
            help=f"With commas, each as NAME or NAME=N; by default all but the last five: "
            f"{', '.join(Scenario)}."
        ),
    ] = None,
    n: Annotated[int, Option("--n", "-n", min=1, help="The most cases in a scenario.")] = 100,
    split: Annotated[
        Literal["test", "validation"], Option(help="Tune on validation; report on test.")
    ] = "test",
    index: Annotated[Path | None, Option(help="Take distracting passages from this index.")] = None,
    wikipedia: Annotated[
        bool, Option("--wikipedia", help="Or from Wikipedia, sending it the questions.")
    ] = False,
    contact: ContactOption = None,
    wiki: WikiOption = None,
    model: Annotated[str, Option(help="A Hub id or a folder.")] = DEFAULT_MODEL,
    base_url: BaseUrlOption = None,
    api_key: ApiKeyOption = None,
    adapter: Annotated[str, Option(help="Weights for the Grft methods and robust.")] = "auto",
    revision: Annotated[str | None, Option(help="The model's branch, tag or commit.")] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda and so on.")] = "auto",
    dtype: Annotated[str, Option(help="auto, float32, bfloat16, float16 or int8.")] = "auto",
    embedder: Annotated[
        str, Option(help="Finds wrong answers, and measures closeness.")
    ] = DEFAULT_EMBEDDER,
    prompt: Annotated[PromptName, Option(help="short also asks for a few words.")] = "default",
    max_tokens: Annotated[int, Option(min=1, help="The limit on a reply.")] = plan.MAX_TOKENS,
    timed: Annotated[int, Option(min=0, help="Cases to answer again, for their cost.")] = 10,
) -> None:
    """Measure methods by scenario, on a data set or on your own questions."""
    if index and wikipedia:
        raise InputError("Give --index or --wikipedia, not both.")
    if not wikipedia and (contact or wiki):
        raise InputError("--contact and --wiki go with --wikipedia.")
    chosen = choices.parse(methods or ("robust" if base_url else choices.DEFAULT), adapter)
    settings = Settings(model, base_url=base_url, api_key=api_key, revision=revision)
    server = None
    if not settings.is_local:
        from robust_rag.generators.openai import OpenAIGenerator  # the client is slow to import

        choices.require_servable(chosen)
        server = OpenAIGenerator(settings)
    retriever: Retriever | None = None
    distractors = "the data's own passages"
    if index:
        from robust_rag.retrieval.index import Index

        retriever = opened = Index(index)
        distractors = f"an index of {len(opened):,} passages"
    elif wikipedia:
        from robust_rag.retrieval.wikipedia import Wikipedia

        retriever, distractors = Wikipedia(contact, wiki=wiki or "en"), "Wikipedia's search"
    wanted = plan.Plan(
        data=data,
        methods=chosen,
        scenarios=plan.scenarios(scenarios, n),
        split=split,
        model=model,
        on_server=server is not None,
        revision=revision,
        device=device,
        dtype=dtype,
        embedder=embedder,
        prompt=prompt,
        max_tokens=max_tokens,
        timed=timed,
        distractors=distractors,
    )
    from robust_rag.evaluate.evaluation import run  # imports torch

    if report := run(wanted, out, retriever, server):
        echo(f"{report}\nThe tables, every prediction and the plots are in {out}.")
