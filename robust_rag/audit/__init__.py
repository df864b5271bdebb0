"""Find the statements in an index that contradict each other, before anyone asks."""

from robust_rag.audit.findings import Finding, Place, Statement
from robust_rag.audit.run import audit

__all__ = ["Finding", "Place", "Statement", "audit"]
