#!/usr/bin/env bash
# The Grft paper's experiments, from nothing to its tables and plots.
#
#   benchmarks/grft_paper.sh OUT [STEP...]
#
# Steps: index weights table memory counterfact nq sweep_weights sweeps; by default, all in turn.
# Run it again to go on after an interruption. PROCESSES=2 evaluates in two processes.
set -euo pipefail
out=${1:?Name a folder for the weights and the results.}
shift
recipes=$(dirname "$0")/../train
mkdir -p "$out"

train() { # NAME KIND RECIPE [OPTION...]
    [[ -e $out/$1/robust_rag_config.json ]] ||
        python -m robust_rag.train "$2" --recipe "$recipes/$3.toml" --out "$out/$1" \
            --work "$out/work" "${@:4}"
}

evaluate() { # NAME [OPTION...]
    local launch=(python)
    if ((${PROCESSES:-1} > 1)); then
        launch=(accelerate launch --multi_gpu --num_processes "$PROCESSES")
    fi
    "${launch[@]}" -m robust_rag eval --out "$out/results/$1" "${@:2}"
}

indexed=(--index "$out/index")
tuned="lora=$out/lora,full=$out/full"
baselines="icl,cot,system-prompt,$tuned,astute"
ablations="grft-no-gate=$out/no-gate,grft-no-gate-loss=$out/no-gate-loss"
grft="grft=$out/grft,grft-requery=$out/grft"
layers=(5 15 25)
sizes=(10 20)

step_index() {
    [[ -e $out/wikipedia.jsonl ]] || python -m robust_rag.data passages --out "$out/wikipedia.jsonl"
    robust-rag index "$out/wikipedia.jsonl" --out "$out/index"
}

step_weights() {
    train grft grft paper-360m
    train no-gate grft paper-360m --set gate=none --set epochs=2
    train no-gate-loss grft paper-360m --set gate=unsupervised --set epochs=2
    train lora lora paper-360m
    train full full paper-360m
}

step_table() {
    evaluate table "${indexed[@]}" --data sciq --timed 6 \
        --methods "closed-book,$baselines,cad,ck-plug,$ablations,$grft,robust" \
        --scenarios contradictory-short,contradictory,random,distracted,matched,helpful-short,helpful
}

step_memory() {
    evaluate memory "${indexed[@]}" --data sciq --timed 0 --methods "$grft,robust" \
        --scenarios unanswerable,wrong-memory
}

# The bundled weights were trained on NQ, so robust runs on the paper recipe's weights in these two.
step_counterfact() {
    evaluate counterfact --data counterfact --timed 0 -n 50 \
        --methods "$grft,robust=$out/grft,$tuned" --scenarios contradictory-short,matched
}

step_nq() {
    evaluate nq "${indexed[@]}" --data nq --timed 0 -n 50 \
        --methods "$grft,robust=$out/grft,$tuned" --scenarios random,distracted
}

step_sweep_weights() {
    for layer in "${layers[@]}"; do
        train "layer-$layer" grft sweep-135m --set "layer=$layer"
    done
    for size in "${sizes[@]}"; do
        train "size-$size" grft sweep-135m --set "max_known=$size" --set "max_unknown=$size"
    done
}

step_sweeps() {
    local methods=""
    for name in "${layers[@]/#/layer-}" "${sizes[@]/#/size-}"; do
        methods+="grft=$out/$name,grft-requery=$out/$name,"
    done
    evaluate sweeps --data relations --model HuggingFaceTB/SmolLM2-135M-Instruct --timed 0 -n 40 \
        --methods "$methods" --scenarios contradictory-short,distracted,matched,helpful-short
}

(($#)) || set -- index weights table memory counterfact nq sweep_weights sweeps
for step; do
    "step_$step"
done
