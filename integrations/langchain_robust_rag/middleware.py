"""Middleware that checks an agent's final reply. This module alone needs the langchain package."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

try:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
except ImportError as error:
    raise ImportError("Agent middleware needs LangChain's agents: pip install langchain") from error

from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool

from langchain_robust_rag.messages import KEY, turns
from robust_rag import Answer, Checker, Message, Passage, Verdict
from robust_rag.errors import InputError
from robust_rag.prompts.tool_turns import retrieval, this_turn


class ReplyCheckerMiddleware(AgentMiddleware):
    """Checks the final reply against what the retriever tools gave since the user last spoke.

    `Answer.to_dict()` goes in the reply's `response_metadata["robust_rag"]`, and its text stays as
    it was. A reply that cannot be checked is `unchecked`, with the reason, and the agent goes on.

    Args:
        retriever_tools: The tools whose results are passages, or their names.
        checker: By default, `Checker()`.

    Example:
        ```python
        agent = create_agent(model, [search], middleware=[ReplyCheckerMiddleware([search])])
        reply = agent.invoke({"messages": [question]})["messages"][-1]
        reply.response_metadata["robust_rag"]["verdict"]
        ```
    """

    def __init__(
        self, retriever_tools: Sequence[str | BaseTool], checker: Checker | None = None
    ) -> None:
        is_list = isinstance(retriever_tools, list | tuple) and retriever_tools
        if not is_list or not all(isinstance(tool, str | BaseTool) for tool in retriever_tools):
            raise InputError(
                f"retriever_tools is {retriever_tools!r:.60}; give a list of tools or their names."
            )
        self.retriever_tools = [t if isinstance(t, str) else t.name for t in retriever_tools]
        self.checker = checker or Checker()

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ModelResponse:
        response = handler(request)
        if reply := _final_reply(response):
            try:
                answer = self.checker.check(*self._retrieved(request), str(reply.text))
            except InputError as error:
                answer = _unchecked(reply, error)
            return _with_answer(response, answer)
        return response

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        response = await handler(request)
        if reply := _final_reply(response):
            try:
                answer = await self.checker.acheck(*self._retrieved(request), str(reply.text))
            except InputError as error:
                answer = _unchecked(reply, error)
            return _with_answer(response, answer)
        return response

    def _retrieved(self, request: ModelRequest) -> tuple[list[Message], list[Passage]]:
        """The conversation up to the question, and the passages that were found for it."""
        messages = turns(request.messages)
        if found := retrieval(messages, self.retriever_tools):
            return found.messages, found.passages
        if any(turn["role"] == "tool" for turn in this_turn(messages)):
            raise InputError("a result of a tool that is not in retriever_tools")
        raise InputError("no retriever tool was called")


def _final_reply(response: ModelResponse) -> AIMessage | None:
    last = response.result[-1] if response.result else None
    return last if isinstance(last, AIMessage) and not last.tool_calls else None


def _unchecked(reply: AIMessage, error: InputError) -> Answer:
    return Answer(text=str(reply.text), verdict=Verdict.UNCHECKED, reason=str(error))


def _with_answer(response: ModelResponse, answer: Answer) -> ModelResponse:
    """The reply is copied, since a model's cache may hold the original."""
    *others, reply = response.result
    metadata = reply.response_metadata | {KEY: answer.to_dict()}
    checked = reply.model_copy(update={"response_metadata": metadata})
    return replace(response, result=[*others, checked])
