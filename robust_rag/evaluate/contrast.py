"""Baselines that choose each token from the logits with the context and those without it."""

from collections.abc import Callable, Sequence
from functools import partial

from torch import Tensor
from torch.special import entr

from robust_rag.answer import Message
from robust_rag.check.short_answers import DRAFT_TOKENS, STOPS
from robust_rag.engine.programs import Program
from robust_rag.engine.tokens import Detokenizer
from robust_rag.evaluate.trial import Said, Trial
from robust_rag.generators.local import LocalSession
from robust_rag.stops import StopFilter

Mix = Callable[[Tensor, Tensor], Tensor]  # (context, memory) to scores, each (vocabulary)


def cad(context: Tensor, memory: Tensor, a: float = 0.5) -> Tensor:
    """Context-aware decoding (Shi et al.), which leans away from memory."""
    return (1 + a) * context - a * memory


def ck_plug(context: Tensor, memory: Tensor, a: float = 0.75) -> Tensor:
    """CK-PLUG (Bi et al.). Where it steps in, a = 0.5 is plain RAG and a = 1 is memory alone."""
    if _entropy(memory) < 2 * _entropy(context):
        return a * memory + (1 - a) * (context - memory)
    return context


async def reply(mix: Mix, trial: Trial) -> Said:
    session = trial.session
    assert isinstance(session, LocalSession)

    async def write(max_tokens: int, stop: Sequence[str], lead: str) -> str:
        turns = (trial.messages, trial.closed_book)
        return await session.run(_decode(mix, session, turns, max_tokens, stop, lead))

    return Said(await write(trial.max_tokens, (), ""), partial(write, DRAFT_TOKENS, STOPS))


def _decode(
    mix: Mix,
    session: LocalSession,
    turns: Sequence[Sequence[Message]],
    max_tokens: int,
    stop: Sequence[str],
    lead: str,
) -> Program[str]:
    model = session.generator.model
    tokenizer = model.tokenizer
    prompts = [tokenizer.prompt(each, thinking=False) + tokenizer.encode(lead) for each in turns]
    scans = [model.scan(prompt, after=session.context) for prompt in prompts]
    stops, detokenizer = StopFilter((*stop, *tokenizer.turn_ends)), Detokenizer(tokenizer)
    text = ""
    for left in reversed(range(min(max_tokens, model.window - len(prompts[0])))):
        yield scans
        token = int(mix(*(scan.logits for scan in scans)).argmax())
        ended = token in model.end_tokens
        last = ended or not left
        text += stops.feed(detokenizer.add([] if ended else [token], last=last), last=last)
        if last or stops.stopped:
            break
        for scan in scans:
            scan.append(token)
    session.context = scans[0].cache
    return text


def _entropy(logits: Tensor) -> Tensor:
    return entr(logits.softmax(0)).sum()
