#!/usr/bin/env bash
# Knowledgeable-R1 beside GRPO and its ablations, from nothing to the tables.
#
#   benchmarks/rl.sh OUT [STEP...]
#
# By default every step, in turn. Run it again to go on after an interruption.
set -euo pipefail
out=${1:?Name a folder for the results.}
shift
recipe=$(dirname "$0")/../train/rl-paper-360m.toml

train() { # NAME [FIELD=VALUE...]
    local folder=$out/weights/$1 changes=()
    shift
    for change; do changes+=(--set "$change"); done
    [[ -f $folder/robust_rag_config.json ]] ||
        python -m robust_rag.train rl --recipe "$recipe" "${changes[@]}" --work "$out/work" --out "$folder"
}

listed() { for name; do printf 'rl=%s,' "$out/weights/$name"; done; }

evaluate() { # FOLDER DATA METHODS SCENARIOS [PROMPT [MAX_TOKENS]]
    python -m robust_rag eval --data "$2" --methods "$3" --scenarios "$4" --prompt "${5:-short}" \
        --max-tokens "${6:-24}" --timed 0 --out "$out/$1"
}

step_r1() { for seed in 0 1 2; do train r1-$seed seed=$seed; done; }
step_grpo() { for seed in 0 1 2; do train grpo-$seed seed=$seed rl.method=grpo; done; }

step_ablations() {
    train no-rpk rl.rpk_weight=0
    train fixed-beta rl.beta=1.0
    train no-global rl.global_advantage=false
    train one-percent 'rl.mix={contradictory=0.01, distracted=0.04, matched=0.30, helpful=0.65}'
}

# NQ's test split has other subjects than training saw, and SciQ is another source.
main() {
    local weights=({r1,grpo}-{0,1,2} no-rpk fixed-beta no-global one-percent)
    evaluate "$1" "$1" "$(listed "${weights[@]}")" contradictory=100,helpful=100
}
step_nq() { main nq; }
step_sciq() { main sciq; }
step_report() { python "$(dirname "$0")/rl_report.py" "$out"; }

# Long false passages, where GRPO may never sample the right answer.
step_fluent() { evaluate fluent fluent "$(listed {r1,grpo}-0)" contradictory=60,helpful=40; }

step_five() {
    evaluate five sciq "$(listed r1-0)" \
        correct=80,adversarial=80,self-contradictory=50,irrelevant=50,partly-relevant=40
}

step_transfer() {
    for data in 2wiki musique; do evaluate $data $data "$(listed r1-0)" partly-relevant=40; done
}

step_confiqa() {
    for part in qa mr mc; do
        evaluate confiqa-$part confiqa-$part "astute,ck-plug,$(listed r1-0)" correct=30,adversarial=30
    done
}

step_new_facts() {
    for data in recent company; do evaluate $data $data "$(listed r1-0)" correct=52; done
}

step_mixed() { evaluate mixed pararel "$(listed r1-0)" mixed=120; }

# Two of the default's own rows: enough to show a loss, though not a win.
step_judged() {
    local methods=robust,rl-robust=$out/weights/r1-0
    evaluate judged-fluent fluent "$methods" contradictory=60 default 64
    evaluate judged-xquad xquad "$methods" helpful=60 default 64
}

step_speed() { python "$(dirname "$0")/rl_step.py" --steps 2 --questions 2; }

(($#)) || set -- r1 grpo ablations nq sciq report fluent five transfer confiqa new_facts \
    mixed judged speed
for step; do
    "step_$step"
done
