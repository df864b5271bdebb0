#!/usr/bin/env bash
# Knowledgeable-R1 beside GRPO and its ablations, from nothing to the tables.
#
#   benchmarks/rl.sh OUT [STEP...]
#
# By default every step, in turn. Run it again to go on after an interruption.
set -euo pipefail
out=${1:?Name a folder for the results.}
shift
recipe=$(dirname "$0")/../train/rl-smollm2-360m.toml

train() { # NAME [FIELD=VALUE...]
    local folder=$out/weights/$1 changes=()
    shift
    for change; do changes+=(--set "$change"); done
    [[ -f $folder/robust_rag_config.json ]] ||
        python -m robust_rag.train rl --recipe "$recipe" "${changes[@]}" --work "$out/work" --out "$folder"
}

listed() { for name; do printf 'rl=%s,' "$out/weights/$name"; done; }

evaluate() { # FOLDER DATA METHODS SCENARIOS [PROMPT]
    python -m robust_rag eval --data "$2" --methods "$3" --scenarios "$4" --prompt "${5:-short}" \
        --max-tokens 24 --timed 0 --out "$out/$1"
}

step_bundled() {
    evaluate bundled-fluent fluent rl contradictory=40,helpful=38
    evaluate bundled-recent recent rl correct=52
}

step_weights() {
    for seed in 0 1 2; do
        train r1-$seed seed=$seed
        train grpo-$seed seed=$seed rl.method=grpo
    done
    train no-rpk rl.rpk_weight=0
    train fixed-beta rl.beta=1.0
    train no-global rl.global_advantage=false
    train one-percent 'rl.mix={contradictory=0.01, distracted=0.1, matched=0.39, helpful=0.5}'
}

step_main() {
    evaluate main sciq "$(listed {r1,grpo}-{0,1,2} no-rpk fixed-beta no-global one-percent)" \
        contradictory=100,helpful=100
}

# Long false passages, where GRPO may never sample the right answer, under the default prompt.
step_fluent() { evaluate fluent fluent "$(listed {r1,grpo}-0)" contradictory=60,matched=30 default; }

step_five() {
    evaluate five sciq "$(listed {r1,grpo}-0)" \
        correct=60,adversarial=60,self-contradictory=40,irrelevant=40,partly-relevant=20
}

step_transfer() {
    for data in 2wiki musique; do evaluate $data $data "$(listed r1-0)" partly-relevant=30; done
}

step_confiqa() {
    for part in qa mr mc; do
        evaluate confiqa-$part confiqa-$part "astute,ck-plug,$(listed r1-0)" correct=50,adversarial=50
    done
}

step_new_facts() {
    for data in recent company; do evaluate $data $data "$(listed {r1,grpo}-0)" correct=52; done
}

step_mixed() { evaluate mixed pararel "$(listed r1-0)" mixed=120; }

step_judged() {
    METHODS=robust,rl-robust=$out/weights/r1-0 "$(dirname "$0")/judge.sh" "$out/judged" \
        fluent pararel xquad company report
}

step_speed() { python "$(dirname "$0")/rl_step.py"; }

(($#)) || set -- bundled weights main fluent five transfer confiqa new_facts mixed judged speed
for step; do
    "step_$step"
done
