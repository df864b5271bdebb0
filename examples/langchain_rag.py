"""An ordinary LangChain RAG chain, run with the check off and on.

python examples/langchain_rag.py
"""

from documents import DOCUMENTS, EMBEDDING_MODEL, MAX_TOKENS, QUESTIONS, show
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable, RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore
from sentence_transformers import SentenceTransformer

from langchain_robust_rag import RobustLLM

PROMPT = ChatPromptTemplate.from_template(
    "Use the context to answer the question in one sentence.\n\n"
    "Context: {context}\n\nQuestion: {question}\n\nAnswer:"
)


class LocalEmbeddings(Embeddings):
    def __init__(self) -> None:
        self.model = SentenceTransformer(EMBEDDING_MODEL)

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return self.model.encode(texts).tolist()

    def embed_query(self, text: str) -> list[float]:
        return self.model.encode(text).tolist()


def join(documents: list[Document]) -> str:
    return "\n\n".join(document.page_content for document in documents)


def rag_chain(retriever: BaseRetriever, llm: BaseChatModel) -> Runnable[str, str]:
    """Nothing here knows about the check: any chat model fits."""
    inputs = {"context": retriever | join, "question": RunnablePassthrough()}
    return inputs | PROMPT | llm | StrOutputParser()


def main() -> None:
    documents = [Document(text, metadata={"source": name}) for name, text in DOCUMENTS.items()]
    store = InMemoryVectorStore.from_documents(documents, LocalEmbeddings())
    retriever = store.as_retriever(search_kwargs={"k": 1})

    llm = RobustLLM(max_tokens=MAX_TOKENS)
    plain_chain = rag_chain(retriever, RobustLLM(method="plain", max_tokens=MAX_TOKENS))
    robust_chain = rag_chain(retriever, llm)

    for question in QUESTIONS:
        plain = plain_chain.invoke(question)
        with llm.capture() as answers:
            robust = robust_chain.invoke(question)
        source = retriever.invoke(question)[0].metadata["source"]
        show(question, source, plain, robust, answers[-1])


if __name__ == "__main__":
    main()
