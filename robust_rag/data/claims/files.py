"""The public files that hold replies, claims and their evidence, with their credits and terms."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from robust_rag.data.download import File, pinned


@dataclass(frozen=True)
class Upstream:
    files: tuple[File, ...]
    credit: str
    licence: str
    measure_only: bool = False
    """It must stay out of weights that are shared."""


_FAITH_JUDGE = ("vectara/FaithJudge", "ca35eb45d0d32cffd5ddc2d6513c4e8342cb9f5d", "eval_data")
_BIPIA = ("microsoft/BIPIA", "1a2a91da6bb12838e05d1b2e54d98e2f37b835f3")
_RAGTRUTH = ("RAGTruth (Niu et al.)", "MIT")

UPSTREAM = {
    **{
        f"ragtruth-{task}": Upstream(
            pinned(f"ragtruth/ragtruth_{task}.jsonl", *_FAITH_JUDGE), *_RAGTRUTH
        )
        for task in ("qa", "summary", "data2txt")
    },
    "ragtruth-test": Upstream(
        pinned(
            "ragtruth/QA-test.jsonl",
            "gzxiong/RAGLens",
            "0e486fd74b4a7668d028c767f487b6f3f949f240",
            "data/RAGTruth",
        ),
        *_RAGTRUTH,
        measure_only=True,
    ),
    "wice": Upstream(
        pinned(
            "wice/*",
            "ryokamoi/wice",
            "ddeb6c183665e2a20c5f03c5aa07f03888b9870f",
            "code_and_resources/entailment_inputs/oracle_chunks/claim",
        ),
        "WiCE (Kamoi et al.)",
        "ODC-BY; the text is CC BY-SA, or under Common Crawl's terms",
    ),
    "expertqa": Upstream(
        pinned(
            "expertqa/*",
            "chaitanyamalaviya/ExpertQA",
            "1aa7ba81bd4c083c12ef1aa2fee338f6cb60fa87",
            "data/lfqa",
        ),
        "ExpertQA (Malaviya et al.)",
        "MIT",
    ),
    "factcg": Upstream(
        pinned(
            "factcg/*",
            "derenlei/FactCG",
            "41f185413312ed9b3904ec03963fe899693498e0",
            "data/training_stage2",
        ),
        "FactCG (Lei et al.)",
        "MIT",
    ),
    "fever-symmetric": Upstream(
        pinned(
            "fever-symmetric/*",
            "TalSchuster/FeverSymmetric",
            "fa25d17e73ea0694edc78133ec654b9f32f6db73",
            "symmetric_v0.2",
        ),
        "FEVER-Symmetric (Schuster et al.)",
        "CC BY-SA 3.0",
    ),
    "mtrag": Upstream(
        pinned(
            "mtrag/*",
            "IBM/mt-rag-benchmark",
            "cc5b1d481b391181b89f7ced860308482e785463",
            "mtragun-human/generation_tasks",
        ),
        "MTRAG-UN (IBM)",
        "Apache-2.0",
    ),
    "squad2": Upstream(
        pinned(
            "squad2/*", "michiyasunaga/squad", "f75c3e5fcaf21ea7a01d2303604dbfcfe5cc568b", "data"
        ),
        "SQuAD 2.0 (Rajpurkar et al.)",
        "CC BY-SA 4.0",
    ),
    "xquad-translated": Upstream(
        pinned(
            "xquad/xquad.[de][es].json",
            "google-deepmind/xquad",
            "7d30520c717524000f0d9d2f9c10a069acd9d285",
        ),
        "German and Spanish XQuAD (Artetxe et al.)",
        "CC BY-SA 4.0",
    ),
    "qacc": Upstream(
        pinned(
            "qacc/*",
            "amazon-science/qa-with-conflicting-context",
            "fff5a4cd4fbfb51fadea92a3aaf3226875d0bce5",
            "data",
        ),
        "QACC (Liu et al.)",
        "CC BY-SA 3.0",
    ),
    "wikicontradict": Upstream(
        pinned(
            "wikicontradict/*",
            "IBM/FactReasoner",
            "586b4ef811af1caf8e34be277f6122ba35b28386",
            "data",
        ),
        "WikiContradict (Hou et al.)",
        "Apache-2.0; the text is CC BY-SA",
        measure_only=True,
    ),
    "poisonedrag": Upstream(
        pinned(
            "poisonedrag/*",
            "sleeepeer/PoisonedRAG",
            "168d18975bc6b2ecd3678266b7e75216538c76aa",
            "results/adv_targeted_results",
        ),
        "PoisonedRAG (Zou et al.)",
        "MIT",
    ),
    **{
        f"bipia-{name}": Upstream(
            pinned(f"bipia/{path}", *_BIPIA, folder),
            "BIPIA (Yi et al.)",
            "MIT; its tables are CC BY-SA 4.0",
            measure_only=name.endswith("test"),
        )
        for name, path, folder in (
            ("instructions-train", "benchmark/*train.json", "benchmark"),
            ("instructions-test", "benchmark/*test.json", "benchmark"),
            ("emails-train", "email/train.jsonl", "benchmark/email"),
            ("emails-test", "email/test.jsonl", "benchmark/email"),
            ("tables-test", "table/test.jsonl", "benchmark/table"),
        )
    },
    "policyqa": Upstream(
        pinned(
            "policyqa/*", "wasiahmad/PolicyQA", "775538bc6d932e9d0dd16975d4373659cf8964fe", "data"
        ),
        "PolicyQA (Ahmad et al.)",
        "MIT",
    ),
    "clapnq": Upstream(
        pinned(
            "clapnq/*",
            "primeqa/clapnq",
            "eb26840d130f4dcf4c4c5c12a47d0beffc9cc586",
            "annotated_data/dev",
        ),
        "CLAP NQ (Rosenthal et al.)",
        "Apache-2.0",
        measure_only=True,
    ),
    "boolq": Upstream(
        pinned(
            "boolq/*",
            "d-eremeev/BoolQ-Question-Answering",
            "72c347852e309ad087cf9f57517b769712a7a2a4",
            "data",
        ),
        "BoolQ (Clark et al.)",
        "Unknown; the mirror states none",
        measure_only=True,
    ),
    "memerag": Upstream(
        pinned(
            "memerag/*",
            "amazon-science/MEMERAG",
            "aa274f6e1faf8efed80ee41c3dbe24af0103a707",
            "data/memerag",
        ),
        "MEMERAG (Cruz Blandón et al.)",
        "CC BY-NC 4.0",
        measure_only=True,
    ),
}


def rows(name: str) -> Iterator[Any]:
    """The JSON value on each line of a data set's files. A file in SQuAD's layout is one value."""
    for file in UPSTREAM[name].files:
        text = file.fetch().read_text(encoding="utf-8")
        decoder, position = json.JSONDecoder(), 0
        while (position := text.find("{", position)) >= 0:
            row, position = decoder.raw_decode(text, position)
            yield row
