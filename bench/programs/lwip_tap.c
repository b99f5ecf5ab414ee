/*
 * One stream between lwIP on tap0 and a Linux socket, with lwIP driven as fast as it can be: its
 * raw calls on one thread, frames read straight into its buffers, and no copy for the application.
 *   DIRECTION  "send" or "receive", as lwIP sees it
 *   WAIT       "spin" or "sleep" while no frame is there
 */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <lwip/etharp.h>
#include <lwip/init.h>
#include <lwip/tcp.h>
#include <lwip/timeouts.h>

#include "base/checksum.h"
#include "os/clock.h"
#include "pair.h"

#define LINUX_ADDRESS 0xc0000201 /* 192.0.2.1 */
#define LWIP_ADDRESS 0xc0000202
#define PORT 7000
#define MTU 1500
#define PIECES_MAX 8
#define FRAMES_BETWEEN_TIMERS 64

struct host {
    struct netif netif;
    int tap;
    bool sends;
    bool spins;
    uint16_t frame_size;
    checksum_function *checksum;
    struct pbuf *spare; /* for the next frame */
    const uint8_t *block;
    uint64_t start; /* 0 until connected */
    uint64_t bytes;
};

static void must_succeed(err_t error, const char *what)
{
    if (error != ERR_OK)
        fail("%s: lwIP's error %d", what, error);
}

static bool is_choice(const char *word, const char *chosen, const char *other)
{
    if (strcmp(word, chosen) != 0 && strcmp(word, other) != 0)
        fail("expected %s or %s", chosen, other);
    return strcmp(word, chosen) == 0;
}

/* With `large`, Linux hands over TCP frames uncut. */
static int open_tap(bool large)
{
    const int fd = (int)must_system(open("/dev/net/tun", O_RDWR | O_NONBLOCK), "/dev/net/tun");
    struct ifreq request = {.ifr_name = "tap0", .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    must_system(ioctl(fd, TUNSETIFF, &request), "attaching to tap0");
    must_system(ioctl(fd, TUNSETOFFLOAD, large ? TUN_F_CSUM | TUN_F_TSO4 : 0UL), "offloads");
    return fd;
}

static err_t transmit(struct netif *netif, struct pbuf *frame)
{
    const struct host *host = netif->state;
    struct virtio_net_hdr header = {0};
    struct iovec pieces[PIECES_MAX] = {{&header, sizeof header}};
    int count = 1;
    for (; frame && count < PIECES_MAX; frame = frame->next)
        pieces[count++] = (struct iovec){frame->payload, frame->len};
    if (frame)
        fail("a frame has too many pieces");
    must_system(writev(host->tap, pieces, count), "writing a frame");
    return ERR_OK;
}

/* Debian's lwIP verifies every checksum, so one that Linux left partial has to be finished. */
static void finish_checksum(const struct host *host, const struct virtio_net_hdr *header,
                            uint8_t *frame, size_t length)
{
    uint8_t *start = frame + header->csum_start;
    const uint16_t sum = (uint16_t)~host->checksum(start, length - header->csum_start);
    memcpy(start + header->csum_offset, &sum, sizeof sum);
}

static bool receive_frame(struct host *host)
{
    if (!host->spare)
        host->spare = must_have(pbuf_alloc(PBUF_RAW, host->frame_size, PBUF_RAM));
    struct pbuf *frame = host->spare;
    struct virtio_net_hdr header;
    const struct iovec pieces[] = {{&header, sizeof header}, {frame->payload, frame->len}};
    const ssize_t result = readv(host->tap, pieces, ARRAY_LENGTH(pieces));
    if (result < 0 && errno == EAGAIN)
        return false;
    const size_t length = (size_t)must_system(result, "reading a frame") - sizeof header;
    if (length > frame->len)
        fail("a frame of %zu bytes does not fit", length);
    if (header.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM)
        finish_checksum(host, &header, frame->payload, length);
    host->spare = NULL;
    pbuf_realloc(frame, (u16_t)length);
    must_succeed(host->netif.input(frame, &host->netif), "input");
    return true;
}

static err_t start_interface(struct netif *netif)
{
    static const uint8_t address[ETH_HWADDR_LEN] = {2, 0, 0, 0, 0, 2};
    memcpy(netif->hwaddr, address, sizeof address);
    netif->hwaddr_len = sizeof address;
    netif->mtu = MTU;
    netif->flags = NETIF_FLAG_BROADCAST | NETIF_FLAG_ETHARP | NETIF_FLAG_LINK_UP;
    netif->output = etharp_output;
    netif->linkoutput = transmit;
    return ERR_OK;
}

/* In whole segments. lwIP sends them once the callback has returned. */
static void fill_send_buffer(const struct host *host, struct tcp_pcb *connection)
{
    const u16_t room = tcp_sndbuf(connection);
    const u16_t length = (u16_t)(room - room % tcp_mss(connection));
    if (host->sends && length > 0)
        must_succeed(tcp_write(connection, host->block, length, TCP_WRITE_FLAG_MORE), "write");
}

static err_t on_connected(void *context, struct tcp_pcb *connection, err_t error)
{
    struct host *host = context;
    host->start = sheaf_now();
    fill_send_buffer(host, connection);
    return error;
}

static err_t on_acknowledged(void *context, struct tcp_pcb *connection, u16_t length)
{
    struct host *host = context;
    host->bytes += length;
    fill_send_buffer(host, connection);
    return ERR_OK;
}

static err_t on_data(void *context, struct tcp_pcb *connection, struct pbuf *data, err_t error)
{
    struct host *host = context;
    if (!data)
        fail("Linux ended the stream");
    host->bytes += data->tot_len;
    tcp_recved(connection, data->tot_len);
    pbuf_free(data);
    return error;
}

static void on_error(void *context, err_t error)
{
    (void)context;
    must_succeed(error, "the connection");
}

static void connect_lwip(struct host *host)
{
    const ip4_addr_t own = {htonl(LWIP_ADDRESS)};
    const ip4_addr_t mask = {htonl(IN_CLASSC_NET)};
    const ip_addr_t peer = IPADDR4_INIT(htonl(LINUX_ADDRESS));
    lwip_init();
    must_have(netif_add(&host->netif, &own, &mask, NULL, host, start_interface, netif_input));
    netif_set_up(&host->netif);
    struct tcp_pcb *connection = must_have(tcp_new());
    tcp_arg(connection, host);
    tcp_err(connection, on_error);
    tcp_sent(connection, on_acknowledged);
    tcp_recv(connection, on_data);
    must_succeed(tcp_connect(connection, &peer, PORT, on_connected), "connect");
}

static void measure(struct host *host, uint64_t duration)
{
    connect_lwip(host);
    while (!host->start || sheaf_now() - host->start < duration) {
        unsigned frames = 0;
        while (frames < FRAMES_BETWEEN_TIMERS && receive_frame(host))
            frames++;
        if (frames < FRAMES_BETWEEN_TIMERS && !host->spins)
            poll(&(struct pollfd){.fd = host->tap, .events = POLLIN}, 1, 1);
        sys_check_timeouts();
    }
    report_rate("rate", host->bytes * 8, sheaf_now() - host->start);
}

static int listen_on_linux(void)
{
    const struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(PORT), .sin_addr.s_addr = htonl(LINUX_ADDRESS)};
    const int fd = (int)must_system(socket(AF_INET, SOCK_STREAM, 0), "socket");
    must_system(bind(fd, (const struct sockaddr *)&address, sizeof address), "bind");
    must_system(listen(fd, 1), "listen");
    return fd;
}

static _Noreturn void serve(int listener, bool receives)
{
    const int fd = (int)must_system(accept(listener, NULL, NULL), "accept");
    void *buffer = map_private(MIB);
    for (;;)
        must_system(receives ? recv(fd, buffer, MIB, 0) : send(fd, buffer, MIB, 0), "Linux's end");
}

int main(int argc, char **argv)
{
    arguments_expect(argc, PAIR_USAGE " DIRECTION WAIT");
    char **words = argv + PAIR_NEXT_ARGUMENT;
    const bool sends = is_choice(words[0], "send", "receive");
    struct host host = {.sends = sends,
                        .spins = is_choice(words[1], "spin", "sleep"),
                        .frame_size = sends ? MTU + SIZEOF_ETH_HDR : UINT16_MAX,
                        .checksum = checksum_select(),
                        .block = map_private(UINT16_MAX)};
    const int listener = listen_on_linux();
    const struct pair pair = pair_fork(argv);
    if (pair.is_server)
        serve(listener, host.sends);
    host.tap = open_tap(!sends);
    measure(&host, pair.duration);
    pair_finish(&pair);
    return 0;
}
