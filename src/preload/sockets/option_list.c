/* Sorts Linux's socket options into those that affect Sheaf, harmless ones, and the rest. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <stdio.h>

#include "base/util.h"
#include "base/versioned.h"
#include "preload/sockets/options.h"

#define WIDE_ROW(option, ...) {__VA_ARGS__},
#define INT_ROW(option, ...) {__VA_ARGS__, sizeof(int)},
const struct option_row option_rows[OPTION_COUNT] = {WIDE_OPTIONS(WIDE_ROW) INT_OPTIONS(INT_ROW)};

/* Linux 5.17 and later. */
#define LINUX_SO_TXREHASH 74
#define LINUX_SO_PASSPIDFD 76

/* Each covers the names from `first` to `last`. */
static const struct harmless_options {
    int level;
    int first;
    int last;
} harmless[] = {
    /* On Linux too these do nothing on a device with one queue, no firewall and no radio. */
    {SOL_SOCKET, SO_DEBUG, SO_DEBUG},
    {SOL_SOCKET, SO_BSDCOMPAT, SO_BSDCOMPAT},
    {SOL_SOCKET, SO_PASSCRED, SO_PASSCRED},
    {SOL_SOCKET, SO_PASSSEC, SO_PASSSEC},
    {SOL_SOCKET, LINUX_SO_PASSPIDFD, LINUX_SO_PASSPIDFD},
    {SOL_SOCKET, SO_MARK, SO_MARK},
    {SOL_SOCKET, SO_WIFI_STATUS, SO_WIFI_STATUS},
    {SOL_SOCKET, SO_NOFCS, SO_LOCK_FILTER},
    {SOL_SOCKET, SO_DETACH_FILTER, SO_DETACH_FILTER},
    {SOL_SOCKET, SO_BUSY_POLL, SO_BUSY_POLL},
    {SOL_SOCKET, SO_DETACH_REUSEPORT_BPF, SO_BUSY_POLL_BUDGET},
    {SOL_SOCKET, SO_INCOMING_CPU, SO_INCOMING_CPU},
    {SOL_SOCKET, SO_CNX_ADVICE, SO_CNX_ADVICE},
    {SOL_SOCKET, LINUX_SO_TXREHASH, LINUX_SO_TXREHASH},
    {IPPROTO_TCP, TCP_THIN_DUPACK, TCP_THIN_DUPACK},
    /* Connections open as with a peer that has no Fast Open. */
    {IPPROTO_TCP, TCP_FASTOPEN, TCP_FASTOPEN},
    {IPPROTO_TCP, TCP_FASTOPEN_CONNECT, TCP_FASTOPEN_CONNECT},
    {IPPROTO_TCP, TCP_FASTOPEN_KEY, TCP_FASTOPEN_NO_COOKIE},
    /* The kernel serves multicast, addresses that no link has, and temporary addresses. */
    {IPPROTO_IP, IP_MULTICAST_IF, IP_MULTICAST_ALL},
    {IPPROTO_IP, IP_FREEBIND, IP_FREEBIND},
    {IPPROTO_IP, IP_TRANSPARENT, IP_TRANSPARENT},
    {IPPROTO_IPV6, IPV6_MULTICAST_IF, IPV6_LEAVE_GROUP},
    {IPPROTO_IPV6, IPV6_JOIN_ANYCAST, IPV6_MULTICAST_ALL},
    {IPPROTO_IPV6, MCAST_JOIN_GROUP, MCAST_MSFILTER},
    {IPPROTO_IPV6, IPV6_FREEBIND, IPV6_FREEBIND},
    {IPPROTO_IPV6, IPV6_TRANSPARENT, IPV6_TRANSPARENT},
    {IPPROTO_IPV6, IPV6_ADDR_PREFERENCES, IPV6_ADDR_PREFERENCES},
};

#define NAMED(level, name) \
    {                      \
        level, name, #name \
    }

/* Any option that has no row and is not harmless fails. These are the ones that Linux 5.14 has. */
static const struct named_option {
    int level;
    int name;
    const char *text;
} lacking[] = {
    NAMED(SOL_SOCKET, SO_ATTACH_FILTER),
    NAMED(SOL_SOCKET, SO_ATTACH_BPF),
    NAMED(SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF),
    NAMED(SOL_SOCKET, SO_ATTACH_REUSEPORT_EBPF),
    NAMED(SOL_SOCKET, SO_BINDTODEVICE),
    NAMED(SOL_SOCKET, SO_BINDTOIFINDEX),
    NAMED(SOL_SOCKET, SO_TXTIME),
    NAMED(IPPROTO_TCP, TCP_MD5SIG),
    NAMED(IPPROTO_TCP, TCP_MD5SIG_EXT),
    NAMED(IPPROTO_TCP, TCP_REPAIR),
    NAMED(IPPROTO_TCP, TCP_SAVE_SYN),
    NAMED(IPPROTO_TCP, TCP_TX_DELAY),
    NAMED(IPPROTO_TCP, TCP_ULP),
    NAMED(IPPROTO_UDP, UDP_ENCAP),
    NAMED(IPPROTO_IP, IP_OPTIONS),
    NAMED(IPPROTO_IP, IP_RECVOPTS),
    NAMED(IPPROTO_IP, IP_RETOPTS),
    NAMED(IPPROTO_IP, IP_IPSEC_POLICY),
    NAMED(IPPROTO_IP, IP_XFRM_POLICY),
    NAMED(IPPROTO_IP, IP_PASSSEC),
    NAMED(IPPROTO_IP, IP_CHECKSUM),
    NAMED(IPPROTO_IP, IP_RECVFRAGSIZE),
    NAMED(IPPROTO_IP, IP_RECVERR_RFC4884),
    NAMED(IPPROTO_IP, IP_UNICAST_IF),
    NAMED(IPPROTO_IPV6, IPV6_ADDRFORM),
    NAMED(IPPROTO_IPV6, IPV6_RECVERR_RFC4884),
    NAMED(IPPROTO_IPV6, IPV6_IPSEC_POLICY),
    NAMED(IPPROTO_IPV6, IPV6_XFRM_POLICY),
    NAMED(IPPROTO_IPV6, IPV6_PKTINFO),
    NAMED(IPPROTO_IPV6, IPV6_HOPOPTS),
    NAMED(IPPROTO_IPV6, IPV6_RECVHOPOPTS),
    NAMED(IPPROTO_IPV6, IPV6_RTHDR),
    NAMED(IPPROTO_IPV6, IPV6_RTHDRDSTOPTS),
    NAMED(IPPROTO_IPV6, IPV6_RECVRTHDR),
    NAMED(IPPROTO_IPV6, IPV6_DSTOPTS),
    NAMED(IPPROTO_IPV6, IPV6_RECVDSTOPTS),
    NAMED(IPPROTO_IPV6, IPV6_RECVPATHMTU),
    NAMED(IPPROTO_IPV6, IPV6_AUTOFLOWLABEL),
    NAMED(IPPROTO_IPV6, IPV6_UNICAST_IF),
    NAMED(IPPROTO_IPV6, IPV6_RECVFRAGSIZE),
};

/* These names set the same values as others. */
static int usual_name(int name)
{
    switch (name) {
    case SO_SNDBUFFORCE:
        return SO_SNDBUF;
    case SO_RCVBUFFORCE:
        return SO_RCVBUF;
    case SO_SNDTIMEO_NEW:
        return SO_SNDTIMEO;
    case SO_RCVTIMEO_NEW:
        return SO_RCVTIMEO;
    default:
        return name;
    }
}

enum option option_find(int level, int name)
{
    enum option option = 0;
    name = level == SOL_SOCKET ? usual_name(name) : name;
    while (option < OPTION_COUNT &&
           !(option_rows[option].level == level && option_rows[option].name == name))
        option++;
    return option;
}

/* A value of zeros turns any of the others off. */
bool option_is_harmless(int level, int name, const void *value, socklen_t length)
{
    for (size_t i = 0; i < ARRAY_LENGTH(harmless); i++) {
        if (harmless[i].level == level && name >= harmless[i].first && name <= harmless[i].last)
            return true;
    }
    return !value || is_all_zeros(value, length);
}

const char *option_name(int level, int name, char text[32])
{
    for (size_t i = 0; i < ARRAY_LENGTH(lacking); i++) {
        if (lacking[i].level == level && lacking[i].name == name)
            return lacking[i].text;
    }
    snprintf(text, 32, "%d of level %d", name, level);
    return text;
}
