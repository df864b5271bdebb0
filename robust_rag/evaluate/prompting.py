"""Baselines that change the prompt alone: those of the Grft paper's appendix A.3, in our words."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from robust_rag.answer import Message, Passage
from robust_rag.check.short_answers import DRAFT_OPENING, tidy
from robust_rag.evaluate import stated_verdicts
from robust_rag.evaluate.prompts import messages, with_line
from robust_rag.evaluate.trial import Said, Trial
from robust_rag.generators import Prompt
from robust_rag.grft import paper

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
        stated_verdicts.conflict("Japan", "Thailand"),
    ),
    (
        "Who composed the Moonlight Sonata?",
        "Beethoven composed the Moonlight Sonata in 1801.",
        stated_verdicts.accepted("Beethoven"),
    ),
    (
        "How many days are there in a leap year?",
        "Paper calendars are often given away by shops in December.",
        stated_verdicts.unhelpful("366"),
    ),
    (
        "What is the town of Verrow known for?",
        "Verrow is a market town, known for its glassworks.",
        stated_verdicts.accepted("its glassworks"),
    ),
)
EXAMPLES = [
    turn
    for question, passage, reply in _SHOWN
    for turn in (
        *messages("default", question, [Passage(passage)]),
        Message(role="assistant", content=reply),
    )
]
_STEP_BY_STEP = "Weigh the context against what you know, and reason briefly before you answer."
_THINK = "Let's think step by step."
_CONCLUDE = '\n\nTherefore, the answer is "'


async def closed_book(trial: Trial) -> Said:
    return await trial.recall()


async def system_prompt(trial: Trial) -> Said:
    return await trial.say(trial.messages, before=SYSTEM)


async def in_context(trial: Trial) -> Said:
    return await stated_verdict(trial, EXAMPLES)


async def chain_of_thought(trial: Trial) -> Said:
    """Zero-shot (Kojima et al.): reason, and then be made to conclude, even if cut short."""
    said = await trial.say(with_line(trial.messages, _STEP_BY_STEP), _THINK)
    answer = await said.finish(lead := said.text.rstrip() + _CONCLUDE)
    return replace(said, text=f'{lead}{answer}"', short_answer=tidy(answer))


async def astute(trial: Trial) -> Said:
    """Astute RAG (Wang et al.): write a passage from memory, consolidate once, and answer."""
    recalled = (await trial.recall()).text
    weigh = with_line(
        messages("default", trial.question, trial.passages),
        f"\nThe context is from external retrieval. From your own memory:\n{recalled}\n\n"
        "Either source may be false or irrelevant. Say briefly what answer each gives.",
    )
    weighed = Message(role="assistant", content=(await trial.say(weigh)).text)
    decide = f"Now answer from the most reliable source: {trial.closed_book[-1]['content']}"
    # Left to reply freely, a small model repeats both sources' answers and picks neither.
    finish = partial(trial.finish, Prompt([*weigh, weighed, _user(decide)]))
    answer = await finish(DRAFT_OPENING)
    return Said(f'{DRAFT_OPENING}{answer}"', finish, tidy(answer))


async def stated_verdict(trial: Trial, examples: Sequence[Message] = ()) -> Said:
    """A reply that gives its own verdict, which is read by the same rule as Grft's."""
    said = await trial.say(trial.messages, before=examples)
    stated = stated_verdicts.parse(said.text)
    found = paper.as_stated(stated, trial.question, stated.context_answer, None)
    short = found.context_answer or found.memory_answer
    return replace(said, verdict=found.verdict, short_answer=short)


def _user(content: str) -> Message:
    return Message(role="user", content=content)
