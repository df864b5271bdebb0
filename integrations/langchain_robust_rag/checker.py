"""A runnable that checks the reply of any chain."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableLambda, RunnablePassthrough

from langchain_robust_rag.messages import KEY, passages, turns
from robust_rag import Checker, Message
from robust_rag.errors import InputError
from robust_rag.prompts.passages import split_context
from robust_rag.prompts.turns import kind_of

_USUAL_KEYS = {
    "question_key": ("question", "input", "query"),
    "context_key": ("context", "source_documents", "documents", "passages"),
    "reply_key": ("answer", "reply", "result", "response", "output"),
}


def create_reply_checker(
    checker: Checker | None = None,
    *,
    question_key: str | None = None,
    context_key: str | None = None,
    reply_key: str | None = None,
    history_key: str = "chat_history",
) -> Runnable[dict[str, Any], dict[str, Any]]:
    """A step that passes a chain's dict on, with `Answer.to_dict()` added under "robust_rag".

    In a stream, the chain's chunks pass at once, and the verdict comes last.

    Args:
        checker: By default, `Checker()`.
        question_key: By default, the first of "question", "input" and "query" that is there.
        context_key: Likewise "context", "source_documents", "documents" or "passages". It holds
            `Document`s, strings or `Passage`s, or one string that joins them.
        reply_key: Likewise "answer", "reply", "result", "response" or "output". It holds a string
            or a message.
        history_key: A list of earlier messages, if it is there, to read a follow-up by.

    Example:
        ```python
        checked = create_retrieval_chain(retriever, write_reply) | create_reply_checker()
        checked.invoke({"input": question})["robust_rag"]["verdict"]
        ```
    """
    core = checker or Checker()

    def case(values: dict[str, Any]) -> tuple[Any, Any, Any]:
        question = _value(values, "question_key", question_key)
        context = _value(values, "context_key", context_key)
        reply = _value(values, "reply_key", reply_key)
        return (
            _conversation(values.get(history_key), question),
            split_context(context) if isinstance(context, str) else passages(context),
            str(reply.text) if isinstance(reply, BaseMessage) else reply,
        )

    def check(values: dict[str, Any]) -> dict[str, Any]:
        return core.check(*case(values)).to_dict()

    async def acheck(values: dict[str, Any]) -> dict[str, Any]:
        return (await core.acheck(*case(values))).to_dict()

    step = RunnableLambda(check, acheck, name="check_reply")
    return RunnablePassthrough.assign(**{KEY: step})


def _value(values: Mapping[str, Any], option: str, chosen: str | None) -> Any:
    keys = _USUAL_KEYS[option] if chosen is None else (chosen,)
    for key in keys:
        if key in values:
            return values[key]
    raise InputError(
        f"The chain's output has the keys {list(values)}, and none of {list(keys)}; set {option}."
    )


def _conversation(history: Any, question: Any) -> list[Message]:
    if not isinstance(question, str | BaseMessage):
        raise InputError(f"The question is {kind_of(question)}; give a string or a message.")
    last = HumanMessage(question) if isinstance(question, str) else question
    try:
        earlier = convert_to_messages(history) if isinstance(history, list | tuple) else []
    except (ValueError, NotImplementedError) as error:
        raise InputError(f"The history is not a list of messages: {error}") from error
    return turns([*earlier, last])
