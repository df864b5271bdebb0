#!/usr/bin/env bash
# The judge on sources that no training or calibration saw, from nothing to its tables and plot.
#
#   benchmarks/judge.sh OUT [STEP...]
#
# By default every step, in turn. Run it again to go on after an interruption.
set -euo pipefail
out=${1:?Name a folder for the results.}
shift

evaluate() { # SIZE DATA METHODS SCENARIOS [FOLDER]
    python -m robust_rag eval --model "HuggingFaceTB/SmolLM2-$1-Instruct" --data "$2" \
        --methods "$3" --scenarios "$4" --timed 0 --out "$out/$1/${5:-$2}"
}

all=${METHODS:-grft,grft-requery,robust}

step_fluent() {
    evaluate 360M fluent $all \
        contradictory=80,distracted=80,matched=120,helpful=40,unanswerable=40,wrong-memory=20
}

step_pararel() {
    evaluate 360M pararel $all \
        contradictory=70,distracted=70,matched=100,helpful=55,unanswerable=55,wrong-memory=80
}

# The model knows too few of these two sets' questions to fill a row.
step_xquad() { evaluate 360M xquad $all helpful=77,unanswerable=57; }
step_company() { evaluate 360M company $all helpful=50,unanswerable=150; }

step_mixed() {
    evaluate 360M fluent robust mixed=50 fluent-several
    evaluate 360M pararel robust mixed=50,buried=30 pararel-several
    evaluate 360M company robust mixed=50,buried=10 company-several
}

step_ramdocs() { evaluate 360M ramdocs robust as-given=100; }
step_hotpotqa() { evaluate 360M hotpotqa robust as-given=50; }

step_report() { python "$(dirname "$0")/judge_report.py" "$out"; }

(($#)) || set -- fluent pararel xquad company mixed ramdocs hotpotqa report
for step; do
    "step_$step"
done
