# Puts the worker on a machine, using only a POSIX shell and its basic commands.
# Given: the places to try in "$@", `ours`, NAME (the lease's folder), BUNDLES ("RUNTIME=HASH ...") and MOUNTED.
# Sets: W (the worker), D (the lease's folder), INPUT, and LOOK (what `probe look` saw).
# shellcheck shell=sh disable=SC2034
fail() { echo "failed=$*"; exit 0; }
works() { LOOK=$("$1" probe look 2>&1) && [ "${LOOK#"hash=$H"}" != "$LOOK" ]; }
IFS= read -r INPUT

system=$(uname -sm)
case $system in
  "Linux i"?86) R=linux-x86 ;;
  "Linux armv"*) R=linux-arm ;;
  "Linux ppc64"*) R=linux-powerpc64 ;;
  "Linux "*) R=linux-${system#* } ;;
  *) fail "it runs $system, and boxes must run Linux" ;;
esac
H=${BUNDLES#*"$R="}
[ "$H" != "$BUNDLES" ] || fail "it is $R; build the worker for that, and install it as worker-svc-$R beside gateway-svc"
H=${H%% *}
W=
if [ -n "$MOUNTED" ] && works "$MOUNTED"; then W=$MOUNTED; fi

# A lease stays in the place that it was given.
B=
for place; do
  if ours "$place" && [ -d "$place/$NAME" ]; then B=$place; break; fi
done
why=
for place; do
  [ -z "$B" ] || break
  trial=$place/trial.$$
  if ! { (umask 077 && mkdir -p "$place") && ours "$place" && [ -w "$place" ]; } 2>/dev/null; then
    why="$why$place is missing, read-only or not ours; "
  elif [ -n "$W" ]; then
    B=$place
  elif ! { echo "#!/bin/sh" >"$trial"; } 2>/dev/null; then
    why="$why$place is full or read-only; "
  elif chmod 700 "$trial" && "$trial" 2>/dev/null; then
    B=$place
  else
    why="$why$place does not let programs run (noexec); "
  fi
  [ ! -e "$trial" ] || rm -f "$trial"
done
[ -n "$B" ] || fail "${why}set \`directory\` to a folder where this account may write and run programs"
D=$B/$NAME

if [ -z "$W" ]; then
  W=$B/bundles/$H/worker-svc
  if ! works "$W"; then
    find "$B/bundles" -type f -mtime +30 -exec rm -f {} + 2>/dev/null
    mkdir -p "${W%/*}" || fail "cannot write to $B; make room there"
    if command -v zstd >/dev/null; then set -- zstd -dcq; elif command -v gzip >/dev/null; then set -- gzip -dc; else set -- cat; fi
    echo "send=$R $1"
    if ! { "$@" >"$W.$$" && chmod 755 "$W.$$"; }; then
      rm -f "$W.$$"
      fail "cannot write to $B; make room there"
    elif works "$W.$$"; then
      mv -f "$W.$$" "$W"
    else
      rm -f "$W.$$"
      fail "the uploaded worker is damaged or cannot run there: $LOOK"
    fi
  fi
fi
printf 'runtime=%s\nplace=%s\nworker=%s\ninstalled=\n' "$R" "$B" "$W"
