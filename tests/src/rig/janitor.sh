#!/bin/sh
# Usage: janitor.sh MARK FOLDER
# When its input closes, however the test ended, this kills the processes that bear the mark and removes the folder.
read -r _
while found=$(grep -ls "^Max resident set  *$1 " /proc/[0-9]*/limits); [ -n "$found" ]; do
    alive=
    for limits in $found; do
        process=${limits%/limits}
        kill -KILL "${process#/proc/}"
        # A zombie has no program, and stays until its parent reaps it.
        if [ -e "$process/exe" ]; then alive=yes; fi
    done
    [ -n "$alive" ] || break
done
rm -rf "$2" || { chmod -R u+rwx "$2" && rm -rf "$2"; }
