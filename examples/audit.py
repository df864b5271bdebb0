"""Audit a few documents for statements that contradict each other.

    python examples/audit.py

It writes to the folder audit-example. The documents are model-written, and Halvorsen Freight is
made up.
"""

from pathlib import Path

from robust_rag.audit import audit
from robust_rag.retrieval.build import build_index

DOCUMENTS = {
    "travel-2022.md": """---
date: 2022-04-01
---
# Travel policy
## Hotels
Halvorsen Freight pays up to $140 a night for a hotel. Book it through the travel desk.
## Expenses
Hand in your receipts within 30 days of your return.
""",
    "travel.md": """---
date: 2025-09-15
---
# Travel policy
## Hotels
Halvorsen Freight pays up to $185 a night for a hotel. Book it through the travel desk.
## Meals
We pay up to $45 a day for meals.
""",
    "first-weeks.md": """# Your first weeks
## Getting your money back
After a trip, you have two weeks to submit your receipts.
## Your badge
You may lend your badge to a contractor for a day.
""",
    "security.md": """# Site security
## Badges
Never lend your badge to anyone, contractors included. Report a lost badge to the gatehouse.
""",
}

folder = Path("audit-example")
(folder / "handbook").mkdir(parents=True, exist_ok=True)
for name, text in DOCUMENTS.items():
    (folder / "handbook" / name).write_text(text, encoding="utf-8")
build_index(folder / "handbook", folder / "staff-index")
# A small corpus can afford a low bar, since there are few findings to read.
findings = audit(folder / "staff-index", folder / "report", min_score=0.25)

for finding in findings:
    print(f"Score {finding.score:.2f}")
    for statement in finding.statements:
        print(f"  {statement.text} ({statement.source}, {statement.date or 'no date'})")
print(f"Open {folder / 'report' / 'audit.html'} to see them side by side.")
