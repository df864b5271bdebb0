"""One query's nodes as passages, and each passage's stance back on its node."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import Any

from llama_index.core.base.llms.types import ChatResponse
from llama_index.core.base.response.schema import RESPONSE_TYPE
from llama_index.core.schema import BaseNode, MetadataMode
from llama_index.llms.robust_rag import fitting
from llama_index.llms.robust_rag.messages import KEY, Rendered, source_of

from robust_rag import Answer, Passage, RobustLLM, Stance, Verdict
from robust_rag.errors import InputError
from robust_rag.limits import MAX_PASSAGES
from robust_rag.metadata import passage_with
from robust_rag.prompts.passages import BOOKKEEPING

Render = Callable[[str], Rendered]

_TELLING = (
    *(Stance.SUSPICIOUS, Stance.OUTDATED, Stance.SUPPORTS, Stance.CONTRADICTS),
    *(None, Stance.IRRELEVANT),
)
"""A node has the first of these that any of its pieces has."""


@dataclass(frozen=True)
class Piece:
    """A node, or a part of one that is too long."""

    node: int
    heading: str
    """What the model is shown above it, but holds no answer."""
    passage: Passage

    @property
    def shown(self) -> str:
        return f"{self.heading}\n{self.passage.text}".strip()


class Query:
    def __init__(self, nodes: Sequence[BaseNode]) -> None:
        if len(nodes) > MAX_PASSAGES:
            raise InputError(f"There are {len(nodes):,} nodes, and the limit is {MAX_PASSAGES:,}.")
        self._nodes = nodes
        self._whole = [piece_of(place, node) for place, node in enumerate(nodes)]
        self._asked: list[Piece] = []
        """Those of the last call."""
        self._left_out: list[tuple[Piece, Stance | None]] = []
        self._report: dict[str, Any] = {}

    def plan(self, core: RobustLLM, render: Render) -> fitting.Plan:
        """Where the nodes overflow the window, each windowful is judged first, and the last call
        gets those that bear on the question."""
        self._asked = [piece for piece in self._whole if piece.passage.text]
        over = partial(_prompt, render)
        room = fitting.room(core, render("-"))
        if fitting.room(core, whole := over(self._asked)) >= 0 or room < fitting.LEAST_ROOM:
            return whole
        groups = _grouped(core, [p for w in self._asked for p in _cut(core, w, room)], room)
        answers = yield list(map(over, groups))
        sides: dict[object, list[Piece]] = defaultdict(list)
        for group, answer in zip(groups, answers, strict=True):
            for piece, judged in zip(group, answer.passages, strict=True):
                bears = judged.stance is not Stance.IRRELEVANT
                sides[(answer.short_answer, judged.stance) if bears else None].append(piece)
        irrelevant = sides.pop(None, [])
        # One of each side in turn, so that every answer is heard if not all of them fit.
        bearing = [piece for turn in zip_longest(*sides.values()) for piece in turn if piece]
        first, *others = _grouped(core, bearing, room) if bearing else groups[:1]
        # A list or a summary needs every piece that bears on it, and not one of each side.
        needs_all = others and not any(answer.short_answer for answer in answers)
        if needs_all or any(answer.verdict is Verdict.UNCHECKED for answer in answers):
            self._asked = []
            context = fitting.joined(answers) or groups[0][0].shown
            return (yield from fitting.folded(core, render, context))
        self._asked = sorted(first, key=lambda piece: piece.node)
        self._left_out = [(piece, Stance.IRRELEVANT) for piece in irrelevant]
        self._left_out += [(piece, None) for group in others for piece in group]
        return over(self._asked)

    def note(self, response: ChatResponse) -> None:
        """Take the last call's verdict, if this response has it."""
        if not (fields := response.additional_kwargs.get(KEY)):
            return
        judged = fields["passages"]
        is_ours = len(judged) == len(self._asked)
        asked = list(zip(self._asked, judged, strict=True)) if is_ours else []
        used = {piece.node for piece, own in asked if own["used"]}
        stances = defaultdict(list)
        for piece, stance in (*((piece, own["stance"]) for piece, own in asked), *self._left_out):
            stances[piece.node].append(stance and Stance(stance))
        passages = []
        for node, piece in zip(self._nodes, self._whole, strict=True):
            stance = min(stances[piece.node], key=_TELLING.index, default=None)
            own = {"text": piece.passage.text, "source": piece.passage.source}
            how = {"stance": stance and stance.value, "used": piece.node in used or not is_ours}
            passages.append(own | how | {"node_id": node.node_id})
        claims = [
            claim | {"citations": list(self._on_nodes(claim["citations"] if is_ours else ()))}
            for claim in fields["claims"]
        ]
        self._report |= fields | {"passages": passages, "claims": claims}

    def _on_nodes(self, citations: Sequence[dict[str, int]]) -> Iterator[dict[str, int]]:
        """The last call read pieces of some nodes, and the report lists every node whole."""
        for citation in citations:
            piece = self._asked[citation["passage"]]
            cited = piece.passage.text[citation["start"] : citation["end"]]
            if (start := self._whole[piece.node].passage.text.find(cited)) >= 0:
                yield {"passage": piece.node, "start": start, "end": start + len(cited)}

    def reported(self, response: RESPONSE_TYPE) -> RESPONSE_TYPE:
        if not self._nodes:  # LlamaIndex calls no model
            nothing = Answer(text="", verdict=Verdict.UNANSWERABLE, reason="no passages")
            self._report |= nothing.to_dict()
        response.metadata = (response.metadata or {}) | {KEY: self._report}
        return response


def piece_of(place: int, node: BaseNode) -> Piece:
    text, lines = node.get_content(MetadataMode.NONE), node.get_metadata_str(MetadataMode.LLM)
    heading = [line for line in lines.splitlines() if line.partition(":")[0] in BOOKKEEPING]
    facts = [line for line in lines.splitlines() if line not in heading]
    source = source_of(node) or f"passage {place + 1}"
    if text.startswith(label := f"Source {place + 1}:"):  # as `CitationQueryEngine` numbers them
        heading, source, text = [label, *heading], label[:-1], text.removeprefix(label)
    passage = passage_with("\n".join([*facts, text.strip()]).strip(), source, node.metadata)
    return Piece(place, "\n".join(heading), passage)


def _prompt(render: Render, pieces: Sequence[Piece]) -> Rendered:
    prompt = render(text := "\n\n".join(piece.shown for piece in pieces))
    prompt.with_context = None
    if "question" in prompt.fields:
        prompt.fields |= {"context": [piece.passage for piece in pieces], "context_text": text}
    return prompt


def _cut(core: RobustLLM, piece: Piece, room: int) -> list[Piece]:
    """To half the room, so that any two can be compared."""
    size = max(room // 2 - core.count_text(piece.heading), fitting.LEAST_ROOM // 2)
    texts = fitting.cut(core, piece.passage.text, size)
    return [replace(piece, passage=replace(piece.passage, text=text)) for text in texts]


def _grouped(core: RobustLLM, pieces: Sequence[Piece], room: int) -> list[list[Piece]]:
    groups: list[list[Piece]] = []
    left = 0
    for piece in pieces:
        if (size := core.count_text(f"{piece.shown}\n\n") + 2) > left:
            groups.append([])
            left = room
        groups[-1].append(piece)
        left -= size
    return groups
