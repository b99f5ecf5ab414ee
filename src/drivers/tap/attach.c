#include "drivers/tap/attach.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/ethtool.h>
#include <linux/if_tun.h>
#include <linux/sockios.h>
#include <linux/virtio_net.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "link/link.h"
#include "os/internal_fd.h"

#define CLONE_DEVICE "/dev/net/tun"
#define RUNNING_PAUSE (200 * MICROSECOND)
#define RUNNING_TRIES 500

/* The txqueuelen that Linux gives a new device. */
#define TAP_QUEUE_DEFAULT 1000
#define TUN_QUEUE_DEFAULT 500

/* One attempt to attach. */
struct attempt {
    struct tap_device *device;
    const char *kind; /* as `ip tuntap` and link specs spell it */
    int control;      /* a socket, through which to ask about interfaces */
    struct sheaf_error *error;
    enum tap_queue queue;
};

static struct ifreq request_for(const struct tap_device *device)
{
    struct ifreq request = {0};
    memcpy(request.ifr_name, device->name, sizeof device->name);
    return request;
}

static int fail_missing(const struct attempt *attempt)
{
    const char *name = attempt->device->name;
    return error_set(attempt->error, -ENODEV,
                     "there is no device %s; make it as root with: "
                     "ip tuntap add %s mode %s user %u && ip link set %s up",
                     name, name, attempt->kind, geteuid(), name);
}

static int fail_unusable(const struct attempt *attempt, int code, const char *cause)
{
    const char *name = attempt->device->name;
    return error_set(attempt->error, code,
                     "%s %s; recreate it as root with: ip link del %s && "
                     "ip tuntap add %s mode %s user %u && ip link set %s up",
                     name, cause, name, name, attempt->kind, geteuid(), name);
}

static int fail_system(const struct attempt *attempt, const char *action, int code)
{
    return error_set(attempt->error, code == EINVAL ? -EIO : -code, "cannot %s %s: %s", action,
                     attempt->device->name, strerror(code));
}

/* The kernel gives one error for three mistakes. The device's driver tells them apart. */
static int fail_mismatch(const struct attempt *attempt)
{
    const char *name = attempt->device->name;
    struct ethtool_drvinfo driver = {.cmd = ETHTOOL_GDRVINFO};
    struct ifreq request = request_for(attempt->device);
    request.ifr_data = (void *)&driver;
    if (ioctl(attempt->control, SIOCETHTOOL, &request) || strcmp(driver.driver, "tun"))
        return error_set(attempt->error, -EMEDIUMTYPE,
                         "%s is not a %s device; make one under another name as root with: "
                         "ip tuntap add NAME mode %s user %u",
                         name, attempt->kind, attempt->kind, geteuid());
    if (strcmp(driver.bus_info, attempt->kind))
        return error_set(attempt->error, -EMEDIUMTYPE,
                         "%s is a %s device, not a %s device; write %s:%s", name, driver.bus_info,
                         attempt->kind, driver.bus_info, name);
    return fail_unusable(attempt, -EMEDIUMTYPE,
                         "has several queues, which only sheaf gateway serves");
}

int tap_device_open_unattached(struct sheaf_error *error)
{
    const int fd = internal_fd(open(CLONE_DEVICE, O_RDWR | O_NONBLOCK | O_CLOEXEC));
    if (fd >= 0)
        return fd;
    const int code = errno;
    const char *cure;
    if (code == ENOENT || code == ENODEV)
        cure = "run modprobe tun as root, or start the container with --device " CLONE_DEVICE;
    else if (code == EACCES || code == EPERM)
        cure = "run chmod 666 " CLONE_DEVICE " as root, or start the container with "
               "--device " CLONE_DEVICE;
    else
        cure = "check the limits in 'ulimit -a'";
    return error_set(error, -code, "cannot open " CLONE_DEVICE ": %s; %s", strerror(code), cure);
}

/* Linux would let us take some of another program's flows. A device without a user has no carrier.
 */
static bool has_carrier(const struct attempt *attempt)
{
    struct ethtool_value carrier = {.cmd = ETHTOOL_GLINK};
    struct ifreq request = request_for(attempt->device);
    request.ifr_data = (void *)&carrier;
    return !ioctl(attempt->control, SIOCETHTOOL, &request) && carrier.data;
}

static int bind_to_device(const struct attempt *attempt)
{
    const struct tap_device *device = attempt->device;
    struct ifreq request = request_for(device);
    request.ifr_flags = (short)((device->bare_ip ? IFF_TUN : IFF_TAP) | IFF_NO_PI | IFF_VNET_HDR);
    if (attempt->queue != TAP_ONLY_QUEUE)
        request.ifr_flags |= IFF_MULTI_QUEUE;
    const bool is_taken = attempt->queue == TAP_FIRST_QUEUE && has_carrier(attempt);
    const bool is_bound = !ioctl(device->fd, TUNSETIFF, &request);
    if (is_bound && !is_taken)
        return 0;
    switch (is_bound ? EBUSY : errno) {
    case EINVAL:
        return fail_mismatch(attempt);
    case EPERM:
        return fail_unusable(attempt, -EPERM, "belongs to another user or group");
    case EBUSY:
        return error_set(attempt->error, -EBUSY,
                         "%s is in use; stop the program that holds it, or make another device "
                         "as root with: ip tuntap add NAME mode %s user %u",
                         device->name, attempt->kind, geteuid());
    default:
        return fail_system(attempt, "attach to", errno);
    }
}

/*
 * Attaching turns the carrier on, but the kernel starts the device's queue from a worker, a little
 * later. Until then it would drop its answer to our first ARP request, which costs a second.
 */
static void await_running(const struct attempt *attempt)
{
    const struct timespec pause = {.tv_nsec = RUNNING_PAUSE};
    for (int i = 0; i < RUNNING_TRIES; i++) {
        struct ifreq request = request_for(attempt->device);
        if (ioctl(attempt->control, SIOCGIFFLAGS, &request) ||
            (request.ifr_flags & (IFF_UP | IFF_RUNNING)) != IFF_UP)
            return;
        nanosleep(&pause, NULL);
    }
}

/* TUN_F_USO4 and TUN_F_USO6, which Linux has since 6.2. */
#define FEATURES_DATAGRAMS 0x60UL

/* All of these outlast the device's previous user, so none is left to its default. */
static int configure(const struct attempt *attempt, unsigned offloads)
{
    const int fd = attempt->device->fd;
    const int header_size = sizeof(struct virtio_net_hdr);
    const int little_endian = 1;
    const int never_full = INT_MAX;
    const unsigned long features = (offloads & LINK_CHECKSUM_IPV4 ? TUN_F_CSUM : 0UL) |
                                   (offloads & LINK_TSO_IPV4 ? TUN_F_TSO4 : 0UL) |
                                   (offloads & LINK_TSO_IPV6 ? TUN_F_TSO6 : 0UL);
    attempt->device->features = features;
    attempt->device->udp_gso =
        (offloads & LINK_TSO_IPV4) && !ioctl(fd, TUNSETOFFLOAD, features | FEATURES_DATAGRAMS);
    if (ioctl(fd, TUNSETVNETHDRSZ, &header_size) || ioctl(fd, TUNSETVNETLE, &little_endian) ||
        ioctl(fd, TUNSETSNDBUF, &never_full) ||
        (!attempt->device->udp_gso && ioctl(fd, TUNSETOFFLOAD, features)))
        return fail_system(attempt, "configure", errno);
    return 0;
}

static int attach(struct attempt *attempt)
{
    attempt->control = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (attempt->control < 0)
        return fail_system(attempt, "look for", errno);
    struct ifreq before = request_for(attempt->device);
    if (ioctl(attempt->control, SIOCGIFINDEX, &before))
        return fail_missing(attempt);
    attempt->device->fd = tap_device_open_unattached(attempt->error);
    const int result = attempt->device->fd < 0 ? attempt->device->fd : bind_to_device(attempt);
    if (result)
        return result;

    /* Had the device just been deleted, binding made a new one, which closing removes again. */
    struct ifreq after = request_for(attempt->device);
    if (ioctl(attempt->control, SIOCGIFINDEX, &after) || after.ifr_ifindex != before.ifr_ifindex ||
        ioctl(attempt->control, SIOCGIFMTU, &after))
        return fail_missing(attempt);
    attempt->device->mtu = (uint32_t)after.ifr_mtu;
    if (ioctl(attempt->control, SIOCGIFTXQLEN, &after))
        return fail_missing(attempt);
    attempt->device->queue_length = (uint32_t)after.ifr_qlen;
    await_running(attempt);
    return 0;
}

int tap_device_check_name(const char *name, struct sheaf_error *error)
{
    const size_t length = strlen(name);
    if (!length || length >= IF_NAMESIZE || strpbrk(name, "/:% \t\r\n"))
        return error_set(error, -ENODEV,
                         "no device can be named '%.60s'; use 1 to %d characters, without "
                         "spaces, '/', ':' or '%%'",
                         name, IF_NAMESIZE - 1);
    return 0;
}

/*
 * TUNGETIFF reports IFF_NOFILTER in the very bit of IFF_NO_PI. But only a device that expects
 * packet information looks at a write which is shorter than the virtio-net header.
 */
static bool expects_packet_information(int fd)
{
    const struct iovec unreadable = {NULL, sizeof(struct tun_pi)};
    return writev(fd, &unreadable, 1) < 0 && errno == EFAULT;
}

static int adopt(const struct attempt *attempt, const struct tap_handover *handover)
{
    const int fd = handover->fd;
    struct tap_device *device = attempt->device;
    struct ifreq request = {0};
    if (ioctl(fd, TUNGETIFF, &request))
        return error_set(attempt->error, errno == EBADF ? -EBADF : -EMEDIUMTYPE,
                         "descriptor %d is not %s; pass one that TUNSETIFF attached to %s", fd,
                         errno == EBADF ? "open" : "a TAP or TUN device", device->name);
    const unsigned flags = (uint16_t)request.ifr_flags;
    const char *kind = flags & IFF_TUN ? "tun" : "tap";
    if (strcmp(kind, attempt->kind) || strcmp(request.ifr_name, device->name))
        return error_set(attempt->error, -EMEDIUMTYPE,
                         "descriptor %d is another device than %s:%s; write %s:%s", fd,
                         attempt->kind, device->name, kind, request.ifr_name);
    if ((fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDWR || !(flags & IFF_VNET_HDR) ||
        flags & (IFF_MULTI_QUEUE | IFF_NAPI_FRAGS) || expects_packet_information(fd))
        return error_set(attempt->error, -EMEDIUMTYPE,
                         "descriptor %d has the wrong flags; open it with O_RDWR, and attach it "
                         "with just %s, IFF_NO_PI and IFF_VNET_HDR",
                         fd, device->bare_ip ? "IFF_TUN" : "IFF_TAP");
    const uint32_t usual_length = device->bare_ip ? TUN_QUEUE_DEFAULT : TAP_QUEUE_DEFAULT;
    device->queue_length = handover->queue_length ? handover->queue_length : usual_length;
    device->fd = internal_fd(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    if (device->fd < 0)
        return fail_system(attempt, "duplicate the descriptor of", errno);
    return fcntl(device->fd, F_SETFL, O_NONBLOCK) ? fail_system(attempt, "configure", errno) : 0;
}

int tap_device_open(struct tap_device *device, const struct tap_settings *tap, unsigned offloads,
                    struct sheaf_error *error)
{
    struct attempt attempt = {device, tap->bare_ip ? "tun" : "tap", -1, error, tap->queue};
    int result = tap_device_check_name(tap->name, error);
    if (result)
        return result;
    *device = (struct tap_device){.fd = -1, .bare_ip = tap->bare_ip};
    memcpy(device->name, tap->name, strlen(tap->name) + 1);
    result = tap->handover ? adopt(&attempt, tap->handover) : attach(&attempt);
    if (!result)
        result = configure(&attempt, offloads);
    if (attempt.control >= 0)
        close(attempt.control);
    if (result && device->fd >= 0)
        close(device->fd);
    return result;
}

void tap_device_allow_udp_gso(const struct tap_device *device, bool is_allowed)
{
    ioctl(device->fd, TUNSETOFFLOAD, device->features | (is_allowed ? FEATURES_DATAGRAMS : 0));
}

void tap_device_close(struct tap_device *device)
{
    /* The next program may know nothing of offloads. */
    ioctl(device->fd, TUNSETOFFLOAD, 0UL);
    close(device->fd);
}
