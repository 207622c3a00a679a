#!/bin/sh
# Usage: make.sh FOLDER
# Writes this fixture with the gateway-svc, worker-svc and scripted-model of release 0.1.0 that are in FOLDER.
#
#   home.tar.gz   a backup of a home with sessions in every state
#   user.tar.gz   their projects and remote, and in `shown/` what the release printed for each session
set -eu
programs=$(realpath "$1")
fixture=$(dirname "$(realpath "$0")")
# As long as a rig's folder, so that the test can put its own in its place, byte for byte.
root=/tmp/rigRECORD
mkdir "$root" "$root/home" "$root/user" "$root/user/shown" "$root/bin"
cp "$programs/gateway-svc" "$programs/worker-svc" "$root/bin"
cd "$root/user"

as_user() { env -i HOME="$root/user" PATH=/usr/bin:/bin LANG=C.UTF-8 "$@"; }
gateway() { as_user "$root/bin/gateway-svc" --home "$root/home" "$@"; }
script() { printf 'Follow the script.\n<script>%s</script>' "$(printf %s "$1" | sed 's/</\\u003c/g')"; }
tool() { script "$(jq -nc --arg name "$1" --arg input "$2" '[{calls: [[$name, $input]]}, {text: "Done."}]')"; }
shell() { tool exec "$(jq -nc --arg command "$1" '{$command}')"; }
run() { gateway run --name "$1" --on "$2" --dir "$3" "$(shell "$4")"; }
serve() {
    env -i HOME="$root/user" PATH=/usr/bin:/bin LANG=C.UTF-8 "$root/bin/gateway-svc" --home "$root/home" serve &
    server=$!
    until [ -S "$root/home/control.sock" ]; do sleep 0.1; done
}
stop() { kill "$server" && wait "$server"; server=; }
clean_up() {
    [ -z "$server" ] || stop
    gateway env destroy --all --force --yes || :
    kill "$model"
    rm -rf "$root"
}

"$programs/scripted-model" > "$root/model-url" &
model=$!
server=
trap clean_up EXIT
until [ -s "$root/model-url" ]; do sleep 0.1; done
cat > "$root/home/config.toml" <<END
default_model = "lab/coder"
default_placement = "sandbox"
gateway = { web = "127.0.0.1:0", local_exec = "allow" }
profiles.sandbox.provider = "sandbox"
models.lab = { api = "openai-chat", base_url = "$(cat "$root/model-url")", models = ["coder"] }
END
printf '[user]\nname = Tester\nemail = tester@example.com\n[init]\ndefaultBranch = main\n' > .gitconfig
# shellcheck disable=SC2016 # The inner shell expands these.
as_user sh -ec '
    mkdir app plain; echo hello | tee app/README.md > plain/README.md
    git init -q --bare --template= remote.git
    cd app; git init -q --template=; git add -A; git commit -qm Start
    git remote add origin "$HOME/remote.git"; git push -q origin main'
serve

run s local app "echo 1 > a.txt; git add -A; git commit -qm 'Add a'; echo 2 > b.txt; echo 'Added both.'"
echo mine > app/untracked.txt
run live sandbox app 'echo live > live.txt; git add live.txt; git commit -qm Live; echo draft > live-draft.txt'
run reclaimed sandbox app 'echo stashed > README.md; git stash -qm Stashed; echo reclaimed > reclaimed.txt'
gateway env destroy "$(gateway --json sessions show reclaimed | jq -r .placement.environment_id)"
run diverged sandbox app 'echo first > side.txt'
echo anchor > "$(gateway path diverged)/side.txt"
gateway send diverged "$(shell 'echo box > side.txt')" && exit 1
run plain local plain 'echo plain > plain.txt; chmod +x plain.txt; mv README.md README.txt'
run long local app 'echo 1 > count.txt'
for count in $(seq 2 30); do gateway send long "$(shell "echo $count > count.txt")"; done
run applied local app 'echo applied > applied.txt'
gateway apply applied
run published local app 'echo published > published.txt; git add published.txt; git commit -qm Published'
gateway publish published --no-pull-request
task="child xxxxxxxxxxxxxxxxxxxxxxxx $(shell 'echo child > child.txt; git add child.txt; git commit -qm Child')"
gateway run --name parent --on local --dir app "$(tool dispatch_worker "$(jq -nc --arg prompt "$task" '{$prompt}')")"
gateway run --name waiting --on local --dir app --detach "$(script '[{"text": "First.", "gate": "waiting"}]')"
until gateway --json sessions show waiting | jq -e '.turn and (.queued | length) == 0'; do sleep 0.1; done
gateway send waiting --detach 'The second message.'
gateway send waiting --detach "$(shell 'echo answered > waiting.txt')"
stop

for name in $(gateway --json sessions list | jq -r '.sessions[].name'); do
    gateway sessions export "$name" --format jsonl > "shown/$name.transcript"
    gateway --json checkpoint "$name" --list > "shown/$name.checkpoints"
    gateway --json diff "$name" > "shown/$name.changes"
    gateway diff "$name" > "shown/$name.patch"
done

# The copy gets no keys: those of the boxes that are still alive are overwritten.
mkdir "$root/copy"
tar -C "$root/home" -c config.toml gateway.db gateway.db-wal workspaces | tar -C "$root/copy" -x
sqlite3 "$root/copy/gateway.db" "
    UPDATE environments SET record = json_replace(
        record, '\$.seed', hex(zeroblob(32)), '\$.lease.route.Endpoint.identity.Key', 'removed'
    ) WHERE NOT ended;
    VACUUM"
tar -C "$root/copy" -c . | gzip -9n > "$fixture/home.tar.gz"
tar -c app plain remote.git shown | gzip -9n > "$fixture/user.tar.gz"
