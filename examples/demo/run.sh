#!/bin/sh
# Trains a classifier on a small spreadsheet, and labels new messages with it. Run it from the
# project's root, or as `make demo`. The messages are model-written and model-labelled.
set -e
python=${PYTHON:-python3}
out=demo_output
rm -rf "$out"

printf '\n== 1/2 Train on examples/demo/messages.csv, and score on the rows that are held out\n'
$python run_classifier.py --init_checkpoint=sentence-transformers/all-MiniLM-L6-v2 \
    --train_file=examples/demo/messages.csv --held_out_fraction=0.25 --do_train --do_eval \
    --predict_file=examples/demo/new_messages.csv --do_predict --output_dir=$out

printf '\n== 2/2 The labels of the new messages\n'
cat $out/predictions.csv

printf '\nOpen %s/report.html to see the scores and the mistakes.\n' "$out"
printf 'To serve the model, and try it at http://localhost:8501, run:\n'
printf '  %s serve_model.py --init_checkpoint=%s\n' "$python" "$out"
