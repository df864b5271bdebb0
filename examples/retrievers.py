"""Index a folder, and answer from it through LangChain and LlamaIndex.

python examples/retrievers.py
python examples/retrievers.py --wikipedia you@example.org    (searches Wikipedia instead)
"""

import argparse
import tempfile
from pathlib import Path

from documents import DOCUMENTS, MAX_TOKENS, QUESTIONS
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.llms import robust_rag as llamaindex

import langchain_robust_rag as langchain
from robust_rag import RobustLLM
from robust_rag.retrieval.build import build_index


def index_documents(folder: Path) -> Path:
    """As `robust-rag index library --out index` would."""
    (folder / "library").mkdir()
    for name, text in DOCUMENTS.items():
        (folder / "library" / name).write_text(text, encoding="utf-8")
    build_index(folder / "library", folder / "index")
    return folder / "index"


def with_langchain(
    retriever: langchain.IndexRetriever | langchain.WikipediaRetriever, core: RobustLLM
) -> None:
    llm = langchain.RobustLLM(core=core)
    for question in QUESTIONS:
        documents = retriever.invoke(question)
        reply = llm.invoke(question, context=documents)
        titles = [document.metadata["title"] for document in documents]
        print(f"LangChain: {question}\n{reply.text}\nFrom: {', '.join(titles)}\n")


def with_llamaindex(
    retriever: llamaindex.IndexRetriever | llamaindex.WikipediaRetriever, core: RobustLLM
) -> None:
    engine = RetrieverQueryEngine.from_args(retriever, llm=llamaindex.RobustLLM(core=core))
    for question in QUESTIONS:
        response = engine.query(question)
        titles = [node.metadata["title"] for node in response.source_nodes]
        print(f"LlamaIndex: {question}\n{response}\nFrom: {', '.join(titles)}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description="Answer from an index, or from Wikipedia.")
    parser.add_argument("--wikipedia", metavar="CONTACT", help="your e-mail address or URL")
    contact = parser.parse_args().wikipedia
    core = RobustLLM(max_tokens=MAX_TOKENS)
    if contact:
        with_langchain(langchain.WikipediaRetriever(contact, k=2), core)
        with_llamaindex(llamaindex.WikipediaRetriever(contact, similarity_top_k=2), core)
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        index = index_documents(Path(scratch))
        with_langchain(langchain.IndexRetriever(index, k=1), core)
        with_llamaindex(llamaindex.IndexRetriever(index, similarity_top_k=1), core)


if __name__ == "__main__":
    main()
