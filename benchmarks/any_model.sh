#!/usr/bin/env bash
# False and unhelpful passages: with and without weights, behind a server, wrapped, and on 3B.
#
#   pip install ".[langchain,bench]"
#   llama-server -m SmolLM2-360M-Instruct.gguf --port 8080 --parallel 8 --ctx-size 16384 &
#   SERVER=http://127.0.0.1:8080/v1 benchmarks/any_model.sh OUT [STEP...]
#
# For Grft's weights under the judge, set METHODS=robust=robust_rag/adapters/bundled/smollm2-360m-instruct.
# By default every step, in turn. Run it again to go on after an interruption.
set -euo pipefail
out=${1:?Name a folder for the results.}
shift
here=$(dirname "$0")

evaluate() { # MODEL FOLDER DATA METHODS SCENARIOS
    python -m robust_rag eval --model "HuggingFaceTB/$1" --data "$3" --methods "$4" \
        --scenarios "$5" --timed 0 --out "$out/$2/$3"
}

step_360M() {
    set -- SmolLM2-360M-Instruct 360M
    local methods=${METHODS:-robust,rl-robust}
    evaluate "$@" fluent $methods contradictory=55,distracted=55,matched=55,helpful=35,unanswerable=30
    evaluate "$@" pararel $methods contradictory=50,distracted=50,matched=50,helpful=35,unanswerable=35
    evaluate "$@" xquad $methods helpful=35,unanswerable=35
}

# The same cases again, through the public classes.
step_server() { python "$here/any_model.py" answer "$out" server "${SERVER:?Name the server.}"; }
step_wrapped() { python "$here/any_model.py" answer "$out" wrapped "${SERVER:?Name the server.}"; }

# It knows nearly all of fluent, so the questions that it does not know come from the others.
step_3B() {
    set -- SmolLM3-3B 3B
    local methods=robust,rl-robust
    evaluate "$@" fluent $methods contradictory=45,matched=25
    evaluate "$@" pararel $methods contradictory=45,matched=25,helpful=30
    evaluate "$@" xquad $methods helpful=20
}

step_report() { python "$here/any_model.py" report "$out"; }

(($#)) || set -- 360M server wrapped 3B report
for step; do
    "step_$step"
done
