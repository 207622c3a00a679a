# Seals a cloud box from inside. AS_ROOT is the part that needs sudo, and that gives sudo up as its last step.
# shellcheck shell=sh
fail() { echo "$*" >&2; exit 1; }
[ "$(id -u)" != 0 ] || fail "the box's account is root, which could undo any seal"
for group in $(id -Gn); do
  case $group in
    disk | docker | incus-admin | lxd) fail "the box's account is in the group $group, which is as good as root" ;;
  esac
done
if sudo -n true 2>/dev/null; then
  sudo -n /bin/sh -c "$AS_ROOT" sh "$(id -un)" "${SSH_CONNECTION##* }" || exit
fi
[ -f /etc/outrigger-seal.nft ] || fail "the box's account has no passwordless sudo to seal it with"
! sudo -n true 2>/dev/null || fail "the box's account still has sudo"
