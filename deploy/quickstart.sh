#!/usr/bin/env bash
# Installs what is missing, builds Outrigger, and runs one session in a sandbox.
set -euo pipefail
# shellcheck source=deploy/setup.sh
source "$(dirname "$0")/setup.sh"

usage() {
    cat <<END
Usage: $0 [OPTIONS] [PROMPT]

With a model and a PROMPT, the agent works on a copy of your folder in a sandbox. Otherwise this runs a tour with a
scripted model. A model comes from your config, from a provider's usual key variable, or from --server.

  --dir PATH          the folder to work on [default: the current one]
  --server NAME|URL   ollama, llama.cpp, vllm, lmstudio or an OpenAI-style base URL, for a new config
  --model ID          the model's id, for a new config
  --home DIR          the Gateway's home [default: the XDG directories]
  --bin DIR           use the programs already built in DIR
END
}

dir=. prompt='' bin='' home=() choice=()
config=${XDG_CONFIG_HOME:-$HOME/.config}/outrigger/config.toml
while [ $# -gt 0 ]; do
    case $1 in
        -h | --help) usage; exit ;;
        --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}"; continue ;;
        --dir | --server | --model | --home | --bin) [ $# -ge 2 ] || die "$1 needs a value" ;;&
        --dir) dir=$2; shift ;;
        --server | --model) choice+=("$1" "$2"); shift ;;
        --home) home=(--home "$2") config=$2/config.toml; shift ;;
        --bin) bin=$(realpath "$2"); shift ;;
        --*) die "there is no option $1; see $0 --help" ;;
        *) [ -z "$prompt" ] || die "put the prompt in quotes, as one argument"; prompt=$1 ;;
    esac
    shift
done
[ -d "$dir" ] || die "there is no folder $dir"

install_packages "${run_packages[@]}"
[ -n "$bin" ] || build_release
gateway=$bin/gateway-svc
scratch=$(mktemp -d)
model_pid=
trap '[ -z "$model_pid" ] || kill "$model_pid" 2>/dev/null; rm -rf "$scratch"' EXIT

# With no config yet, `init` is tried in a scratch home, so that one without a model is never left behind.
has_model() {
    local where=("${home[@]}") result
    [ -e "$config" ] || where=(--home "$scratch/trial")
    result=$("$gateway" "${where[@]}" init --json "${choice[@]}" 2>"$scratch/init.log") || {
        cat "$scratch/init.log" >&2
        exit 1
    }
    [[ $result != *'"default_model":null'* ]]
}

tour() {
    local sample=$scratch/sample url
    say "This is a tour. The sandbox, SSH and git are real; the model is SCRIPTED, and its replies are fixed"
    mkfifo "$scratch/url"
    "$bin/scripted-model" --sample "$sample" >"$scratch/url" &
    model_pid=$!
    read -r url <"$scratch/url" || die "the scripted model did not start"
    git -C "$sample" init --quiet
    git -C "$sample" config user.name "Outrigger tour"
    git -C "$sample" config user.email tour@example.com
    git -C "$sample" add --all
    git -C "$sample" -c commit.gpgSign=false -c core.hooksPath=/dev/null commit --quiet --message "Add the sample"
    mkdir "$scratch/home"
    cat >"$scratch/home/config.toml" <<END
default_model = "scripted/tour"
default_placement = "sandbox"
models.scripted = { api = "openai-chat", base_url = "$url", models = ["tour"] }
profiles.sandbox.provider = "sandbox"
END
    show() {
        echo >&2
        say "gateway-svc $*"
        (cd "$sample" && exec -a gateway-svc "$gateway" "$@" --home "$scratch/home")
    }
    show run --name tour "Fix the failing test"
    show diff tour
    show apply tour
    echo >&2
    say "The tour is over, and its box and folders are removed. For your own project:"
}

if has_model; then
    [ -e "$config" ] || "$gateway" "${home[@]}" init "${choice[@]}"
    if [ -n "$prompt" ]; then
        rm -rf "$scratch"
        exec "$gateway" "${home[@]}" run --dir "$dir" -- "$prompt"
    fi
    tour
    echo "  $0 --dir PATH 'PROMPT'" >&2
else
    [ -z "$prompt" ] || say "No model is configured, so your prompt is not run and your folder is not read"
    tour
    if [ -e "$config" ]; then
        echo "  Add a model and default_model to $config, then run: $0 --dir PATH 'PROMPT'" >&2
    else
        cat >&2 <<END
  ANTHROPIC_API_KEY=... $0 --dir PATH 'PROMPT'    (or OPENAI_API_KEY, OPENROUTER_API_KEY)
  $0 --server ollama --dir PATH 'PROMPT'    (or llama.cpp, vllm, lmstudio, a URL)
END
    fi
fi
