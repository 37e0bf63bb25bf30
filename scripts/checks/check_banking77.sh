#!/usr/bin/env bash
# Runs the commands of the manual's pages `quality` and `evolve` on eight intents of BANKING77, with two real models.
#
#   bash scripts/checks/check_banking77.sh banking77-test.csv BIG_PORT SMALL_PORT [FOLDER]
#
# The ports are those of two Chat Completions servers on loopback. The file is the test split of
# PolyAI-LDN/task-specific-datasets (CC BY 4.0). FOLDER keeps the home and the reports; a repeat there asks nothing.
set -euo pipefail

data=$(realpath "$1") big=$2 small=$3 folder=$(realpath "${4:-$(mktemp -d)}")
PYTHONPATH=$(realpath "$(dirname "$0")/../..")
export PYTHONPATH BATCHCODE_HOME=$folder/home
mkdir -p "$folder" && cd "$folder"

batchcode() {
    printf '\n$ batchcode %s\n' "$*"
    python3 -m batchcode "$@" 2>&1
}

# The prices are made up, in the ratio of the models' sizes. llama.cpp hangs up after a stream, and a request that
# meets that is counted as paid for, so there are no streams.
profile() {
    [[ -e home/model/$1.txt ]] || batchcode gconf add "$1" --preset=llamacpp --url="http://127.0.0.1:$2/v1" \
        --model="$1" --temperature=0 --stream=false \
        --max-output-tokens=400 --price-input="$3" --price-output="$4"
}
profile big "$big" 0.5 1.5
profile small "$small" 0.1 0.3
batchcode gconf use big

labels=card_arrival,card_not_working,change_pin,exchange_rate,lost_or_stolen_card,pin_blocked,request_refund,top_up_failed
python3 - "$data" "$labels" <<'PYTHON'
import csv, sys
with open(sys.argv[1], encoding="utf-8", newline="") as given, open("messages.csv", "w", encoding="utf-8", newline="") as kept:
    csv.writer(kept).writerows(row for row in csv.reader(given) if row[1] in ("category", *sys.argv[2].split(",")))
PYTHON
same=(messages.csv --labels="$labels" --gold=category)
echo 'Classify: {text}' >first.txt
echo 'A customer wrote to their bank: "{text}" Which label says best what they need?' >prompt.txt

batchcode map "${same[@]}" --content-file=first.txt --sample=80 --batch=first --out=first.csv
batchcode map "${same[@]}" --content-file=prompt.txt --sample=80 --batch=second --out=second.csv
batchcode batch compare first second --out=differ.csv
batchcode map "${same[@]}" --content-file=prompt.txt --modelconf=small --logprobs --batch=all --out=labelled.csv
batchcode batch show all --where='confidence<0.3' --out=unsure.csv
batchcode batch redo all --where='confidence<0.3' --modelconf=big
batchcode map "${same[@]}" --content-file=prompt.txt --cheap=small --agree=0.9 --batch=cascade --out=cascade.csv
batchcode map "${same[@]}" --content-file=prompt.txt --batch=big --out=big.csv
batchcode batch compare big cascade
batchcode batch report all --out=all.html
batchcode batch compare all big --out=compare.html

if [[ ! -e evolution.html ]]; then
    batchcode evolve run "${same[@]}" --content-file=prompt.txt --modelconf=small --reflect=big \
        --budget-tokens=200000 --rounds=6 --minibatch=5 --validation=50
    batchcode evolve finalize prompt --out=evolution.html
fi
batchcode evolve status prompt
