"""Answer a question from a folder of your own documents, with a model that Ollama serves.

ollama pull llama3.2
python examples/ollama_documents.py ~/handbook "How many days of leave do I get?"
"""

import argparse
import tempfile
from pathlib import Path

from robust_rag import RobustLLM
from robust_rag.retrieval.build import build_index
from robust_rag.retrieval.index import Index


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Text, Markdown, HTML or PDF files.")
    parser.add_argument("question")
    parser.add_argument("--model", default="llama3.2")
    parser.add_argument("--base-url", default="http://localhost:11434/v1")
    args = parser.parse_args()

    # To run a model in this process, change this one line to `llm = RobustLLM()`.
    llm = RobustLLM(args.model, base_url=args.base_url)
    llm.load()  # a server that is not running fails here, before the indexing

    with tempfile.TemporaryDirectory() as scratch:
        index = Path(scratch) / "index"
        build_index(args.folder, index)
        hits = Index(index).search(args.question)
    answer = llm.answer(args.question, [hit.titled() for hit in hits])

    print(answer.text)
    print(f"\nVerdict: {answer.verdict} ({answer.reason})")
    for passage in answer.passages:
        print(f"  {passage.stance or 'not judged'}: {passage.source}")


if __name__ == "__main__":
    main()
