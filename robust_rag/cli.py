"""The `robust-rag` command. Retrievers are imported where they are used, to keep --help quick."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, echo
from typer.core import TyperCommand

from robust_rag.answer import Answer, Passage, Verdict
from robust_rag.commands import (
    ApiKeyOption,
    BaseUrlOption,
    ContactOption,
    WikiOption,
    make_app,
    run_app,
)
from robust_rag.errors import InputError
from robust_rag.evaluate.command import evaluate
from robust_rag.llm import RobustLLM
from robust_rag.retrieval.hits import DEFAULT_EMBEDDER, DEFAULT_K, EXACT_LIMIT, Hit
from robust_rag.retrieval.text import one_line, printable, single_spaced
from robust_rag.settings import DEFAULT_MODEL, Method, Settings

app = make_app("Answer questions from retrieved text, checked against what the model knows.")

EmbedderOption = Annotated[
    str | None,
    Option(help=f"The embedding model. By default the index's own, or {DEFAULT_EMBEDDER}."),
]
VerifierOption = Annotated[
    Path | None, Option(help="The folder of a verifier that you trained, in place of ours.")
]


class _Ask(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Every word from --context to the next option is a passage, never the question."""
        spread: list[str] = []
        for word in args:
            if spread[-2:-1] == ["--context"] and not re.fullmatch(r"--?[a-z]\S*|--", word):
                spread.append("--context")
            spread.append(word)
        return super().parse_args(ctx, spread)


@app.command(cls=_Ask)
def ask(
    question: Annotated[str, Argument(help="The question, in quotes, before --context.")],
    context: Annotated[
        list[str] | None, Option(help="One or more passages, each in quotes.")
    ] = None,
    index: Annotated[Path | None, Option(help="Search this index folder.")] = None,
    wikipedia: Annotated[
        bool, Option("--wikipedia", help="Search Wikipedia, sending it the question.")
    ] = False,
    k: Annotated[
        int | None, Option("-k", help=f"How many passages to retrieve; {DEFAULT_K} by default.")
    ] = None,
    embedder: EmbedderOption = None,
    contact: ContactOption = None,
    wiki: WikiOption = None,
    full_text: Annotated[
        bool, Option("--full-text", help="Read whole Wikipedia articles, not just introductions.")
    ] = False,
    no_cache: Annotated[
        bool, Option("--no-cache", help="Neither reuse nor keep Wikipedia's replies.")
    ] = False,
    model: Annotated[str, Option(help="A Hub id or a folder.")] = DEFAULT_MODEL,
    base_url: BaseUrlOption = None,
    api_key: ApiKeyOption = None,
    adapter: Annotated[str, Option(help="Weights: auto, rl, a folder or a Hub id.")] = "auto",
    method: Annotated[Method, Option(help="How the context is checked.")] = Settings.method,
    memory: Annotated[
        bool, Option(help="Use what the model knows, or else answer from the passages alone.")
    ] = Settings.use_memory,
    screen: Annotated[
        bool, Option(help="Keep irrelevant, outdated and injected text from the model.")
    ] = Settings.screen,
    false_alarm_rate: Annotated[
        float, Option(help="The share of true contexts that may be flagged.")
    ] = Settings.false_alarm_rate,
    max_tokens: Annotated[int | None, Option(help="The limit on the reply.")] = Settings.max_tokens,
    as_json: Annotated[bool, Option("--json", help="Print the whole answer as JSON.")] = False,
) -> None:
    """Answer a question from passages, an index or Wikipedia, and print the verdict and claims."""
    if bool(context) + bool(index) + wikipedia != 1:
        raise InputError("Give one of --context, --index and --wikipedia.")
    if context and (k is not None or embedder):
        raise InputError("-k and --embedder go with --index or --wikipedia.")
    if not wikipedia and (contact or wiki or full_text or no_cache):
        raise InputError("--contact, --wiki, --full-text and --no-cache go with --wikipedia.")
    llm = RobustLLM(
        model,
        base_url=base_url,
        api_key=api_key,
        adapter=adapter,
        method=method,
        use_memory=memory,
        screen=screen,
        false_alarm_rate=false_alarm_rate,
        max_tokens=max_tokens,
    )
    k = DEFAULT_K if k is None else k
    hits: list[Hit] = []
    passages = [Passage(text) for text in context or ()]
    if index:
        from robust_rag.retrieval.index import Index

        if not (hits := Index(index, embedder=embedder).search(question, k)):
            raise InputError(f"The index {one_line(index)} holds no passages.")
    elif wikipedia:
        from robust_rag.retrieval.wikipedia import CACHE_DAYS, Wikipedia

        days = 0 if no_cache else CACHE_DAYS
        site = Wikipedia(
            contact, wiki=wiki or "en", full_text=full_text, embedder=embedder, cache_days=days
        )
        if not (hits := site.search(question, k)):
            raise InputError("Wikipedia has no article for this question; try other words.")
    elif not any(passage.text.strip() for passage in passages):
        raise InputError("--context is empty.")
    passages += [hit.titled() for hit in hits]
    if as_json:
        _print_json(llm.answer(question, passages), hits)
        return
    for chunk in llm.stream(question, context=passages):
        echo(printable(chunk.text), nl=False)
        if chunk.answer:
            _print_verdict(chunk.answer, hits)


@app.command()
def check(
    replies_file: Annotated[
        Path, Argument(help="A log of questions, passages and replies: JSON Lines, JSON or CSV.")
    ],
    out: Annotated[Path, Option(help="The folder for results.jsonl and report.html.")],
    verifier: VerifierOption = None,
    device: Annotated[str, Option(help="For the verifier: auto, cpu, cuda...")] = "auto",
) -> None:
    """Check each claim of logged replies, and write a report. A second run resumes the first."""
    from robust_rag.reports.checking import REPORT_FILE, RESULTS_FILE, check_log

    results = check_log(replies_file, out, verifier=verifier, device=device)
    counts = Counter(result["verdict"] for result in results)
    totals = (f"{counts[verdict]:,} {verdict}" for verdict in Verdict if counts[verdict])
    echo(f"Replies: {', '.join(totals)}.")
    echo(f"Wrote {one_line(out / RESULTS_FILE)} and {one_line(out / REPORT_FILE)}.")


@app.command("audit")
def audit_index(
    index: Annotated[Path, Argument(help="The folder that `robust-rag index` wrote.")],
    out: Annotated[Path, Option(help="The folder for audit.json and audit.html.")],
    min_score: Annotated[
        float | None, Option(help="The least score of a finding, from 0 to 1. Less finds more.")
    ] = None,
    embedder: EmbedderOption = None,
    verifier: VerifierOption = None,
    device: Annotated[str, Option(help="For the models: auto, cpu, cuda...")] = "auto",
) -> None:
    """Find statements that contradict each other. A second run reads only what has changed."""
    from robust_rag.audit.run import FINDINGS_FILE, MIN_SCORE, PAGE_FILE, audit
    from robust_rag.retrieval.index import Index

    opened = Index(index, embedder=embedder, device=device)
    least = MIN_SCORE if min_score is None else min_score
    findings = audit(opened, out, min_score=least, verifier=verifier, device=device)
    echo(f"Findings: {len(findings):,}. Passages: {len(opened):,}.")
    echo(f"Wrote {one_line(out / FINDINGS_FILE)} and {one_line(out / PAGE_FILE)}.")


@app.command("index")
def index_files(
    out: Annotated[Path, Option(help="The index folder. An existing index is updated.")],
    paths: Annotated[
        list[str] | None, Argument(help="Files and folders, or a Wikipedia XML dump.")
    ] = None,
    embedder: EmbedderOption = None,
    device: Annotated[str, Option(help="For the embedding model: auto, cpu, cuda...")] = "auto",
    remove: Annotated[
        list[str] | None, Option(help="A file or folder whose passages to remove. May be repeated.")
    ] = None,
    prune: Annotated[
        bool, Option("--prune", help="Also remove deleted files that were named one by one.")
    ] = False,
    exact_limit: Annotated[
        int | None,
        Option(help=f"Compress an index of more passages than this; {EXACT_LIMIT} by default."),
    ] = None,
) -> None:
    """Index documents for `ask --index`, or bring an index in line with their folders."""
    from robust_rag.retrieval.build import build_index

    if not (paths or remove or prune):
        raise InputError("Name the files or folders to index.")
    done = build_index(
        paths or [],
        out,
        embedder=embedder,
        remove=remove or [],
        prune=prune,
        exact_limit=exact_limit,
        device=device,
    )
    for path, reason in done.removals.items():
        echo(f"Removed {one_line(path)}: {one_line(reason)}.")
    echo(
        f"Files: {done.added} added, {done.updated} updated, {done.unchanged} unchanged, "
        f"{done.removed} removed, {len(done.skipped)} skipped. "
        f"Passages in {one_line(out)}: {done.passages}."
    )


@app.command()
def download(
    model: Annotated[str, Option(help="A Hub id or a folder.")] = DEFAULT_MODEL,
    revision: Annotated[str | None, Option(help="The model's branch, tag or commit.")] = None,
    adapter: Annotated[
        list[str] | None, Option(help="Weights: auto, rl, a folder or a Hub id. May be repeated.")
    ] = None,
    method: Annotated[Method, Option(help="Only robust needs the encoders.")] = Settings.method,
    embedder: Annotated[str, Option(help="For an index or Wikipedia.")] = DEFAULT_EMBEDDER,
    retrieval: Annotated[bool, Option(help="Whether to fetch the embedding model.")] = True,
    multilingual: Annotated[
        bool, Option(help="Whether to fetch the verifier for other languages than English.")
    ] = True,
) -> None:
    """Fetch every model and see that it loads, so that later runs need no network."""
    llm = RobustLLM(model, revision=revision, adapter=adapter or "auto", method=method).load()
    if multilingual and llm.components.verifiers:
        llm.components.verifiers(True)
    if retrieval:
        from robust_rag.retrieval.dense import load_embedder

        load_embedder(embedder)
    echo("Everything is here. Set HF_HUB_OFFLINE=1 to keep later runs off the network.")


app.command("eval")(evaluate)


@app.command("import-reft")
def import_reft(
    source: Annotated[Path, Argument(help="The folder that pyreft saved.")],
    model: Annotated[str, Option(help="The model that it was trained on: a Hub id or a folder.")],
    positions: Annotated[
        str, Option(help="The prompt's first and last tokens that it edits: f7+l7, f7 or l1.")
    ],
    out: Annotated[Path, Option(help="The adapter folder to write.")],
    share_weights: Annotated[
        bool | None,
        Option(
            "--share-weights/--separate-weights",
            help="Whether each intervention edits both ends of the prompt. By default it does, "
            "unless the list of layers is given twice over.",
        ),
    ] = None,
    activation: Annotated[str, Option(help="The act_fn that it was trained with.")] = "linear",
    revision: Annotated[str | None, Option(help="The model's branch, tag or commit.")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace an adapter that is already there.")
    ] = False,
) -> None:
    """Make an adapter from LoReFT weights that pyreft saved, for the method plain."""
    from robust_rag.adapters import loreft_store

    config = loreft_store.import_reft(
        source,
        out,
        model=model,
        positions=positions,
        share_weights=share_weights,
        activation=activation,
        revision=revision,
        overwrite=overwrite,
    )
    echo(f"Wrote {one_line(out)}, with these edits:")
    for site in config.sites:
        echo(f"  {site}")


def _print_json(answer: Answer, hits: list[Hit]) -> None:
    fields = answer.to_dict()
    for passage, hit in zip(fields["passages"], hits, strict=False):
        passage |= {"text": hit.text, "score": hit.score} | hit.metadata()
    for claim in fields["claims"] if hits else ():
        moved = (_without_title(own, hits[own["passage"]]) for own in claim["citations"])
        claim["citations"] = [own for own in moved if own["end"]]
    echo(json.dumps(fields, indent=2))


def _without_title(citation: dict[str, int], hit: Hit) -> dict[str, int]:
    """The check read the passage under its heading path, and the JSON shows the bare text."""
    title_length = len(hit.titled().text) - len(hit.text)
    return citation | {edge: max(citation[edge] - title_length, 0) for edge in ("start", "end")}


def _print_verdict(answer: Answer, hits: list[Hit]) -> None:
    echo(f"\n\nVerdict: {answer.verdict} ({one_line(answer.reason)})")
    _print_claims(answer, hits)
    if hits:
        echo("Sources:")
    stances = {(passage.text, passage.source): passage.stance for passage in answer.passages}
    for number, hit in enumerate(hits, 1):
        stance = stances.get((hit.titled().text, hit.source))
        echo(f"  [{number}] {_name(hit)}" + (f": {stance}" if stance else ""))


def _print_claims(answer: Answer, hits: list[Hit]) -> None:
    if answer.claims:
        echo("Claims:")
    for claim in answer.claims:
        echo(f"  {claim.status}: {one_line(single_spaced(claim.text))}")
        for citation in claim.citations:
            name = _name(hits[citation.passage]) if hits else "--context"
            sentence = answer.passages[citation.passage].text[citation.start : citation.end]
            echo(f"    [{citation.passage + 1}] {name}")
            echo(f'        "{one_line(single_spaced(sentence))}"')


def _name(hit: Hit) -> str:
    return one_line(f"{hit.heading_path} ({hit.source})" if hit.heading_path else hit.source)


def main() -> None:
    run_app(app)
