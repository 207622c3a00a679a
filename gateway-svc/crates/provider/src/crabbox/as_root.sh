# Blocks everything outbound but sshd's replies, then takes sudo from the account $1. $2 is sshd's port.
# The rules keep no state, so connections from the set-up phase end too. DHCP and neighbour discovery keep the address.
# shellcheck shell=sh
set -e
PATH=/usr/sbin:/usr/bin:/sbin:/bin
command -v nft >/dev/null || { apt-get update && apt-get install -y nftables; } </dev/null >&2
cat >/etc/outrigger-seal.nft <<RULES
table inet outrigger
delete table inet outrigger
table inet outrigger {
  chain output {
    type filter hook output priority 0; policy drop;
    oifname "lo" accept
    tcp sport { 22, $2 } tcp flags & (syn | ack) != syn accept
    udp sport . udp dport { 68 . 67, 546 . 547 } accept
    icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert, nd-router-solicit } accept
    meta l4proto tcp reject with tcp reset
    reject
  }
  chain forward {
    type filter hook forward priority 0; policy drop;
  }
}
RULES
nft -f /etc/outrigger-seal.nft
if [ -d /run/systemd/system ]; then
  cat >/etc/systemd/system/outrigger-seal.service <<UNIT
[Unit]
DefaultDependencies=no
After=local-fs.target nftables.service
Wants=network-pre.target
Before=network-pre.target
[Service]
Type=oneshot
ExecStart=$(command -v nft) -f /etc/outrigger-seal.nft
[Install]
WantedBy=sysinit.target
UNIT
  systemctl --quiet enable outrigger-seal.service
fi
# The last matching rule wins, and included files come before the end.
printf '\n"%s" ALL=(ALL:ALL) !ALL\n' "$1" >>/etc/sudoers
