#!/bin/sh
# Usage: machine.sh FOLDER, as process 1 of new network, mount and process namespaces.
# This namespace is the whole world: it has one web server, at 192.0.2.1. The machine is the namespace `box` within it.
# FOLDER/ssh becomes /etc/outrigger. FOLDER/prepare runs last, and may redefine `serve`.
set -eu
PATH=/usr/sbin:/usr/bin:/sbin:/bin
mount -t tmpfs -o mode=755 tmpfs /run
mkdir -p /run/sshd /run/www /run/etc/pam.d
for name in alternatives ld.so.cache protocols services; do
    [ ! -e "/etc/$name" ] || cp -a "/etc/$name" /run/etc
done
cp -r "$1/ssh" /run/etc/outrigger
cp "$1/prepare" /run/prepare
mount --bind /run/etc /etc
cd /etc
printf '%s\n' 'root:*:0:0::/:/bin/sh' 'sshd:*:100:100::/run/sshd:/bin/false' 'box:*:1000:1000::/home/box:/bin/sh' >passwd
printf '%s\n' 'root:x:0:' 'box:x:1000:' >group
printf '%s\n' "127.0.0.1 localhost $(uname -n)" >hosts
printf '%s required pam_permit.so\n' auth account session >pam.d/other
printf '%s\n' 'box ALL=(ALL) NOPASSWD: ALL' >sudoers
chmod 440 sudoers
chmod 600 outrigger/host_key
for folder in /tmp /var/tmp /dev/shm /var/lib /srv; do mount -t tmpfs tmpfs "$folder"; done
mount -t tmpfs -o mode=755 tmpfs /home
install -d -o 1000 -g 1000 /home/box

ip link set lo up
ip netns add box
ip link add wire type veth peer name eth0 netns box
ip address add 192.0.2.1/24 dev wire
ip link set wire up
printf '%s\n' 'link set lo up' 'address add 192.0.2.2/24 dev eth0' 'link set eth0 up' | ip -n box -batch -
echo "from the world" >/run/www/index.html
busybox httpd -h /run/www -p 192.0.2.1:80
busybox httpd -h /run/www -p 192.0.2.1:8169

inside() { nsenter --net=/run/netns/box "$@"; }
listening() { until inside grep -q ":08AE 00000000:0000 0A" /proc/net/tcp; do sleep 0.02; done; }
serve() {
    inside /usr/sbin/sshd -D -e -f /etc/outrigger/sshd_config -o ListenAddress=0.0.0.0:2222 &
    listening
}
# shellcheck source=/dev/null
. /run/prepare
serve
echo ready
while :; do sleep 3600 & wait; done
