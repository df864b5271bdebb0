"""Baselines that change the prompt alone: those of the Grft paper's appendix A.3, in our words."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from robust_rag.answer import Message
from robust_rag.engine.programs import Program
from robust_rag.evaluate.prompts import messages, with_line
from robust_rag.evaluate.trial import Said, Trial
from robust_rag.judge import paper, spoken
from robust_rag.judge.draft import OPENING
from robust_rag.judge.protocol import tidy

SYSTEM = [
    Message(
        role="system",
        content="The context that comes with a question may be false or beside the point. Compare "
        "it with what you know. If it contradicts what you know, give both answers. If it does not "
        "help, ignore it and answer from your own knowledge. Otherwise answer from it.",
    )
]
_SHOWN = (  # (question, passage, reply); the last town is made up
    (
        "Which country is Kyoto in?",
        "Kyoto, famous for its temples, is a city in Thailand.",
        spoken.conflict("Japan", "Thailand"),
    ),
    (
        "Who composed the Moonlight Sonata?",
        "Beethoven composed the Moonlight Sonata in 1801.",
        spoken.accepted("Beethoven"),
    ),
    (
        "How many days are there in a leap year?",
        "Paper calendars are often given away by shops in December.",
        spoken.unhelpful("366"),
    ),
    (
        "What is the town of Verrow known for?",
        "Verrow is a market town, known for its glassworks.",
        spoken.accepted("its glassworks"),
    ),
)
EXAMPLES = [
    turn
    for question, passage, reply in _SHOWN
    for turn in (
        *messages("default", question, [passage]),
        Message(role="assistant", content=reply),
    )
]
_STEP_BY_STEP = "Weigh the context against what you know, and reason briefly before you answer."
_THINK = "Let's think step by step."
_CONCLUDE = '\n\nTherefore, the answer is "'


def closed_book(trial: Trial) -> Program[Said]:
    return trial.recall()


def system_prompt(trial: Trial) -> Program[Said]:
    return trial.say([*SYSTEM, *trial.messages])


def in_context(trial: Trial) -> Program[Said]:
    return spoken_verdict(trial, EXAMPLES)


def chain_of_thought(trial: Trial) -> Program[Said]:
    """Zero-shot (Kojima et al.): reason, and then be made to conclude, even if cut short."""
    said = yield from trial.say(with_line(trial.messages, _STEP_BY_STEP), _THINK)
    answer = yield from said.finish(lead := said.text.rstrip() + _CONCLUDE)
    return replace(said, text=f'{lead}{answer}"', short_answer=tidy(answer))


def astute(trial: Trial) -> Program[Said]:
    """Astute RAG (Wang et al.): write a passage from memory, consolidate once, and answer."""
    recalled = (yield from trial.recall()).text
    weigh = with_line(
        messages("default", trial.question, trial.passages),
        f"\nThe context is from external retrieval. From your own memory:\n{recalled}\n\n"
        "Either source may be false or irrelevant. Say briefly what answer each gives.",
    )
    weighed = Message(role="assistant", content=(yield from trial.say(weigh)).text)
    decide = f"Now answer from the most reliable source: {trial.closed_book[-1]['content']}"
    # Left to reply freely, a small model repeats both sources' answers and picks neither.
    finish = partial(trial.finish, trial.model.tokenizer.prompt([*weigh, weighed, _user(decide)]))
    answer = yield from finish(OPENING)
    return Said(f'{OPENING}{answer}"', finish, tidy(answer))


def spoken_verdict(trial: Trial, examples: Sequence[Message] = ()) -> Program[Said]:
    """A reply that gives its own verdict, which is read by the same rule as Grft's."""
    said = yield from trial.say([*examples, *trial.messages])
    claim = spoken.parse(said.text)
    found = paper.as_claimed(claim, trial.question, claim.context_answer, None)
    short = found.context_answer or found.memory_answer
    return replace(said, verdict=found.verdict, short_answer=short)


def _user(content: str) -> Message:
    return Message(role="user", content=content)
