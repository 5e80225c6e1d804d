#!/bin/sh
# Rewrites docs/claims.md and every figure, from a fresh `reproduce` or from the folder of an
# earlier one. `refresh.sh true-size` does the same for that study alone, which is the longest.
set -eu
docs=$(dirname "$0")
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
out=outputs/docs_$(date +%Y-%m-%d_%H-%M-%S)

publish() {
  cp "$out"/studies/*.png "$docs/figures/"
  sed -e 's|](studies/|](figures/|' -e 's| out=[^`]*||' "$out/claims.md" >"$docs/$1"
}

case ${1:-} in
true-size)
  frame-ecology reproduce true-size "out=$out"
  publish claims-true-size.md
  exit
  ;;
"")
  frame-ecology reproduce "out=$out"
  frame-ecology reproduce selection architectures objectives recovery distractors drives verdicts "out=$out"
  ;;
*) out=$1 ;;
esac

e3() {
  name=$1
  shift
  frame-ecology plot "$out/cycles-500" --out "$work/$name" --where world=knobs20 --where rules=chapter \
    --where frames.peek=false --where frames.activation=tanh --where frames.depth=1 \
    --where frames.residual=false --where frames.optimizer=sgd --where 'seed=range(1,9)' "$@"
}
e3 grid --columns ecology.bar_factor --rows judge.window
e3 bars --where judge.window=5
e3 anchored --where judge.window=5 --where ecology.bar_factor=2
frame-ecology run world=rover cycles=200 "out=$work/rover"
frame-ecology watch "$work/rover" --out "$work/watch.gif"
frame-ecology audit "$work/rover" --out "$work/audit"

cp "$work/bars/population.png" "$work/bars/score.png" "$work/grid/heat_map.png" \
  "$work/anchored/life_lines.png" "$work/watch.gif" "$work"/audit/*/audit.png "$docs/figures/"
publish claims.md
