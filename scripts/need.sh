#!/bin/bash
# need.sh GROUP...: installs the Debian packages that those groups lack. Elsewhere it lists them.
set -euo pipefail

# A package, the command or file that shows it is there, and the groups that need it.
readonly packages='
make                   make                                     ci
gcc                    gcc                                      build
libc6-dev              /usr/include/stdio.h                     build
cmake                  cmake                                    build
ninja-build            ninja                                    build
libjansson-dev         /usr/include/jansson.h                   build
libmnl-dev             /usr/include/libmnl/libmnl.h             build
libseccomp-dev         /usr/include/seccomp.h                   build
iperf3                 iperf3                                   run peers vm
iproute2               ip                                       run test
util-linux             unshare                                  run test
python3                /usr/bin/python3                         test bench lint structure install coverage
ethtool                ethtool                                  peers bench vm
nftables               nft                                      peers bench
mount                  mount                                    test bench install
iputils-ping           ping                                     test bench
passt                  pasta                                    peers bench
slirp4netns            slirp4netns                              peers bench
podman                 podman                                   peers
rootlesskit            rootlesskit                              peers
uidmap                 newuidmap                                peers
libcmocka-dev          /usr/include/cmocka.h                    test lint fuzz coverage
libpcap-dev            /usr/include/pcap/pcap.h                 build
libxen-dev             /usr/include/xen/io/netif.h              test lint vm
dpdk-dev               dpdk-testpmd                             peers bench
librte-net-vhost23     /usr/lib/*/librte_net_vhost.so.23        peers bench
librte-net-virtio23    /usr/lib/*/librte_net_virtio.so.23       peers bench
librte-mempool-ring23  /usr/lib/*/librte_mempool_ring.so.23     peers bench
liblwip-dev            /usr/include/lwip/lwipopts.h             bench lint install
python3-matplotlib     /usr/lib/python3/dist-packages/matplotlib peers bench lint
python3-pytest         /usr/bin/pytest                          test structure install
python3-pytest-xdist   /usr/lib/python3/dist-packages/xdist     test
udhcpc                 udhcpc                                   peers
ndisc6                 rdisc6                                   peers
curl                   curl                                     peers install
redis-server           redis-server                             peers bench
redis-tools            redis-benchmark                          peers bench
nginx                  nginx                                    peers bench
socat                  socat                                    peers bench
postgresql             /usr/lib/postgresql/*/bin/pgbench        peers bench
gunicorn               gunicorn                                 peers
nodejs                 node                                     peers
openssh-server         sshd                                     peers
openssh-client         ssh                                      peers
wrk                    wrk                                      peers bench
apache2-bin            apache2                                  peers
haproxy                haproxy                                  peers
xinetd                 xinetd                                   peers
vsftpd                 vsftpd                                   peers
rsync                  rsync                                    peers
lsof                   lsof                                     peers
openssl                openssl                                  peers
golang-go              /usr/bin/go                              peers
cargo                  /usr/bin/cargo                           peers
librust-tokio-dev      /usr/share/cargo/registry/tokio-1*       peers
microsocks             microsocks                               peers
libpython3.11-testsuite /usr/lib/python3*/test/test_socket.py   peers
libuv1-dev             /usr/include/uv.h                        peers lint
man-db                 man                                      peers
scdoc                  scdoc                                    build
bind9-dnsutils         dig                                      peers
dnsmasq-base           dnsmasq                                  peers
tshark                 tshark                                   peers
qemu-system-x86        qemu-system-x86_64                       vm
cpio                   cpio                                     vm
qemu-user              qemu-aarch64                             portable
gcc-aarch64-linux-gnu  aarch64-linux-gnu-gcc                    portable
libc6-dev-arm64-cross  /usr/aarch64-linux-gnu/include/stdio.h   portable
gcc-11                 gcc-11                                   portable
musl-tools             musl-gcc                                 portable
abigail-tools          abidiff                                  structure
gcovr                  /usr/bin/gcovr                           coverage
dpkg-dev               dpkg-shlibdeps                           package
lintian                lintian                                  install
gdb                    gdb                                      peers
g++                    g++                                      peers install
git                    git                                      install
pkgconf                pkg-config                               install
bash-completion        /usr/share/bash-completion/bash_completion install
clang                  clang                                    lint fuzz
clang-format           clang-format                             lint
clang-tidy             clang-tidy                               lint
shellcheck             shellcheck                               lint
shfmt                  shfmt                                    lint
black                  /usr/bin/black                           lint
flake8                 /usr/bin/flake8                          lint
mypy                   /usr/bin/mypy                            lint
libclang-rt-dev        /usr/lib/llvm-*/lib/clang/*/lib/linux/libclang_rt.fuzzer-* fuzz
'

is_present() {
    case $1 in
    /*) compgen -G "$1" ;;
    *) PATH=$PATH:/usr/sbin:/sbin command -v "$1" ;;
    esac >/dev/null
}

boot_services() {
    { compgen -G '/etc/rc2.d/S*' || true; } | sed 's|.*/S..||' | sort
}

missing=()
while read -r package sign groups; do
    for group in "$@"; do
        if [[ " $groups " == *" $group "* ]] && ! is_present "$sign"; then
            missing+=("$package")
            break
        fi
    done
done <<<"$packages"
((${#missing[@]})) || exit 0

if ! is_present apt-get; then
    echo "These seem to be missing (by Debian's names); install them if the next step fails:" \
        "${missing[*]}" >&2
    exit 0
fi

as_root=()
if ((EUID != 0)); then
    if ! is_present sudo; then
        echo "Packages are missing and there is no sudo; run as root: apt-get install ${missing[*]}" >&2
        exit 1
    fi
    as_root=(sudo)
fi
echo "Installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}"

# Tests start servers themselves. Packages start theirs through these two, which here do nothing.
idle=$(mktemp -d)
trap 'rm -rf "$idle"' EXIT
ln -s /bin/true "$idle/invoke-rc.d"
ln -s /bin/true "$idle/deb-systemd-invoke"
services=$(boot_services)

apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
# One unreachable source need not stop the installation, which reports what really is missing.
"${apt[@]}" update || true
"${apt[@]}" -o "DPkg::Path=$idle:/usr/sbin:/usr/bin:/sbin:/bin" \
    install -y --no-install-recommends "${missing[@]}" >/dev/null

# Nor should they start at the next boot. Other software counts on the message bus.
for service in $(comm -13 <(echo "$services") <(boot_services) | grep -vx dbus); do
    "${as_root[@]}" /usr/sbin/update-rc.d "$service" disable >/dev/null
    echo "The $service service is left disabled."
done
