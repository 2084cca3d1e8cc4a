# shellcheck shell=sh
# Leads the PEs' process group, and ends it if the launcher dies.
# $1 is the grace in seconds. Each line of input lists the PEs that are running.
trap '' HUP INT QUIT TERM TTIN TTOU
while read -r line; do pes=$line; done
for signal in TERM KILL; do
    sleep "$1"
    for pe in $pes; do kill -s $signal -- "-$pe"; done
    kill -s $signal 0
done
