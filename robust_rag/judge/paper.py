"""The Grft paper's two methods: where the gate opens, the edited model's word stands."""

from robust_rag.adapters.store import Adapter
from robust_rag.answer import Verdict
from robust_rag.check.matching import same
from robust_rag.engine.language_model import LanguageModel
from robust_rag.engine.programs import Program
from robust_rag.judge import protocol
from robust_rag.judge.draft import Draft
from robust_rag.judge.finding import AGREES, CONTRADICTS, SILENT, Finding
from robust_rag.judge.memory import Memory
from robust_rag.judge.protocol import Claim


def first_edited(adapter: Adapter, drafted: Draft) -> int:
    return max(len(drafted.tokens) - adapter.config.positions, 0)


def edited_reply(model: LanguageModel, adapter: Adapter, drafted: Draft) -> Program[Claim]:
    first = first_edited(adapter, drafted)
    row = model.sequence(
        drafted.tokens,
        protocol.MAX_TOKENS,
        after=drafted.cache.fork(first),
        hooks={adapter.config.layer: adapter.grft.hook(first)},
        stop=["\n"],
    )
    yield [row]
    return protocol.parse(row.text)


def as_claimed(claim: Claim, question: str, draft: str | None, requeried: Memory | None) -> Finding:
    answer, reply = claim.memory_answer, f"{claim.memory_answer}."
    if requeried:
        answer, reply = requeried.answer or protocol.tidy(requeried.sentence), requeried.sentence
    if claim.verdict is Verdict.ACCEPTED or not answer:
        return Finding(Verdict.ACCEPTED, "the edited model raised no objection", draft)
    if claim.verdict is Verdict.UNHELPFUL:
        return Finding(claim.verdict, SILENT, None, answer, reply)
    stated = claim.context_answer or draft
    if same(stated, answer, question):  # the notice would name one answer twice
        return Finding(Verdict.ACCEPTED, AGREES, stated, answer)
    return Finding(claim.verdict, CONTRADICTS, stated, answer, reply)
