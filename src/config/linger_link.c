#include "config/linger_link.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/links.h"
#include "api/stack.h"
#include "drivers/linger/client.h"
#include "event/loop.h"
#include "os/unix_socket.h"

#define REFUSAL_TIMEOUT_MS 200
#define STANDBY_TIMEOUT_MS 2000

bool linger_link_is_possible(const struct spec *spec)
{
    return spec_has_path(spec) ||
           ((spec->kind == SPEC_TAP || spec->kind == SPEC_TUN) && !spec->handed_over);
}

/* A path is identified by its folder's inode, however it is spelt. */
struct sockaddr_un linger_link_socket_name(const struct spec *spec,
                                           const struct spec_address *address)
{
    struct {
        uint64_t kind, role, user, device, inode;
        struct sheaf_address address;
        char name[SPEC_NAME_MAX + 5];
    } identity = {.kind = spec->kind, .role = spec->listen || spec->connect, .user = geteuid()};
    const char *slash = spec_has_path(spec) ? strrchr(spec->name, '/') : NULL;
    const char *base = slash ? slash + 1 : spec->name;
    char folder[sizeof identity.name];
    struct stat status;
    snprintf(folder, sizeof folder, "%.*s.", (int)(base - spec->name), spec->name);
    if (spec_has_path(spec) && stat(folder, &status) == 0) {
        identity.device = status.st_dev;
        identity.inode = status.st_ino;
    }
    memcpy(identity.name, base, strlen(base));
    if (address)
        identity.address = address->address;

    uint64_t words[sizeof identity / sizeof(uint64_t)];
    memcpy(words, &identity, sizeof words);
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "sheaf-link/%d/%016" PRIx64,
             LINGER_VERSION, hash_words(&(struct hash_key){{0}}, words, ARRAY_LENGTH(words)));
    return name;
}

struct sockaddr_un linger_link_standby_name(const struct spec *spec)
{
    const bool is_shared = spec->kind == SPEC_RING && !spec->listen && spec->address_count;
    struct sockaddr_un name = linger_link_socket_name(spec, is_shared ? spec->addresses : NULL);
    memcpy(strchr(name.sun_path + 1, '\0'), "/standby", sizeof "/standby");
    return name;
}

/* The standby may have become another user, and an impostor could only make us wait. */
static void wait_for_standby(const struct spec *spec)
{
    const struct sockaddr_un name = linger_link_standby_name(spec);
    struct pollfd polled = {.fd = unix_connect(&name, SOCK_SEQPACKET), .events = POLLIN};
    if (polled.fd < 0)
        return;
    while (poll(&polled, 1, STANDBY_TIMEOUT_MS) < 0 && errno == EINTR)
        continue;
    close(polled.fd);
}

bool linger_link_trusts(int socket)
{
    return user_is_peer(geteuid(), socket) && !user_is_ambiguous(geteuid());
}

static int connect_to_server(const struct spec *spec, const struct spec_address *address)
{
    const struct sockaddr_un name = linger_link_socket_name(spec, address);
    const int socket = unix_connect(&name, SOCK_SEQPACKET);
    if (socket < 0 || linger_link_trusts(socket))
        return socket;
    close(socket);
    return -EACCES;
}

/* A backend that serves one frontend hangs up on the second. */
static bool has_room_for_another_host(const struct spec *spec)
{
    struct sockaddr_un address;
    struct sheaf_error error;
    if (spec->kind != SPEC_RING || spec->listen ||
        unix_address_init(&address, spec->name, &error) < 0)
        return false;
    struct pollfd polled = {.fd = unix_connect(&address, SOCK_SEQPACKET), .events = POLLRDHUP};
    if (polled.fd < 0)
        return true;
    const bool hung_up = poll(&polled, 1, REFUSAL_TIMEOUT_MS) != 0;
    close(polled.fd);
    return !hung_up;
}

static int find_server(const struct spec *spec)
{
    wait_for_standby(spec);
    for (size_t i = 0; i < spec->address_count; i++) {
        const int socket = connect_to_server(spec, &spec->addresses[i]);
        if (socket >= 0)
            return socket;
    }
    const int socket = connect_to_server(spec, NULL);
    if (socket < 0 || !has_room_for_another_host(spec))
        return socket;
    close(socket);
    return -EAGAIN;
}

struct link_queue *linger_link_open(struct sheaf_stack *stack, struct spec *spec)
{
    const struct sheaf_loop *loop = loop_of_stack(stack);
    const int socket = loop && linger_link_is_possible(spec) ? find_server(spec) : -1;
    struct link_queue *link = NULL;
    bool is_impaired = false;
    if (socket >= 0)
        linger_client_open(stack_pool(stack), loop->poller, socket, &spec->settings, &link,
                           &is_impaired);
    if (is_impaired)
        spec->impairment = (struct impair_settings){0};
    return link;
}
