#!/bin/sh
# Usage: janitor.sh MARK FOLDER
# When its input closes, however the test ended, this kills the processes that bear the mark and removes the folder,
# and the cgroups that were made for their sandboxes.
read -r _
groups=$(cat "$2"/home/boxes/*/limits/cgroups)
while found=$(grep -ls "^Max resident set  *$1 " /proc/[0-9]*/limits); [ -n "$found" ]; do
    alive=
    for limits in $found; do
        process=${limits%/limits}
        groups="$groups
$(sed -n 's|^[0-9]*:\([a-z]*\):\(.*/outrigger-box-[0-9a-f]*\)$|/sys/fs/cgroup/\1\2|p' "$process/cgroup")"
        kill -KILL "${process#/proc/}"
        # A zombie has no program, and stays until its parent reaps it.
        if [ -e "$process/exe" ]; then alive=yes; fi
    done
    [ -n "$alive" ] || break
done
# A group is busy until the last of its processes has gone.
printf '%s\n' "$groups" | grep '^/sys/fs/cgroup/.*/outrigger-box-' | sort -u | while read -r group; do
    for _ in $(seq 500); do
        if rmdir "$group" || [ ! -d "$group" ]; then break; fi
        sleep 0.01
    done
done
rm -rf "$2" || { chmod -R u+rwx "$2" && rm -rf "$2"; }
